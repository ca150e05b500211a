"""Hands jobs to slots, and stores each row as it is judged."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from certbench.judging.referee import Referee
from certbench.judging.verdicts import judge, screen
from certbench.problem.row import Row, Witness
from certbench.running.executor import Cancelled, Executor
from certbench.running.planning import Assignment
from certbench.running.progress import Observer
from certbench.running.slots import Slot
from certbench.store.database import explained
from certbench.store.writing import Writer, log_name


def schedule(
    assignments: Sequence[Assignment],
    executor: Executor,
    slots: Sequence[Slot],
    writer: Writer,
    observer: Observer,
) -> None:
    """Run everything. An interrupt or a failure closes the executor, and keeps finished rows."""
    waiting = deque(assignments)
    lock = threading.Lock()

    def take() -> Assignment | None:
        with lock:
            return waiting.popleft() if waiting else None

    # Rows are stored in these threads, where Ctrl-C cannot strike between judging and storing.
    def work(slot: Slot) -> None:
        referee = Referee()
        with suppress(Cancelled):
            while assignment := take():
                observer.started(assignment.blank)
                row, witness = _carry_out(assignment, executor, slot, referee, writer.folder)
                writer.add(row, witness)
                observer.finished(row)

    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            workers = [pool.submit(work, slot) for slot in slots]
            for worker in wait(workers, return_when=FIRST_EXCEPTION).done:
                worker.result()
        except BaseException:
            with lock:
                waiting.clear()
            executor.close()
            raise


def _carry_out(
    assignment: Assignment, executor: Executor, slot: Slot, referee: Referee, folder: Path
) -> tuple[Row, Witness | None]:
    job, blank = assignment.job, assignment.blank
    if settled := screen(job.instance, referee):
        return replace(blank, verdict=settled[0], reason=settled[1]), None
    blank = replace(blank, classified=blank.labelled, log=log_name(blank.key))
    with explained(folder / blank.log):
        outcome = executor.run(job, slot, folder / blank.log)
    return judge(blank, job.instance, outcome, referee)
