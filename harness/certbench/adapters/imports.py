"""Finds what a script may import or load, wherever in its text it does so. Nothing is run."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path

from certbench.adapters.fingerprint import is_file, is_folder, is_litter, walk

_MAX_SCRIPT_BYTES = 4 << 20
# Several times quicker than parsing. A match in a comment only makes the result larger.
_IMPORT = re.compile(
    r"\b(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*\)|(?:\\\n|[^\n;#])*)"
    r"|(?:(?:import_module|__import__|run_module)\(\s*[\"']|\s-m\s+)([\w.]+)"
)
_PATH = re.compile(r"[\w.+-][\w./+-]*")
# A path that is plainly only written to, as in `> out` and `open("out", "w")`.
_WRITTEN = re.compile(
    r"""(>|\btee\b)[ \t]*["']?[\w./+${}-]+|\bopen\([^\n,]*, *["'][wax]b?["']"""
    r"""|["'][\w./+-]+["']\)\.(write_|touch|open\(["'][wax]b?["'])"""
)
_FOLDER = re.compile(r"""(?:["']|\bcd )([\w.+-]+)(?=["';\n]| &)|([\w.+-]*/[\w./+-]*)""")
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
    return [beside / word for word in words if ".." not in word and is_folder(beside / word)]


def mentioned_files(text: str, beside: Path, allowed: Callable[[Path], bool]) -> list[Path]:
    """The `allowed` files under `beside` that the text names, in one piece or in several.

    A folder counts whole where a path ends at it, as in f"configs/{name}.json".
    """
    text = _WRITTEN.sub(" ", text)
    names = {name for path in set(_PATH.findall(text)) for name in path.split("/")}
    found = list(walk(beside, lambda p: p.name in names and not is_litter(p) and allowed(p), True))
    known, ends = {path.name for path in found}, set()
    for word, path in set(_FOLDER.findall(text)):
        ends.update([name for name in (word or path).split("/") if name in known][-1:])
    return [path for path in found if is_file(path) or (path.name in ends and is_folder(path))]
