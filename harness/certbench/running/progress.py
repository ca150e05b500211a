"""Tells whoever is watching how a run is going."""

import threading
from collections import Counter

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from certbench.problem.row import Key, Row
from certbench.text import counted, printable


class Display:
    """A line about the plan and, in a terminal only, a bar with the verdicts and running jobs.

    `started` and `finished` are called from the slots' threads.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._lock = threading.Lock()
        self._running: dict[Key, Row] = {}
        self._verdicts: Counter[str] = Counter()
        self._bar = Progress(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self._task = self._bar.add_task("", start=False)
        # Drawing takes time from the jobs' cores, so it is rare.
        self._live = Live(
            console=console, get_renderable=self._draw, refresh_per_second=2, transient=True
        )

    def planned(self, jobs: int, reused: int, replaced: int) -> None:
        self._console.out(describe_plan(jobs, reused, replaced), highlight=False)
        self._bar.reset(self._task, total=jobs)
        if self._console.is_interactive and not self._console.quiet:
            self._live.start()

    def started(self, blank: Row) -> None:
        with self._lock:
            self._running[blank.key] = blank

    def finished(self, row: Row) -> None:
        with self._lock:
            del self._running[row.key]
            self._verdicts[row.verdict] += 1
        self._bar.advance(self._task)

    def noted(self, message: str) -> None:
        self._console.out(printable(message), highlight=False)

    def ended(self) -> None:
        self._live.stop()

    def _draw(self) -> Group:
        with self._lock:
            tally = ", ".join(f"{count} {name}" for name, count in self._verdicts.most_common())
            running = [
                printable(f"  {row.verifier} on {row.benchmark} {row.index}: {row.instance}")
                for row in self._running.values()
            ]
        lines = (Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in running)
        return Group(self._bar, Text(tally), *lines)


def describe_plan(jobs: int, reused: int, replaced: int) -> str:
    return (
        f"{counted(jobs, 'job')} to run"
        + (f", replacing {counted(replaced, 'stored row')}" if replaced else "")
        + (f"; {reused:,} already done." if reused else ".")
    )
