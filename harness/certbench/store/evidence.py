"""Weighs imported claims by the instances' own files, and the witnesses archived with them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from certbench.errors import InputError, UnsupportedError
from certbench.formats.digests import Digests
from certbench.formats.files import MAX_FILE_BYTES, read_text
from certbench.formats.vnncomp.archive import Witnesses
from certbench.formats.vnnlib.witness import parse_witness
from certbench.judging.grading import believed
from certbench.judging.instances.editions import check_witnesses
from certbench.judging.instances.matching import Order, match
from certbench.judging.instances.naming import base_names
from certbench.judging.instances.numbering import number
from certbench.judging.referee import Referee
from certbench.problem.formula import Property
from certbench.problem.row import Replay, Row, Witness
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict
from certbench.store.writing import Entry
from certbench.text import grouped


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

    def __init__(self, instances: Sequence[Instance], tables: Mapping[str, Path]) -> None:
        """`tables` has each tool's results.csv."""
        listed = (one for one in instances if isinstance(one.question, Path))
        self._instances = grouped(listed, lambda instance: instance.benchmark)
        self._tables = tables
        self._digests = Digests()
        self._referee = Referee()

    def listing(self, benchmark: str) -> list[Row]:
        """The suite's instances, as rows that only name their files."""
        return [_as_row(instance) for instance in self._instances.get(benchmark, ())]

    def examine(self, lists: Sequence[Sequence[Row]]) -> list[Entry]:
        """`lists` has each tool's rows on one benchmark."""
        benchmark = lists[0][0].benchmark
        if not (listing := self.listing(benchmark)):
            return [(row, None) for rows in lists for row in rows]
        *orders, ours = match([*lists, listing])
        self._check_names(lists, orders, ours)
        instances = {ours[instance.index]: instance for instance in self._instances[benchmark]}
        numbers = number([*orders, ours])
        stems = Counter(base_names(identity.names[0]) for identity in numbers)
        entries: list[Entry] = []
        placed = []
        for rows, order in zip(lists, orders, strict=True):
            table = self._tables[rows[0].verifier]
            renumbered = [replace(row, index=numbers[order[row.index]].index) for row in rows]
            archive = Witnesses(table.parent, renumbered)
            for row, numbered in zip(rows, renumbered, strict=True):
                identity, file = order[row.index], None
                if identity not in instances:
                    entries.append((row, None))
                    continue
                if row.claim is Verdict.SAT:
                    if numbers[identity].rivals and archive.goes_by_index(numbered):
                        raise InputError(
                            f"{table}: its witness for {row.instance} is named by position, and "
                            f"the instances of {benchmark} are listed in different orders; restore "
                            "the order of the tools' rows and of the suite's"
                        )
                    file = archive.find(numbered, stems[base_names(identity.names[0])] > 1)
                examined, witness = self._examine(row, instances[identity], file)
                entries.append((examined, witness))
                placed.append(replace(examined, index=numbered.index, ruling=row.ruling))
        check_witnesses(placed)
        return entries

    def _check_names(
        self, lists: Sequence[Sequence[Row]], orders: Sequence[Order], ours: Order
    ) -> None:
        """Either side may lack some instances. Each having its own in one place is no mere gap."""
        theirs = {identity for order in orders for identity in order.values()}
        known = set(ours.values())
        for rows, order in zip(lists, orders, strict=True):
            for row in rows:
                other = ours.get(row.index)
                if other and other not in theirs and order[row.index] not in known:
                    raise InputError(
                        f"{self._tables[row.verifier]}: row {row.index} of {row.benchmark} is "
                        f"about {row.instance}, which the suite lacks, and no tool has the suite's "
                        f"{other.row.instance}; is it another year's?"
                    )

    def _examine(self, row: Row, instance: Instance, file: Path | None) -> Entry:
        network, question = self._digests.of(instance)
        row = replace(
            row,
            timeout=instance.timeout,
            expected=instance.expected,
            network_digest=network,
            question_digest=question,
        )
        witness = None
        if file:
            measured, witness = self._replay(instance, file)
            verdict = Verdict.SAT if measured.valid else Verdict.REJECTED
            row = replace(
                row, verdict=verdict, reason=measured.reason, replay=measured, ruling=None
            )
        if row.claim and row.seconds > instance.timeout:
            row = replace(row, verdict=Verdict.TIMEOUT, reason="it answered late")
        return row, witness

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


def _as_row(instance: Instance) -> Row:
    """An instance's name lists its files as instances.csv does."""
    *networks, specification = instance.name.split(", ")
    if len(networks) != len(instance.networks):
        *networks, specification = map(str, (*instance.networks.values(), instance.question))
    row = Row(instance.benchmark, instance.index, instance.name, "the suite", Verdict.UNKNOWN)
    named = dict(zip(instance.networks, networks, strict=True))
    return replace(row, networks=named, property_file=specification)
