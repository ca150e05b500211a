"""Weighs imported claims by what else is known: organisers' findings, or the instances' files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from certbench.errors import InputError, UnsupportedError
from certbench.formats.archive import find_witness, witness_names
from certbench.formats.files import MAX_FILE_BYTES, read_text
from certbench.formats.witness import parse_witness
from certbench.formats.witness_verdicts import Finding
from certbench.judging.grading import believed
from certbench.judging.referee import Referee
from certbench.problem.formula import Property
from certbench.problem.row import Place, Replay, Row, Ruling, Witness
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict
from certbench.running.planning import Digests

Entry = tuple[Row, Witness | None]


def with_rulings(rows: Sequence[Row], findings: Mapping[Place, Finding]) -> list[Row]:
    ruled = []
    for row in rows:
        found = findings.get(row.place)
        if found and row.answer is Verdict.SAT:
            row = replace(row, ruling=Ruling(row.verifier in found.rejected_tools, found.strict))
            if row.verifier in found.rejected_tools:
                row = replace(row, verdict=Verdict.REJECTED, reason="its witness was ruled invalid")
        ruled.append(row)
    return ruled


def require_witnesses(entries: Sequence[Entry]) -> list[Entry]:
    """In an archive that has witnesses, a `sat` for which none was found is not believed."""
    if not any(row.replay for row, _ in entries):
        return list(entries)
    missing = Replay(False, "the archive has no witness for it")
    required = []
    for row, witness in entries:
        if row.timeout and row.claim is Verdict.SAT and believed(row):
            row = replace(row, replay=missing)
            if row.verdict is Verdict.SAT:
                row = replace(row, verdict=Verdict.REJECTED, reason=missing.reason)
        required.append((row, witness))
    return required


class Examiner:
    """Gives imported rows their instances' limits and digests, and replays archived witnesses."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self._instances = {(one.benchmark, one.index): one for one in instances}
        self._digests = Digests()
        self._referee = Referee()

    def examine(self, rows: Sequence[Row], table: Path) -> Iterator[Entry]:
        """`rows` are all of one tool's, from the file `table`."""
        names = witness_names(row for row in rows if row.index >= 0)
        for row in rows:
            instance = self._instances.get(row.place)
            if instance is None or not isinstance(instance.question, Path):
                yield row, None
                continue
            theirs, ours = PurePosixPath(row.property_file).name, instance.question.name
            if theirs.removesuffix(".gz") != ours.removesuffix(".gz"):
                raise InputError(
                    f"{table}: row {row.index} of {row.benchmark} is about {theirs}, but the "
                    f"suite has {ours} there"
                )
            network, question = self._digests.of(instance)
            row = replace(
                row,
                timeout=instance.timeout,
                expected=instance.expected,
                network_digest=network,
                question_digest=question,
            )
            witness = None
            if row.claim is Verdict.SAT and (
                file := find_witness(table.parent, row, names[row.key])
            ):
                measured, witness = self._replay(instance, file)
                verdict = Verdict.SAT if measured.valid else Verdict.REJECTED
                row = replace(
                    row, verdict=verdict, reason=measured.reason, replay=measured, ruling=None
                )
            if row.claim and row.seconds > instance.timeout:
                row = replace(row, verdict=Verdict.TIMEOUT, reason="it answered late")
            yield row, witness

    def _replay(self, instance: Instance, file: Path) -> tuple[Replay, Witness | None]:
        try:
            _, question = self._referee.load(instance)
        except (InputError, UnsupportedError) as error:
            return Replay(False, f"the witness cannot be replayed: {error}", checked=False), None
        assert isinstance(question, Property)
        try:
            inputs, outputs = parse_witness(read_text(file, MAX_FILE_BYTES), question)
        except (InputError, ValueError) as error:
            return Replay(False, f"the witness cannot be read: {error}"), None
        return self._referee.check(instance, inputs, outputs)
