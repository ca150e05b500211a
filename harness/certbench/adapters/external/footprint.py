"""The files that make up a tool. It is shown these and the system, and is identified by these."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from certbench.adapters.external import environments
from certbench.adapters.external.scratch import scratch_root
from certbench.adapters.fingerprint import (
    SCRIPTS,
    Fingerprint,
    is_code,
    is_file,
    is_folder,
    is_litter,
    is_surely_input,
    walk,
)
from certbench.adapters.imports import (
    added_folders,
    find_module,
    imported_names,
    mentioned_files,
    script_text,
)
from certbench.adapters.neighbours import Neighbours, real
from certbench.errors import InputError

_SYSTEM = re.compile(r"(/usr(/local)?)?(/s?bin|/lib\w*(/[\w-]+-gnu)?|/share|/src)?/?|/opt|/etc")
_PACKAGED = re.compile(r"/usr/(lib\w*|games)/?|/(nix|gnu)/store/|/snap/")
_COMMON = ("/tmp", "/var/tmp", "/home", "/mnt", "/srv", "/var")
_COMMON_IN_HOME = ("bin", ".local", ".local/bin", "Desktop", "Documents", "Downloads")
_PROJECT_MARKS = (".git", ".gitmodules", "pyproject.toml", "setup.py", "LICENSE")
_NO_FILES = {"proc", "sys", "dev"}
_ENVIRONMENT_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


def is_system(folder: Path) -> bool:
    """Whether it is one of the folders among which the system's programs are spread."""
    return bool(_SYSTEM.fullmatch(str(folder)))


class Footprint:
    """Starts empty, and grows by what a tool's settings lead to. Its sets hold resolved paths."""

    def __init__(self, suite: Path, start: Path, variables: Mapping[str, str]) -> None:
        self.start = start
        self.home = real(Path.home())
        self.neighbours = Neighbours(suite)
        self.writable: set[Path] = set()  # folders, of which the tool gets a throwaway copy
        self.readable: set[Path] = set()
        self.routes = {suite, start, Path.home()}  # as written: their links must lead on inside
        self._variables = variables
        self._trees: dict[Path, list[Path]] = {}  # each folder, with the entries that count
        self._files: set[Path] = set()
        self._environments: set[Path] = set()
        self._private: set[Path] = set()
        self._scripts: set[Path] = set()
        self._python_path = [
            start / entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry
        ]

    def add_folder(self, folder: Path, *, writable: bool = False, stated: bool = True) -> None:
        """All that it holds. Unless it is `stated` to be the tool's, other tools may lie in it."""
        self.routes.add(folder)
        root = real(folder)
        if self._covers(root) or is_system(root) or root == self.home:
            return
        (self.writable if writable else self.readable).add(root)
        shared = self.neighbours.folder.is_relative_to(root)
        foreign = {self.home, scratch_root(), *(self._tools() if shared or not stated else ())}
        found = []

        def wanted(path: Path) -> bool:
            if path in foreign or self.neighbours.is_private(path):
                self._private.add(path)
            elif is_folder(path) and environments.is_environment(path):
                found.append(path)
            else:
                return not is_litter(path) and not self.neighbours.is_instance(path, root)
            return False

        self._trees[root] = list(walk(root, wanted))
        for environment in found + [root] * environments.is_environment(root):
            self._add_environment(environment)

    def add_path(self, path: Path) -> None:
        """A file or folder that the suite grants in so many words."""
        if real(path) == self.home:
            raise InputError(f"{path}: name the files that the tool needs, not all of your home")
        if is_folder(path):
            if environments.is_environment(path):
                self._add_environment(path)
            else:
                self.add_folder(path)
        else:
            self.routes.add(path)
            self.readable.add(real(path))
            self._files.add(path)

    def add_search_folder(self, folder: Path) -> None:
        """An entry of PATH or the like, which the suite has set."""
        self.routes.add(folder)
        if environment := environments.environment_of(real(folder)):
            self._add_environment(environment)
        elif is_folder(folder) and not self._is_shared(real(folder)):
            self.add_folder(folder, stated=False)
            for program in filter(is_code, folder.glob("*")):
                self._add_interpreter(program)

    def add_libraries(self, folder: Path) -> None:
        """An inherited entry of LD_LIBRARY_PATH, which counts as part of the system."""
        if is_folder(folder) and not self._is_shared(real(folder)):
            self.routes.add(folder)
            self.readable.add(real(folder))

    def add_program(self, file: Path) -> None:
        """A program or script, with the environment or the folder that it belongs to."""
        if file in self._scripts:
            return
        self._scripts.add(file)
        self.routes.add(file)
        self._refuse_escape(file)
        for folder in (real(file.parent), real(file).parent):
            if environment := environments.environment_of(folder):
                self._add_environment(environment)
                if file.name.startswith("python"):  # it leads to the base, which is not its own
                    return
        folder = real(file).parent
        if folder == self.home / ".local/bin":  # from `pip install --user`
            self._add_environment(folder.parent)
        if self._covers(real(file)) or is_system(folder) or _PACKAGED.match(str(folder)):
            pass
        elif self._is_shared(folder):
            self._add_imports(script_text(file), folder)
        else:
            for place in (self._project(folder), folder):
                self.add_folder(place, writable=True, stated=False)
            for link in filter(Path.is_symlink, folder.glob("*")):  # as to a submodule's package
                if is_file(link / "__init__.py"):
                    self._add_code(link)
        self.add_path(file)
        self._add_interpreter(file)

    def add_arguments(self, words: Iterable[str]) -> None:
        """What the arguments of a command name."""
        previous = ""
        for word in words:
            path = self.start / word.rpartition("=")[2]
            if previous == "-m":
                self._add_imports(f"import {word}", self.start)
            elif _NO_FILES & {*real(path).parts[:2]} or is_litter(path):
                pass
            elif is_file(path) and real(path) not in self.neighbours.suites_own:
                self._refuse_escape(path)
                script = path.suffix in SCRIPTS or is_code(path)
                self.add_program(path) if script else self.add_path(path)
            elif is_folder(path):
                self._refuse_escape(path)
                self._add_code(path)
            elif " " in word:  # a line for a shell or for Python
                self._add_imports(word.replace(f"{self.start}/", ""), self.start)
            previous = word

    def add_default_python(self) -> None:
        """A tool with no environment of its own has the one that its scripts' `python3` is in."""
        if not self._environments:
            self._add_from_path("python3")

    def hidden(self) -> set[Path]:
        """What to cover up, where it lies in something that is shown."""
        hidden = {self.home, scratch_root(), *self._private, *self.neighbours.suites_own}
        hidden |= {environment / "envs" for environment in self._environments}  # conda's others
        for place in (self.neighbours.folder, *self._tools()):
            if not any(place.is_relative_to(root) for root in self._trees):
                hidden.add(place)
        return {place for place in hidden if not is_system(place) or place == Path("/opt")}

    def fingerprint(self, confined: bool) -> Fingerprint:
        """A tool that is not `confined` can write in its folders, so only some files count."""
        fingerprint = Fingerprint()
        for root, entries in self._trees.items():
            for path in entries:
                label = path.relative_to(root).as_posix()
                if not confined:
                    if is_surely_input(path):
                        fingerprint.add_file(label, path, watched=is_code(path))
                elif os.path.islink(path):  # noqa: PTH114 (any length)
                    fingerprint.add_text(label, str(path.readlink()))
                elif is_file(path):
                    fingerprint.add_file(label, path)
        for file in self._files:
            fingerprint.add_file(file.name, file, watched=confined or is_code(file))
        for environment in self._environments:
            for package in environments.packages(environment):
                fingerprint.add_name(package)
        return fingerprint

    def _add_environment(self, prefix: Path) -> None:
        self.routes.add(prefix)
        if (root := real(prefix)) in self._environments or is_system(root):
            return
        self._environments.add(root)
        parts = [root / part for part in _ENVIRONMENT_PARTS] if self._is_shared(root) else [root]
        self.routes.update(parts)
        self.readable.update(parts)
        if is_folder(root / "shims") and is_file(choice := self.start / ".python-version"):
            self.add_path(choice)
        for interpreter in environments.interpreters(root):
            self.routes.add(interpreter)
            if base := environments.environment_of(real(interpreter).parent):
                self._add_base(base, root)
        # One that came in a tool's folder has no say over other tools' folders.
        others = self._tools() if any(map(root.is_relative_to, self.writable)) else set()
        for path in environments.editable_installs(root):
            place = real(path)
            if not any(map(place.is_relative_to, (root, *others))) and (
                not self.home.is_relative_to(place)
            ):
                self.add_folder(path) if is_folder(path) else self.add_path(path)

    def _refuse_escape(self, path: Path) -> None:
        """A link in a tool's own folder is its author's doing, and so grants nothing."""
        own, target = real(self.start), real(path)
        if (
            own in self._trees
            and not self._is_shared(own)
            and Path(os.path.normpath(path)).is_relative_to(os.path.normpath(self.start))
            and not (self._covers(target) or target in self.readable or is_system(target.parent))
            and not target.is_relative_to(own)
            and not environments.environment_of(target.parent)
        ):
            raise InputError(f"{path} leads out of the tool's folder; add {target} to `readable`")

    def _add_base(self, base: Path, environment: Path) -> None:
        """Its packages are out of a virtual environment's reach, unless that asks for them."""
        if re.search(r"site-packages *= *true", script_text(environment / "pyvenv.cfg")):
            self._add_environment(base)
        elif not is_system(base):
            self.readable.update(base / part for part in _ENVIRONMENT_PARTS)

    def _add_interpreter(self, script: Path) -> None:
        with suppress(OSError), script.open("rb") as stream:
            start = stream.read(512).decode(errors="replace")
            if found := re.match(r"#!\s*(\S+)(?:[ \t]+(?:-S[ \t]+)?(\S+))?", start):
                if Path(found[1]).name == "env" and found[2]:
                    self._add_from_path(found[2])
                elif environments.environment_of(real(Path(found[1]).parent)):
                    self.add_program(self.start / found[1])

    def _add_from_path(self, name: str) -> None:
        found = shutil.which(name, path=self._variables["PATH"])
        if found and not is_system(Path(found).parent):
            self.add_program(Path(found))

    def _add_imports(self, text: str, beside: Path) -> None:
        """For a script in a folder that is not its own, such as the suite's."""
        folders = [beside, *self._python_path, *added_folders(text, beside)]
        places = [place for name in imported_names(text) for place in find_module(name, folders)]
        for place in (*places, *mentioned_files(text, beside)):
            self._add_code(place)

    def _add_code(self, place: Path) -> None:
        if self.neighbours.is_private(real(place)):
            return
        if is_file(place):
            self.add_program(place) if is_code(place) else self.add_path(place)
        elif not self._is_shared(real(place)) and place not in self._scripts:
            self._scripts.add(place)
            self.add_folder(place, writable=True, stated=False)
            if self._is_shared(beside := real(place).parent):  # it may import what lies beside it
                for file in self._trees.get(real(place), ()):
                    for name in imported_names(script_text(file)) if file.suffix == ".py" else ():
                        for module in find_module(name, [beside]):
                            self._add_code(module)

    def _covers(self, path: Path) -> bool:
        roots = [root for root in (*self._trees, *self._environments) if path.is_relative_to(root)]
        roots = [root for root in roots if root in self.readable | self.writable]
        gaps = [gap for gap in self._private if path.is_relative_to(gap)]
        return any(not any(gap.is_relative_to(root) for gap in gaps) for root in roots)

    def _is_shared(self, folder: Path) -> bool:
        """Whether it holds much besides any one tool."""
        common = [*map(real, _COMMON), *(self.home / name for name in _COMMON_IN_HOME)]
        holds = (self.neighbours.folder, self.home, scratch_root())
        return is_system(folder) or folder in common or any(p.is_relative_to(folder) for p in holds)

    def _project(self, folder: Path) -> Path:
        """The checkout or installation that a program's folder is part of."""
        for place in (folder, *folder.parents):
            if self._is_shared(place):
                break
            if any(os.path.lexists(place / mark) for mark in _PROJECT_MARKS):
                return place
        installed = folder.name == "bin" and not self._is_shared(folder.parent)
        return folder.parent if installed else folder

    def _tools(self) -> set[Path]:
        """Where the suite's tools are. This one's own places are shown all the same."""
        places = set()
        for path in self.neighbours.tools:
            folder = real(path if is_folder(path) else path.parent)
            if not self._is_shared(folder):
                project = folder if is_folder(path) else self._project(folder)
                places.add(environments.environment_of(folder) or project)
        return places - {real(self.start)}
