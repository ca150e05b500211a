"""A digest that changes when a tool does, and not when it merely leaves files about."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_SOURCES = frozenset(
    ".py .sh .bash .so .dylib .jar .jl .m .ml .js .pl .rb .yaml .yml .json .cfg .ini .conf".split()  # noqa: SIM905
)


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def tool_digest(folder: Path | None, files: Iterable[Path], search_path: Iterable[Path]) -> str:
    """Of the code in `folder`, of `files`, and of the packages in the environments that they use.

    No absolute path enters it, so that a tool is the same wherever it lies.
    """
    files = list(files)
    parts = [_contents(file) for file in files]
    for programs in (*(file.parent for file in files), *search_path):
        parts += _packages(programs.parent) if is_environment(programs.parent) else ()
    parts += _code(folder) if folder else ()
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()


def _code(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        if is_environment(Path(parent)):
            yield from _packages(Path(parent))
            if Path(parent) != folder:
                folders.clear()
                continue
        folders[:] = sorted(name for name in folders if name not in (".git", "__pycache__"))
        for file in (Path(parent, name) for name in sorted(names)):
            if (file.suffix in _SOURCES or os.access(file, os.X_OK)) and file.is_file():
                yield f"{file.relative_to(folder)} {_contents(file)}"


def _packages(environment: Path) -> list[str]:
    """Their folders' names hold their versions."""
    patterns = "lib/*/site-packages/*.dist-info", "conda-meta/*.json"
    return sorted(found.name for pattern in patterns for found in environment.glob(pattern))


def _contents(file: Path) -> str:
    with suppress(OSError), file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
    return "unreadable"
