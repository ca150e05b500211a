"""A digest of the files that make up a verifier, and a walk that finds them."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from certbench.formats.files import stamp

SCRIPTS = frozenset({".py", ".sh", ".bash", ".jl", ".m", ".ml", ".js", ".pl", ".rb", ".jar"})
CODE = SCRIPTS | {".so", ".dylib"}
SETTINGS = frozenset({".toml", ".yaml", ".yml", ".cfg", ".ini", ".conf"})
WEIGHTS = frozenset({".npy", ".npz", ".pt", ".pth", ".safetensors"})
_LITTER = (
    *(".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store"),
    *(".log", ".swp", "~"),
)
# The lines of a package's RECORD that depend on where it was installed, or by what.
_INSTALLERS_OWN = re.compile(r'"?(\.\./|/|_+editable)|[^,]*(\.dist-info/|\.pyc"?,|\.pth"?,)')


class Fingerprint:
    """No absolute path enters it, so that a verifier is the same wherever it lies."""

    def __init__(self) -> None:
        self._parts: set[str] = set()
        self.stamps: dict[str, str] = {}  # of each file, from before it was read
        self.named: dict[Path, str] = {}  # the contents of what its settings and scripts name

    def add_text(self, *words: str) -> None:
        self._parts.add(repr(words))

    def add_file(self, label: str, file: Path, watched: bool = True) -> None:
        stamped = stamp(file)
        if watched and stamped:
            self.stamps.setdefault(str(file), stamped)
        self.add_text(label, _contents(file, stamped))

    def note_named(self, path: Path) -> None:
        if stamped := stamp(path):
            self.named[path] = _contents(path, stamped)

    def add_package(self, metadata: Path) -> None:
        """The name holds an installed package's version, and the RECORD its files' hashes."""
        self.stamps.setdefault(str(metadata), stamp(metadata))
        self.add_text(metadata.name, _installed(metadata / "RECORD", stamp(metadata / "RECORD")))

    @property
    def digest(self) -> str:
        return hashlib.sha256("\0".join(sorted(self._parts)).encode()).hexdigest()


def walk(root: Path, wanted: Callable[[Path], bool], follow: bool = False) -> Iterator[Path]:
    """The `wanted` entries at any depth, each folder before what it holds.

    It keeps its own stack, because `os.walk` recurses and so fails on deep folders.
    """
    folders, seen = [root], {os.path.realpath(root)}
    while folders:
        entries = []
        with suppress(OSError), os.scandir(folders.pop()) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if not wanted(path := Path(entry.path)):
                continue
            yield path
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(path)
                elif follow and entry.is_dir() and (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    folders.append(path)


def is_litter(path: Path) -> bool:
    """Whether it is what programs and editors leave about."""
    return path.name.endswith(_LITTER)


def is_file(path: Path) -> bool:
    """Unlike the method, it raises nothing for a name that is too long or may not be searched."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def is_code(file: Path) -> bool:
    return (file.suffix in CODE or os.access(file, os.X_OK)) and is_file(file)


def is_surely_input(file: Path) -> bool:
    """For code that runs unconfined, whose other files may be ones that it wrote itself."""
    return is_code(file) or (file.suffix in (*SETTINGS, *WEIGHTS, ".json") and is_file(file))


@cache
def _installed(record: Path, _stamp: str) -> str:
    lines = record.read_text(errors="replace").splitlines() if is_file(record) else []
    own = sorted(line for line in lines if not _INSTALLERS_OWN.match(line))
    return hashlib.sha256("\n".join(own).encode()).hexdigest()


@cache
def _contents(file: Path, _stamp: str) -> str:
    """Remembered, so that the points of a grid read a large folder once."""
    if is_file(file):  # opening a pipe would wait for ever
        with suppress(OSError), file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    return "unreadable"
