"""Finds what a script may import or load, wherever in its text it does so. Nothing is run."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path

from certbench.adapters.fingerprint import (
    CODE,
    SETTINGS,
    WEIGHTS,
    is_code,
    is_file,
    is_folder,
)

_MAX_SCRIPT_BYTES = 4 << 20
# Several times quicker than parsing. A match in a comment only makes the result larger.
_IMPORT = re.compile(
    r"\b(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*\)|(?:\\\n|[^\n;#])*)"
    r"|(?:(?:import_module|__import__|run_module)\(\s*[\"']|\s-m\s+)([\w.]+)"
)
_PATH = re.compile(r"[\w+-][\w./+-]*")
_ON_SEARCH_PATH = re.compile(r"(?:sys\.path|PYTHONPATH).*")


def script_text(file: Path) -> str:
    """Empty for a compiled program."""
    with suppress(OSError), file.open("rb") as stream:
        if b"\0" not in (contents := stream.read(_MAX_SCRIPT_BYTES)):
            return contents.decode(errors="replace")
    return ""


def imported_names(text: str) -> Iterator[str]:
    """Dotted names. A name's last part may be no module, and a relative one has lost its dots."""
    for package, names, named in _IMPORT.findall(text):
        if alone := (package or named).strip("."):
            yield alone
        for name in re.findall(r"\w[\w.]*", re.sub(r"\bas\s+\w+", "", names)):
            yield f"{package}.{name}".strip(".")


def find_module(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    """In each folder, the file or the whole package that holds the module."""
    for folder in folders:
        for part in filter(None, name.split(".")):
            yield from filter(is_file, (folder / f"{part}{suffix}" for suffix in all_suffixes()))
            if not is_folder(folder := folder / part):
                break
            if is_file(folder / "__init__.py"):
                yield folder
                break


def added_folders(text: str, beside: Path) -> list[Path]:
    """The subfolders that a script puts on Python's search path."""
    words = (word for line in _ON_SEARCH_PATH.findall(text) for word in _PATH.findall(line))
    return [beside / word for word in words if is_folder(beside / word)]


def mentioned_files(text: str, beside: Path) -> Iterator[Path]:
    """The code, settings and weights in or under the folder `beside` that the text names."""
    for word in sorted(set(_PATH.findall(text))):
        # "$here/lib.sh" names lib.sh.
        for name in {word, word.partition("/")[2]} if ".." not in word else ():
            file = beside / name.lstrip("/")
            if is_file(file) and (file.suffix in CODE | SETTINGS | WEIGHTS or is_code(file)):
                yield file
