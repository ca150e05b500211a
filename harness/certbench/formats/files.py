"""Finds and reads input files. Any of them may be gzipped."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from certbench.errors import InputError

MEBIBYTE = 2**20
MAX_FILE_BYTES = 2048 * MEBIBYTE  # also the most that an ONNX model can hold


def locate(path: Path) -> Path:
    """The file that exists: `path` itself, or `path` with .gz appended."""
    try:
        for candidate in (Path(path), Path(f"{path}.gz")):
            if candidate.is_file():
                return candidate
        cause = "not a regular file" if Path(path).exists() else "no such file"
    except OSError as error:
        cause = str(error.strerror)
    raise InputError(f"{path}: {cause}")


def digest(path: Path) -> str:
    """The SHA-256 of the decompressed contents."""
    checksum = hashlib.sha256()
    for chunk in _chunks(path, MAX_FILE_BYTES):
        checksum.update(chunk)
    return checksum.hexdigest()


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    contents = io.BytesIO()  # joining the chunks would hold everything twice
    contents.writelines(_chunks(path, limit))
    return contents.getvalue()


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    """UTF-8 text without a byte-order mark, in which every line ends in a line feed."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit)), "utf-8-sig", errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from error


def _chunks(path: Path, limit: int) -> Iterator[bytes]:
    path = locate(path)
    too_large = InputError(f"{path}: its contents pass the limit of {limit // MEBIBYTE} MiB")
    try:
        if path.stat().st_size > limit:
            raise too_large
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            while chunk := stream.read(MEBIBYTE):
                if stream.tell() > limit:
                    raise too_large
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: truncated or malformed gzip data ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
