"""The files that make up a tool. It is shown these and the system, and is identified by these."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from certbench.adapters.external import environments
from certbench.adapters.external.scratch import scratch_root
from certbench.adapters.external.surroundings import (
    Surroundings,
    is_module,
    is_system,
    is_tool_part,
)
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
from certbench.adapters.neighbours import real
from certbench.errors import InputError

_PACKAGED = re.compile(r"/usr/(lib\w*|games)/?|/(nix|gnu)/store/|/snap/")
_NO_FILES = {"proc", "sys", "dev"}
_ENVIRONMENT_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


class Footprint:
    """Starts empty, and grows by what a tool's settings lead to. Its sets hold resolved paths."""

    def __init__(self, suite: Path, start: Path, variables: Mapping[str, str]) -> None:
        self.start = start
        self.around = Surroundings(suite, start)
        self.home = self.around.home
        self.writable: set[Path] = set()  # folders, of which the tool gets a throwaway copy
        self.readable: set[Path] = set()
        self.routes = {suite, start, Path.home()}  # as written: their links must lead on inside
        self._variables = variables
        self._trees: dict[Path, list[Path]] = {}  # each folder, with the entries that count
        self._divided: dict[Path, list[Path]] = {}  # each shared folder, with its parts that count
        self._files: set[Path] = set()
        self._environments: set[Path] = set()
        self._private: set[Path] = set()
        self._scripts: set[Path] = set()
        self._python_path = [
            start / entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry
        ]

    def add_folder(self, folder: Path, *, writable: bool = False, stated: bool = True) -> None:
        """All that it holds. Unless it is `stated` to be the tool's, others' may lie in it."""
        self.routes.add(folder)
        root = real(folder)
        if self._covers(root) or is_system(root) or root == self.home:
            return
        shared = self.around.folder.is_relative_to(root)
        if shared and writable:
            self._add_parts(root, is_tool_part, own=True)
            return
        (self.writable if writable else self.readable).add(root)
        found = [root] * environments.is_environment(root)
        top = next(filter(root.is_relative_to, self._divided), root)

        def wanted(path: Path) -> bool:
            if (
                path in (self.home, scratch_root())
                or self.around.is_private(path)
                or ((shared or not stated) and self.around.is_foreign(path))
            ):
                self._private.add(path)
            elif is_folder(path) and environments.is_environment(path):
                found.append(path)
            else:
                return not is_litter(path) and not self.around.is_instance(path, top)
            return False

        self._trees[root] = list(walk(root, wanted))
        for environment in found:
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
        elif is_folder(folder) and not self.around.is_shared(real(folder)):
            self.add_folder(folder, stated=False)
            for program in filter(is_code, folder.glob("*")):
                self._add_interpreter(program)

    def add_libraries(self, folder: Path) -> None:
        """An inherited entry of LD_LIBRARY_PATH, which counts as part of the system."""
        if is_folder(folder) and not self.around.is_shared(real(folder)):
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
        elif self.around.is_shared(folder):
            self._add_imports(script_text(file), folder)
        else:
            for place in (self.around.project(folder), folder):
                self.add_folder(place, writable=True, stated=False)
            for link in filter(Path.is_symlink, folder.glob("*")):  # as to a submodule's package
                if is_file(link / "__init__.py"):
                    self._add_code(link)
        self.add_path(file)
        self._add_interpreter(file)
        self._add_named_environments(script_text(file), file.parent)

    def add_arguments(self, words: Iterable[str]) -> None:
        """What the arguments of a command name."""
        previous = ""
        for word in words:
            path = self.start / word.rpartition("=")[2]
            if previous == "-m":
                self._add_imports(f"import {word}", self.start)
            elif _NO_FILES & {*real(path).parts[:2]} or is_litter(path):
                pass
            elif is_file(path) and real(path) not in self.around.suites_own:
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
        chosen = any(re.fullmatch(r"python[\d.]*", script.name) for script in self._scripts)
        if not self._environments and not chosen:
            self._add_from_path("python3")

    def hidden(self) -> set[Path]:
        """What to cover up, where it lies in something that is shown."""
        hidden = {self.home, scratch_root(), *self._private, *self.around.suites_own}
        hidden |= {environment / "envs" for environment in self._environments}  # conda's others
        for place in (self.around.folder, *self.around.other_tools):
            if not any(place.is_relative_to(root) for root in self._trees):
                hidden.add(place)
        return {place for place in hidden if not is_system(place) or place == Path("/opt")}

    def fingerprint(self, confined: bool) -> Fingerprint:
        """A tool that is not `confined` can write in its folders, so only some files count."""
        fingerprint = Fingerprint()
        for root, entries in (*self._trees.items(), *self._divided.items()):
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
        for path in self._files | self._scripts:
            fingerprint.note_named(path)
        for environment in self._environments:
            for package in environments.packages(environment):
                fingerprint.add_package(package)
        return fingerprint

    def _add_parts(self, root: Path, is_part: Callable[[Path], bool], own: bool) -> None:
        """Of a folder that is shared, only some. If it is the tool's `own`, what they name too."""
        parts = self._divided[root] = self.around.parts(root, is_part)
        self.routes.update(parts)  # a link grants nothing, but leads on to what is shown
        for part in parts:
            if part.is_symlink():
                pass
            elif is_file(part):
                self.readable.add(part)
            elif environments.is_environment(part):
                self._add_environment(part)
            else:
                self.add_folder(part, writable=own, stated=False)
        if own:
            self._add_imports("\n".join(map(self._text_of, parts)), root)

    def _add_named_environments(self, text: str, beside: Path) -> None:
        """A tool with a folder of its own has no say over other tools' environments."""
        others = self.around.other_tools if self.around.start in self._trees else ()
        for environment in environments.named_in(text, (beside, self.start)):
            if not any(map(real(environment).is_relative_to, others)):
                self._add_environment(environment)

    def _add_environment(self, prefix: Path) -> None:
        self.routes.add(prefix)
        if (root := real(prefix)) in self._environments or is_system(root):
            return
        self._environments.add(root)
        parts = (
            [root / part for part in _ENVIRONMENT_PARTS] if self.around.is_shared(root) else [root]
        )
        self.routes.update(parts)
        self.readable.update(parts)
        if is_folder(root / "shims") and is_file(choice := self.start / ".python-version"):
            self.add_path(choice)
        for interpreter in environments.interpreters(root):
            self.routes.add(interpreter)
            if base := environments.environment_of(real(interpreter).parent):
                self._add_base(base, root)
        # One that came in a tool's folder has no say over other tools' folders.
        others = self.around.other_tools if any(map(root.is_relative_to, self.writable)) else set()
        for path in environments.editable_installs(root):
            place = real(path)
            if any(map(place.is_relative_to, (root, *others))) or self.home.is_relative_to(place):
                continue
            self.routes.add(path)
            if not is_folder(path):
                self.add_path(path)
            elif self.around.is_shared(place) and not is_system(place):
                self._add_parts(place, is_module, own=False)
            else:
                self.add_folder(path, stated=False)

    def _refuse_escape(self, path: Path) -> None:
        """A link in a tool's own folder is its author's doing, and so grants nothing."""
        own, target = real(self.start), real(path)
        if (
            own in self._trees
            and not self.around.is_shared(own)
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
        for place in (*places, *mentioned_files(text, beside, self.around.may_be_named)):
            self._add_code(place)
        self._add_named_environments(text, beside)

    def _add_code(self, place: Path) -> None:
        target = real(place)
        if self.around.is_private(target, named=True) or place in self._scripts:
            return
        if is_code(place):
            self.add_program(place)
        elif is_file(place) or environments.is_environment(place):
            self.add_path(place)
        elif not self.around.is_shared(target):
            self._scripts.add(place)
            self.add_folder(place, writable=True, stated=False)
            # It may use what lies beside it, unless it is a tool's own folder.
            if self.around.is_shared(target.parent) and target != self.around.start:
                self._add_imports(self._text_of(target), target.parent)

    def _text_of(self, folder: Path) -> str:
        scripts = filter(is_code, self._trees.get(folder, ()))
        return "\n".join(script_text(file) for file in scripts if not file.is_symlink())

    def _covers(self, path: Path) -> bool:
        roots = [root for root in (*self._trees, *self._environments) if path.is_relative_to(root)]
        roots = [root for root in roots if root in self.readable | self.writable]
        gaps = [gap for gap in self._private if path.is_relative_to(gap)]
        return any(not any(gap.is_relative_to(root) for gap in gaps) for root in roots)
