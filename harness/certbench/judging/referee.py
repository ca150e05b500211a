"""Runs networks for the harness: on clean inputs before a job, and on its answer after it."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache, partial

import numpy as np

from certbench.errors import ChangedError, InputError, UnsupportedError
from certbench.formats.loading import load_question
from certbench.formats.onnx_file import read_network
from certbench.judging.probing import probe_points
from certbench.judging.replay import measure, replay, violates
from certbench.judging.rounding import is_rounding_only
from certbench.judging.widening import WideRuntime
from certbench.network.runtime import Runtime, evaluate
from certbench.problem.arrays import Floats
from certbench.problem.formula import Property
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network
from certbench.problem.radius import Radius
from certbench.problem.row import Replay, Witness
from certbench.problem.suite import Instance

_RUNTIMES_KEPT = 4
# Of a proved radius. At its very edge, rounding would decide against every bound that is exact.
_PROBED_SHARE = 0.999


class Referee:
    """Keeps the last question and a few networks loaded. Each thread needs its own."""

    def __init__(self) -> None:
        read = lru_cache(maxsize=_RUNTIMES_KEPT)(read_network)
        self.load = lru_cache(maxsize=1)(partial(load_question, read=read))
        self._runtime = lru_cache(maxsize=_RUNTIMES_KEPT)(Runtime)
        self._widen = lru_cache(maxsize=2)(WideRuntime)

    def misclassifies(self, instance: Instance) -> bool:
        """Whether a labelled input fails its requirement without any perturbation."""
        networks, question = self.load(instance)
        assert isinstance(question, Labelled)
        sample = question.sample
        outputs = evaluate(self._runtimes_of(networks), sample.network_input(sample.values))
        margin = question.requirement.margin(sample, outputs)
        if not math.isfinite(margin):
            raise InputError(f"{instance.name}: the network's output on it is not finite")
        return margin <= 0

    def classes(self, instance: Instance) -> int:
        """How many classes the network of a labelled input has."""
        return self.load(instance)[0][""].output_size

    def check(
        self, instance: Instance, inputs: Floats, claimed: Floats | None = None
    ) -> tuple[Replay, Witness]:
        """Replay a witness. One that cannot be run is invalid, and has no outputs."""
        inputs = np.asarray(inputs, dtype=np.float64).ravel()
        if claimed is not None:
            claimed = np.asarray(claimed, dtype=np.float64).ravel()
        try:
            networks, question = self.load(instance)
            runtimes = self._runtimes_of(networks)
            measured = replay(runtimes, question, inputs)
        except ChangedError:
            raise
        except (InputError, UnsupportedError) as error:
            measured = Replay(False, f"the witness cannot be replayed: {error}", checked=False)
        if measured.excess is None:
            return measured, Witness(inputs, np.empty(0), claimed)
        witness = Witness(inputs, evaluate(runtimes, question.network_input(inputs)), claimed)
        if isinstance(question, Property) and question.version != "1.0":
            declarations = json.dumps([asdict(one) for one in question.declarations])
            measured = replace(measured, declarations=declarations)
        if measured.valid and is_rounding_only(runtimes, self._widen, question, witness):
            measured = replace(measured, rounding_only=True)
        return measure(runtimes, question, witness, measured), witness

    def probe(self, instance: Instance, radius: float = 0.0) -> tuple[Replay, Witness] | None:
        """A valid witness from a few points of the region, or for a radius of the part proved.

        One that holds in real arithmetic comes before one that rounding makes.
        """
        found = None
        try:
            networks, question = self.load(instance)
            runtimes = self._runtimes_of(networks)
            if isinstance(question, Radius):
                question = question.ball(_PROBED_SHARE * min(radius, question.reach))
            for point in probe_points(question, networks.values()):
                if not violates(runtimes, question, point):
                    continue
                measured, witness = self.check(instance, point)
                if measured.valid and not (found and measured.rounding_only):
                    found = replace(measured, probed=True), witness
                    if not measured.rounding_only:
                        break
        except ChangedError:
            raise
        except (InputError, UnsupportedError):
            pass  # a tool may read files that onnxruntime cannot
        return found

    def _runtimes_of(self, networks: Mapping[str, Network]) -> dict[str, Runtime]:
        return {name: self._runtime(network) for name, network in networks.items()}
