"""Verifies one instance at a time. NumPy is imported only once the verifier is starting too."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from certbench.api.arguments import AnyPath, as_path, make_options, plain
from certbench.api.idle_executor import IdleExecutor
from certbench.errors import InputError, UnsupportedError
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict
from certbench.running.job import Cancelled
from certbench.running.planning.choosing import choose_verifier
from certbench.running.process.executor import Executor

if TYPE_CHECKING:
    from certbench.api.regions import Region
    from certbench.problem.arrays import Floats
    from certbench.running.operations import Verification

Networks = AnyPath | Mapping[str, AnyPath]
_IDLE = IdleExecutor()


class Limits(TypedDict, total=False):
    timeout: float
    memory: str | None
    seed: int
    budget: int | None
    device: str


@dataclass(frozen=True, eq=False)
class Result:
    verdict: Verdict
    seconds: float
    reason: str
    radius_lower: float | None
    radius_upper: float | None
    # These three come from a witness that has been replayed, and are None without one.
    parameters: Mapping[str, float] | None  # of a geometric transformation
    counterexample: Floats | None = field(repr=False)
    outputs: Floats | None = field(repr=False)
    row: dict[str, Any] = field(repr=False)  # as `load` gives it
    log: str = field(repr=False)  # what the verifier printed

    @property
    def certified(self) -> bool:
        return self.verdict is Verdict.UNSAT

    def __bool__(self) -> bool:
        """Otherwise `assert verify(...)` would pass on a counterexample."""
        raise TypeError("a Result is neither true nor false: use its `certified` or `verdict`")


class VerifierError(Exception):
    """The verifier failed, or gave an answer that the harness refutes."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class Engine:
    """Keeps a verifier imported between instances. Each still gets a fresh, limited process."""

    def __init__(
        self,
        verifier: AnyPath = "auto",
        settings: Mapping[str, Any] | None = None,
        *,
        timeout: float = 300,
        memory: str | None = None,
        seed: int = 0,
        budget: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._timeout = timeout
        self._options = make_options(
            memory, timeout=timeout, seed=seed, budget=budget, device=device
        )
        self._entry = choose_verifier(os.fspath(verifier), plain(dict(settings or {})))
        self._closed = False
        self._held = ExitStack()
        self._start()

    def _start(self) -> None:
        self._executor = self._held.enter_context(self._new_executor())
        self._executor.expect([self._entry])

    def _new_executor(self) -> AbstractContextManager[Executor]:
        return Executor()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._held.close()

    def verify(self, network: Networks, question: AnyPath | Region) -> Result:
        """`question` is a VNN-LIB file, or what `ball`, `geometric` or `radius` returns."""
        from certbench.api.regions import Region
        from certbench.problem.labelled import Labelled
        from certbench.reporting.exports.writing import record

        done = self.carry_out(self.instance(network, question))
        row, witness = done.row, done.witness
        if row.verdict is Verdict.UNSUPPORTED:
            raise UnsupportedError(row.reason)
        if row.verdict in (Verdict.ERROR, Verdict.REJECTED):
            raise VerifierError(f"{row.verifier}: {row.reason}", done.log)
        distance = row.replay.distance if row.replay else None
        if distance is not None and (row.radius_lower or 0) > distance:
            raise VerifierError(f"{row.verifier}: its own witness contradicts its bound", done.log)
        parameters = counterexample = outputs = None
        if witness and (row.verdict is Verdict.SAT or row.radius_upper is not None):
            counterexample, outputs = witness.inputs, witness.outputs
            if isinstance(question, Region) and isinstance(done.question, Labelled):
                counterexample = question.perturbed(done.question, witness.inputs)
            parameters = row.named(witness.inputs) or None
        return Result(
            row.verdict,
            row.seconds,
            row.reason,
            row.radius_lower,
            row.radius_upper,
            parameters,
            counterexample,
            outputs,
            record(row),
            done.log,
        )

    def instance(self, network: Networks, question: AnyPath | Region) -> Instance:
        from certbench.api.regions import Region

        # The verifier's process stays in the folder in which it was started.
        named = network if isinstance(network, Mapping) else {"": network}
        networks = {name: as_path(path).absolute() for name, path in named.items()}
        if not isinstance(question, Region):
            spec = as_path(question).absolute()
            return Instance("verify", 0, spec.name, networks, spec, self._timeout)
        if len(networks) != 1:
            raise InputError("a labelled input needs one network")
        return question.instance(*networks.values())

    def carry_out(self, instance: Instance) -> Verification:
        """As `verify`, but a verifier's failure is a row."""
        from certbench.running.operations import verify_instance

        if self._closed:
            raise InputError("this Engine is closed")
        try:
            return verify_instance(instance, self._entry, self._options, self._executor)
        except (InputError, Cancelled):
            raise
        except BaseException:  # an interrupt may leave a reply unread, and a notebook carries on
            self._executor.close()
            self._held.close()
            self._start()
            raise


class _Borrower(Engine):
    def _new_executor(self) -> AbstractContextManager[Executor]:
        """An adapter's file is imported afresh, as it may be edited between calls."""
        return Executor() if self._entry.use.endswith(".py") else _IDLE.lend()


def verify(
    network: Networks,
    question: AnyPath | Region,
    verifier: AnyPath = "auto",
    settings: Mapping[str, Any] | None = None,
    **limits: Unpack[Limits],
) -> Result:
    """Answer one question about an ONNX file, and store nothing."""
    with _Borrower(verifier, settings, **limits) as engine:
        return engine.verify(network, question)
