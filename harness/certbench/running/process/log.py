"""A job's output, capped in size."""

import os
from contextlib import suppress

KEPT = 512 << 10  # bytes, at each end


class CappedLog:
    """Appends the head as it arrives, so that it can be followed, and the tail on closing."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._seen = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        room = max(KEPT - self._seen, 0)
        self._seen += len(data)
        self._append(data[:room])
        self._tail += data[room:]
        del self._tail[:-KEPT]

    def close(self) -> None:
        if (dropped := self._seen - 2 * KEPT) > 0:
            self._append(f"\n[{dropped} bytes left out]\n".encode())
        self._append(bytes(self._tail))
        os.close(self._file)

    def _append(self, data: bytes) -> None:
        if data:
            with suppress(OSError):  # a full disk must not cost the job its answer
                os.write(self._file, data)
