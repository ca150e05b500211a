"""Takes measurements in the background while a job runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def every(seconds: float, measure: Callable[[], object]) -> Iterator[None]:
    """Call `measure` from another thread during the block, and once more after it."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            measure()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    measure()
