"""What the commands do: run a suite, rehearse it, or verify one instance.

Each takes an executor that is already starting, since importing this module takes a while too.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from certbench.errors import InputError
from certbench.judging.referee import Referee
from certbench.judging.verdicts import judge, screen
from certbench.problem.row import Row, Witness
from certbench.problem.suite import Instance, VerifierEntry
from certbench.problem.task import Question
from certbench.problem.verdict import Verdict
from certbench.running.executor import Executor
from certbench.running.options import Options
from certbench.running.planning import Plan, assign, check_rerun, make_plan
from certbench.running.progress import Observer
from certbench.running.scheduler import schedule
from certbench.store.provenance import provenance
from certbench.store.reading import Results, is_run, read_run
from certbench.store.writing import open_run


@dataclass(frozen=True)
class Request:
    instances: Sequence[Instance]
    entries: Sequence[VerifierEntry]
    options: Options
    folder: Path
    rerun: Collection[str] = ()


@dataclass(frozen=True)
class Rehearsal:
    plan: Plan
    unrunnable: Sequence[tuple[Instance, Verdict, str]]  # with the verdict and reason of each
    worst_seconds: float  # if every job that needs a process used all its time


@dataclass(frozen=True)
class Verification:
    row: Row
    question: Question | None = None
    witness: Witness | None = None
    log: str = ""  # what the verifier printed


def run_suite(request: Request, executor: Executor, observer: Observer) -> Results:
    """Bring the folder up to date with the request, and return all that it then holds."""
    options, slots = request.options, request.options.slots()
    # A mistake in the request is refused before the folder is made.
    verifiers = [(entry, executor.describe(entry)) for entry in request.entries]
    check_rerun(request.rerun, request.instances, request.entries)
    with open_run(request.folder) as writer:
        stored = read_run(request.folder)
        plan = make_plan(request.instances, verifiers, options, stored, request.rerun)
        record = provenance() | {
            "limits": asdict(options) | {"memory": options.memory_limit()},
            "slots": [asdict(slot) for slot in slots],
            "containment": executor.containment,
            "verifiers": {
                entry.name: {
                    "use": entry.use,
                    "version": info.version,
                    "settings": info.settings,
                    "source_digest": info.source_digest,
                }
                for entry, info in verifiers
            },
        }
        pending = {one.blank.key: one.blank.fingerprint for one in plan.assignments}
        writer.begin(record, pending, plan.reused)
        try:
            observer.planned(len(plan.assignments), len(plan.reused), plan.replaced)
            schedule(plan.assignments, executor, slots, writer, observer)
        finally:
            observer.ended()
    return read_run(request.folder)


def rehearse(request: Request, executor: Executor) -> Rehearsal:
    """Read every file and check every setting, without running or writing anything."""
    request.options.slots()
    check_rerun(request.rerun, request.instances, request.entries)
    verifiers = [(entry, executor.describe(entry)) for entry in request.entries]
    stored = read_run(request.folder) if is_run(request.folder) else Results()
    plan = make_plan(request.instances, verifiers, request.options, stored, request.rerun)
    referee = Referee()
    unrunnable = [
        (instance, *settled)
        for instance in request.instances
        if (settled := screen(instance, referee, read_files=True))
    ]
    skipped = {(instance.benchmark, instance.index) for instance, _, _ in unrunnable}
    limits = (
        one.job.instance.timeout for one in plan.assignments if one.blank.key[:2] not in skipped
    )
    return Rehearsal(plan, unrunnable, sum(limits))


def verify_instance(
    instance: Instance, entry: VerifierEntry, options: Options, executor: Executor
) -> Verification:
    """Run one job and store nothing. Bad input raises InputError, whatever the verifier reads."""
    referee = Referee()
    settled = screen(instance, referee, read_files=True)
    if settled and settled[0] is Verdict.ERROR:
        raise InputError(settled[1])
    [assignment] = assign([instance], [(entry, executor.describe(entry))], options)
    if settled:
        return Verification(replace(assignment.blank, verdict=settled[0], reason=settled[1]))
    with TemporaryDirectory(prefix="certbench-") as folder:
        log = Path(folder, "job.log")
        outcome = executor.run(assignment.job, options.slots()[0], log)
        printed = log.read_text(errors="replace")
    row, witness = judge(assignment.blank, instance, outcome, referee)
    if outcome.bad_input:
        raise InputError(row.reason)
    if row.verdict is Verdict.UNSAT and row.replay and row.replay.valid:
        row = replace(row, verdict=Verdict.ERROR, reason="its own witness contradicts its unsat")
    return Verification(row, referee.load(instance)[1], witness, printed)
