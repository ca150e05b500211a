"""Tells a tool's own places from those that it shares with the system, the user and other tools."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from certbench.adapters.external.environments import environment_of, is_environment
from certbench.adapters.external.scratch import scratch_root
from certbench.adapters.fingerprint import (
    SETTINGS,
    WEIGHTS,
    is_code,
    is_file,
    is_folder,
    is_litter,
    walk,
)
from certbench.adapters.neighbours import Neighbours, is_export, real
from certbench.formats.vnncomp.archive import RESULTS, VERDICTS

_SYSTEM = re.compile(r"(/usr(/local)?)?(/s?bin|/lib\w*(/[\w-]+-gnu)?|/share|/src)?/?|/opt|/etc")
_COMMON = ("/tmp", "/var/tmp", "/home", "/mnt", "/srv", "/var")
_COMMON_IN_HOME = ("bin", ".local", ".local/bin", "Desktop", "Documents", "Downloads")
_PROJECT_MARKS = (".git", ".gitmodules", "pyproject.toml", "setup.py", "LICENSE")
_SECRET_FILE = re.compile(r"\.env.*|(results\.csv|.*\.counterexample)(\.gz)?")


def is_system(folder: Path) -> bool:
    """Whether it is one of the folders among which the system's programs are spread."""
    return bool(_SYSTEM.fullmatch(str(folder)))


def is_module(path: Path) -> bool:
    return is_file(path / "__init__.py") or (path.suffix in (".py", ".so") and is_file(path))


def is_tool_part(path: Path) -> bool:
    """Code, settings or weights, a folder with some directly in it, or an environment."""
    files = filter(is_file, (path, *walk(path, is_file)))
    return is_environment(path) or any(is_code(f) or f.suffix in SETTINGS | WEIGHTS for f in files)


class Surroundings(Neighbours):
    def __init__(self, suite: Path, start: Path) -> None:
        super().__init__(suite)
        self.home, self.start = real(Path.home()), real(start)
        self._common = {*map(real, _COMMON), *(self.home / name for name in _COMMON_IN_HOME)}
        self._common.update(*([p, *p.parents] for p in (self.folder, self.home, scratch_root())))

    def is_shared(self, folder: Path) -> bool:
        """Whether it holds much besides any one tool."""
        return is_system(folder) or folder in self._common

    def is_foreign(self, path: Path) -> bool:
        """Whether it is another tool's, or the user's secrets or results, at whatever depth."""
        if path in self.other_tools or path in (self.home, scratch_root()):
            return True
        if is_file(path):
            return bool(_SECRET_FILE.fullmatch(path.name)) or is_export(path)
        # As whole folders, since covering each witness of an archive would take a mount.
        witnesses = re.match(r"\d{4}_", path.name) and is_file(path.parent / RESULTS)
        return bool(witnesses or is_file(path / VERDICTS)) and not self.is_shared(path)

    def may_be_named(self, path: Path) -> bool:
        """Whether a script gets it by naming it. An environment is given whole, or not at all."""
        place = real(path)
        return not (self.is_private(place, True) or self.is_foreign(place) or is_environment(place))

    def parts(self, root: Path, is_part: Callable[[Path], bool]) -> list[Path]:
        """The outermost entries of a shared folder that pass `is_part`, and are no one else's."""
        found = []

        def searched(path: Path) -> bool:
            if is_litter(path) or self.is_private(path) or self.is_foreign(path):
                return False
            if path.name.startswith(".") and not is_environment(path):
                return False
            if self.is_shared(path) or not is_part(path):
                return is_folder(path) and not is_environment(path)
            found.append(path)
            return False

        list(walk(root, searched))
        return found

    def project(self, folder: Path) -> Path:
        """The checkout or installation that a program's folder is part of."""
        for place in (folder, *folder.parents):
            if self.is_shared(place):
                break
            if any(os.path.lexists(place / mark) for mark in _PROJECT_MARKS):
                return place
        installed = folder.name == "bin" and not self.is_shared(folder.parent)
        return folder.parent if installed else folder

    @cached_property
    def other_tools(self) -> set[Path]:
        """Where the suite's tools are. This one's own places are shown all the same."""
        places = set()
        for path in self.tools:
            folder = real(path if is_folder(path) else path.parent)
            if not self.is_shared(folder):
                project = folder if is_folder(path) else self.project(folder)
                places.add(environment_of(folder) or project)
        return places - {self.start}
