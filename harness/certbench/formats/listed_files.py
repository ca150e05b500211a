"""Finds the files that a suite lists, though it was written on another system."""

import difflib
import os
from functools import cache
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.files import locate
from certbench.text import folded, grouped

_MOST_SUGGESTIONS = 5  # each compares a name with a whole folder


class Finder:
    """Windows and macOS ignore letter case, and macOS keeps accents apart from their letters."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._listing = cache(_listing)
        self._files: dict[str, Path] = {}
        self._suggestions = 0

    def file(self, listed: str) -> Path:
        if listed not in self._files:
            self._files[listed] = locate(self.file_or_folder(listed, folders=False))
        return self._files[listed]

    def file_or_folder(self, listed: str, folders: bool = True) -> Path:
        path = self._folder / os.path.expanduser(listed.replace("\\", "/"))  # noqa: PTH111
        if not _exists(path):
            if any(character < " " for character in listed):
                raise InputError(
                    f"{listed!r}: no such file; write paths with /, or in TOML in 'single quotes'"
                )
            path = self._respelt(path)
        return path if not folders or os.path.isdir(path) else locate(path)  # noqa: PTH112

    def _respelt(self, path: Path) -> Path:
        found = Path(path.anchor)
        for part in path.relative_to(found).parts:
            if not _exists(found / part):
                listing = self._listing(found)
                matches = listing.get(_plain(part), [])
                if len(matches) != 1:
                    raise InputError(f"{path}: no such file{self._hint(part, matches, listing)}")
                part = matches[0]
            found /= part
        return found

    def _hint(self, part: str, matches: list[str], listing: dict[str, list[str]]) -> str:
        self._suggestions += 1
        if not matches and self._suggestions <= _MOST_SUGGESTIONS:
            nearest = difflib.get_close_matches(_plain(part), listing, n=1, cutoff=0.8)
            matches = listing[nearest[0]] if nearest else []
        return f"; did you mean {' or '.join(map(repr, matches))}?" if matches else ""


def _listing(folder: Path) -> dict[str, list[str]]:
    try:
        return grouped(sorted({file.name.removesuffix(".gz") for file in folder.iterdir()}), _plain)
    except OSError:
        return {}


def _plain(name: str) -> str:
    return folded(name).removesuffix(".gz")


def _exists(path: Path) -> bool:
    """Unlike Path.exists, this never raises."""
    return os.path.lexists(path) or os.path.lexists(f"{path}.gz")
