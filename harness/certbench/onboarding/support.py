"""Finds out whether any verifier can certify a network, before a whole run says that none can."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from certbench.adapters.discovery import registered
from certbench.errors import InputError
from certbench.network.runtime import Runtime
from certbench.onboarding.trials import Finding, Support, Trials
from certbench.problem.ball import Ball
from certbench.problem.sample import Sample
from certbench.problem.suite import VerifierEntry
from certbench.running.planning.choosing import DEFAULT_VERIFIER
from certbench.running.process.executor import Executor

_EPSILON = 1e-9  # so small that any bounds at all certify it
_SECONDS = 10
_BUDGET = 200  # enough for a proof, and soon spent by an attack


def support_remarks(runtime: Runtime, sample: Sample) -> Iterator[str]:
    """Says nothing if the default verifier certifies a tiny ball about the sample."""
    label = int(runtime(sample.network_input(sample.values)).argmax())
    ball = Ball(replace(sample, label=label), "linf", _EPSILON, clip=False)
    networks = {"": runtime.network.path.absolute()}
    with Executor(prepare_timeout=10 * _SECONDS) as executor, TemporaryDirectory() as folder:
        trials = Trials(
            networks, {"linf ball": ball}, _SECONDS, Path(folder, "log"), False, _BUDGET
        )

        def tried(name: str) -> Finding:
            try:
                [finding] = trials.of(VerifierEntry(name, name), executor)
            except InputError as error:  # it is broken, or needs settings
                return Finding("", Support.NO, str(error))
            return finding

        default = tried(DEFAULT_VERIFIER)
        if default.support is Support.YES:
            return
        cause = default.remark or f"it gave no proof in {_SECONDS} s"
        if default.support is Support.NOT_KNOWN or not default.remark:
            yield f"It is not known whether {DEFAULT_VERIFIER} takes this network: {cause}"
            return
        others = (name for name in registered() if name != DEFAULT_VERIFIER)
        able = next((name for name in others if tried(name).support is Support.YES), None)
    if able:
        yield f"Warning: {DEFAULT_VERIFIER} cannot certify this network: {cause}"
        yield f"{able} can, so run the suite with -v {able}."
    else:
        yield f"Warning: no verifier can certify this network. {DEFAULT_VERIFIER} says: {cause}"
