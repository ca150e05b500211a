"""Hands jobs to this machine's slots, and stores each row as it is judged."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict

from certbench.errors import InputError
from certbench.judging.referee import Referee
from certbench.running.hardware.slots import Slot
from certbench.running.job import Cancelled
from certbench.running.options import Options
from certbench.running.planning.plan import Assignment
from certbench.running.process.executor import Executor
from certbench.running.progress import Display
from certbench.running.recording import Recorder
from certbench.running.slot_runner import SlotRunner


class Machine:
    def __init__(self, options: Options, executor: Executor, display: Display) -> None:
        self._options = options
        self._slots = options.slots()
        self._executor = executor
        self._display = display

    def hardware(self) -> dict[str, object]:
        return describe_hardware(self._options, self._slots, self._executor)

    def run(self, assignments: Sequence[Assignment], recorder: Recorder) -> None:
        """An interrupt or a failure closes the executor, and keeps finished rows."""
        waiting = deque(assignments)  # its methods are atomic

        def take() -> Assignment | None:
            with suppress(IndexError):
                return waiting.popleft()
            return None

        # Rows are stored in these threads, where Ctrl-C cannot strike between judging and storing.
        def work(slot: Slot) -> None:
            runner = SlotRunner(slot, Referee())
            with suppress(Cancelled):
                while assignment := take():
                    self._display.started(assignment.blank)
                    done = runner.carry_out(assignment, self._executor, recorder.folder)
                    recorder.add(assignment, done)
                    if done.fault:
                        self._display.noted(done.fault)
                        return

        with ThreadPoolExecutor(len(self._slots)) as pool:
            try:
                workers = [pool.submit(work, slot) for slot in self._slots]
                for worker in wait(workers, return_when=FIRST_EXCEPTION).done:
                    worker.result()
            except BaseException:
                waiting.clear()
                self._executor.close()
                raise
        if waiting:
            raise InputError(f"no GPU is free for the jobs that remain ({len(waiting):,})")


def describe_hardware(
    options: Options, slots: Sequence[Slot], executor: Executor
) -> dict[str, object]:
    """A machine's part of an invocation's record."""
    return {
        "limits": asdict(options) | {"memory": options.memory_limit()},
        "slots": [asdict(slot) for slot in slots],
        "gpus": [slot.gpu_name for slot in slots if slot.gpu],
        "containment": executor.containment,
    }
