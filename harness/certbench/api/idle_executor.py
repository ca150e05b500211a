"""Keeps a fork server between calls of `verify`, as Python keeps a module that it has imported."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from certbench.running.process.executor import Executor


class IdleExecutor:
    """Lends an executor to one thread at a time. A list's `pop` is atomic, so it needs no lock."""

    def __init__(self) -> None:
        self._idle: list[tuple[Executor, object]] = []
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._idle.clear)

    @contextmanager
    def lend(self) -> Iterator[Executor]:
        # What a server inherits as it starts. The inode tells a folder that was made anew.
        now = Path.cwd(), Path().stat().st_ino, dict(os.environ)
        try:
            executor, then = self._idle.pop()
        except IndexError:
            executor, then = Executor(), now
        if then != now or not executor.alive:
            executor.close()
            executor = Executor()
        try:
            yield executor
        finally:
            self.close()
            self._idle.append((executor, now))

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()
