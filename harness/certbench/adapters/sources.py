"""The code that a Python verifier runs, and the files that its settings name."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from certbench import network
from certbench.adapters.contract import Verifier
from certbench.adapters.discovery import load_verifier
from certbench.adapters.external.environments import is_environment
from certbench.adapters.fingerprint import (
    CODE,
    SETTINGS,
    Fingerprint,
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
from certbench.formats.files import first_touched

_OURS = ("certbench", "certbench_verifiers")
_SITES = {"site-packages", "dist-packages"}
_MAY_WRITE = re.compile(
    r"""["'][wax]b?\+?["']|write|save|dump|touch|copy|connect|logging|subprocess|system|\.to_"""
)


def load_fingerprinted(use: str) -> tuple[type[Verifier], Fingerprint]:
    """Hashed as it is imported, so that the digest is of the code that runs."""
    before = _trace([Path(use).resolve()]).stamps if use.endswith(".py") else {}
    for file in before:
        _drop_old_bytecode(Path(file))
    verifier = load_verifier(use)
    if edited := first_touched(before):
        raise InputError(f"{edited} changed while verifier {use!r} was being imported")
    return verifier, source_fingerprint(verifier)


def source_fingerprint(verifier: type) -> Fingerprint:
    """Of its file or top-level package, and of all that this imports, at once or later."""
    top = sys.modules[verifier.__module__.partition(".")[0]]
    own = [Path(place) for place in getattr(top, "__path__", None) or [inspect.getfile(top)]]
    if top.__name__ in _OURS:  # a run records the versions of their libraries
        # Their bounds rest on the harness's graph of a network, as much as on their own code.
        return _trace([*own, Path(network.__file__).parent], follow_imports=False)
    # These show the modules whose names were computed.
    modules = [m for m in vars(top).values() if inspect.ismodule(m) and not _is_library(m.__name__)]
    files = [Path(file) for module in modules if (file := vars(module).get("__file__"))]
    return _trace(own, [file for file in files if not _SITES & {*file.parts}])


def _trace(own: list[Path], more: Sequence[Path] = (), follow_imports: bool = True) -> Fingerprint:
    fingerprint = Fingerprint()
    neighbours = Neighbours(own[0].parent)
    folders = [own[0].parent]

    def may_be_input(path: Path) -> bool:
        return not neighbours.is_private(real(path), named=True) and not is_environment(path)

    waiting, seen = [*own, *more], set()
    watched: dict[Path, bool] = {}  # for what the code names, whether nothing suggests a cache
    while waiting:
        place = waiting.pop(0)
        if place in seen or (place not in own and neighbours.is_private(real(place), named=True)):
            continue
        seen.add(place)
        fingerprint.note_named(place)
        inside = walk(place, lambda p: not is_litter(p) and not neighbours.is_private(p), True)
        for file in [place] if is_file(place) else filter(is_surely_input, inside):
            # The verifier's own name is left out, so that its file may be renamed.
            label = file.relative_to(place if place in own else place.parent)
            constant = file.suffix in CODE or watched.get(place, file.suffix in SETTINGS)
            fingerprint.add_file(label.as_posix(), file, constant)
            if file.suffix != ".py" or not follow_imports:
                continue
            text = script_text(file)
            folders += added_folders(text, file.parent)
            for path in mentioned_files(text, file.parent, may_be_input):
                settings = path.suffix in SETTINGS and path.parent == file.parent
                watched[path] = settings or not _MAY_WRITE.search(text)
                waiting += [] if path in own else [path]
            for module_name in set(imported_names(text)):
                if not _is_library(module_name):
                    waiting += _locate(module_name, [place.parent, *folders], fingerprint)
    return fingerprint


def imported_files() -> set[str]:
    """The files that this process, and so any job that it forks, will not read again."""
    modules = filter(inspect.ismodule, list(sys.modules.values()))
    return {str(object.__getattribute__(m, "__dict__").get("__file__")) for m in modules}


def add_named_files(fingerprint: Fingerprint, verifier: BaseModel, folder: Path) -> None:
    """Add each file or folder that a setting of type Path names. These start from `folder`."""
    paths: list[Path] = []
    map_paths(verifier, paths.append)
    if not paths:
        return
    neighbours = Neighbours(folder)
    for written in paths:
        path = folder / written.expanduser()
        fingerprint.note_named(path)
        if not is_folder(path):
            fingerprint.add_file(str(written), path)
            continue
        root = real(path)
        for file in walk(root, lambda p: not is_litter(p) and not neighbours.is_private(p), True):
            if is_file(file) and not neighbours.is_instance(file, root):
                inner = file.relative_to(root)
                fingerprint.add_file(str(written / inner), path / inner)


def map_paths(value: Any, change: Callable[[Path], object]) -> Any:
    """A copy in which every Path is changed, within lists, tables and nested settings too."""
    if isinstance(value, Path):
        return change(value)
    if isinstance(value, BaseModel):
        changed = value.model_copy()  # its `update` would mark the defaults as set
        vars(changed).update(map_paths(vars(value), change))
        return changed
    if type(value) is dict:
        return {key: map_paths(item, change) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map_paths(item, change) for item in value)
    return value


def _drop_old_bytecode(file: Path) -> None:
    """Python would trust it after an edit that kept the file's size and second."""
    with suppress(OSError):
        cached = Path(importlib.util.cache_from_source(str(file)))
        if file.suffix == ".py" and cached.stat().st_mtime_ns <= file.stat().st_ctime_ns:
            cached.unlink()


def _is_library(name: str) -> bool:
    top = name.partition(".")[0]
    return top == "certbench" or top in sys.stdlib_module_names


def _locate(name: str, folders: list[Path], fingerprint: Fingerprint) -> Iterator[Path]:
    """Where the module may come from. An installed package is only noted, by its record."""
    top, _, rest = name.partition(".")
    places = list(find_module(name, folders))
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):  # of a top-level name, so nothing is imported
            inner = [Path(place) for place in spec.submodule_search_locations or ()]
            places += (inner or [Path(spec.origin)]) if spec.origin else find_module(rest, inner)
    for place in places:
        site = next((folder for folder in place.parents if folder.name in _SITES), None)
        packages = _packages(top, site) if site else []
        for metadata in packages:
            fingerprint.add_package(metadata)
        if not packages:
            yield place


@cache
def _packages(top: str, site: Path) -> list[Path]:
    """The folders of metadata of the installed packages that provide a module."""

    def of(*names: str) -> list[Path]:
        pattern = re.compile("|".join(re.sub(r"[\W_]+", ".", name) + "-" for name in names), re.I)
        return [found for found in site.glob("*-info") if names and pattern.match(found.name)]

    return of(top) or of(*_providers().get(top, ()))


_providers = cache(packages_distributions)  # slow: it reads every package's list of files
