"""Weighs imported claims by what else is known: organisers' findings, or the instances' files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from certbench.errors import InputError, UnsupportedError
from certbench.formats.archive import find_witness, witness_names
from certbench.formats.files import MAX_FILE_BYTES, read_text
from certbench.formats.witness import parse_witness
from certbench.formats.witness_verdicts import read_witness_verdicts
from certbench.judging.referee import Referee
from certbench.problem.formula import Property
from certbench.problem.row import Replay, Row, Ruling, Witness
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict
from certbench.running.planning import Digests


def with_rulings(rows: Sequence[Row], path: Path) -> list[Row]:
    findings = read_witness_verdicts(path)
    tools = {row.verifier.casefold(): row.verifier for row in rows}
    for finding in findings.values():
        for tool in finding.rejected_tools:
            if tools.get(tool.casefold(), tool) != tool and tool not in tools.values():
                raise InputError(
                    f"{path}, line {finding.line}: write {tool!r} as {tools[tool.casefold()]!r}"
                )
    ruled = []
    for row in rows:
        found = findings.get((row.benchmark, row.index))
        if found and row.answer is Verdict.SAT:
            row = replace(row, ruling=Ruling(row.verifier in found.rejected_tools, found.strict))
            if row.verifier in found.rejected_tools:
                row = replace(row, verdict=Verdict.REJECTED, reason="its witness was ruled invalid")
        ruled.append(row)
    return ruled


class Examiner:
    """Gives imported rows their instances' limits and digests, and replays archived witnesses."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self._instances = {(one.benchmark, one.index): one for one in instances}
        self._digests = Digests()
        self._referee = Referee()

    def examine(self, rows: Sequence[Row], table: Path) -> Iterator[tuple[Row, Witness | None]]:
        """`rows` are all of one tool's, from the file `table`."""
        names = witness_names(row for row in rows if row.index >= 0)
        for row in rows:
            instance = self._instances.get((row.benchmark, row.index))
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
                row = replace(row, verdict=verdict, reason=measured.reason, replay=measured)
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
