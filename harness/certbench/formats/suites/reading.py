"""Finds the suite that a user names, and reads it."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.files import locate
from certbench.formats.listed_files import Finder
from certbench.formats.suites.public import fetch_if_public, public_names, public_sources
from certbench.formats.vnncomp.instances_csv import read_instances
from certbench.problem.suite import Suite

_PACKAGE = Path(__file__).parents[2]
_DEEPG_CONFIG = "config.txt"


def bundled_suites() -> Mapping[str, Path]:
    """The TOML files that ship with certbench, by name."""
    folder = _PACKAGE / "bundled" / "benchmarks"
    if not folder.is_dir():  # a checkout, not a wheel
        folder = _PACKAGE.parent.parent / "benchmarks"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_suite(
    source: str | Path, network: Path | None = None, images: Path | None = None
) -> Suite:
    """A TOML file, an instances.csv, a folder that holds either, or a bundled or public name.

    With a network and images, it is DeepG's config.txt or its folder.
    """
    path = _find_suite(source)
    return replace(_read(path, network, images), path=path.absolute())


def _read(path: Path, network: Path | None, images: Path | None) -> Suite:
    plain = Path(re.sub(r"(?i)\.gz$", "", path.name))
    folder = Path(os.path.normpath(path.absolute().parent))
    if network or images or plain.name.lower() == _DEEPG_CONFIG:
        if plain.suffix.lower() != ".txt":
            raise InputError(f"{path}: --network and --images are only for DeepG's config.txt")
        if not (network and images):
            raise InputError(f"{path}: to run DeepG's config.txt, give --network and --images")
        from certbench.formats.suites.deepg_config import read_deepg_config

        name = folder.name if plain.name.lower() == _DEEPG_CONFIG else plain.stem
        return read_deepg_config(path, name.strip() or "deepg", network, images)
    if plain.suffix.lower() == ".toml":
        # Imported here because ONNX and pydantic are slow to load, and a CSV needs neither.
        from certbench.formats.suites.toml_suite import read_toml_suite

        return read_toml_suite(path, plain.stem)
    if plain.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{path}: a suite is a .toml file, an instances.csv, or their folder")
    # From 2026, a competition benchmark has a subfolder for each version of VNN-LIB.
    name = (folder.parent if folder.name in ("1.0", "2.0") else folder).name or plain.stem
    return Suite(name, tuple(read_instances(path, name, name)), {})


def _find_suite(source: str | Path) -> Path:
    path = Path(source)
    if isinstance(source, str) and (fetched := fetch_if_public(source, Path())):
        return fetched
    bundled = bundled_suites()
    try:
        if str(source) in bundled or os.path.lexists(path):
            return _suite_at(path)
        return _suite_at(Finder(Path()).file_or_folder(str(source)))
    except InputError as error:
        if (name := str(source).lower()) in bundled:
            return bundled[name]
        if not os.path.lexists(path) and "did you mean" not in str(error):
            for kind, names in (("bundled", bundled), ("public", public_names(public_sources()))):
                if nearest := difflib.get_close_matches(name, names, n=1):
                    hint = f"did you mean the {kind} suite {nearest[0]!r}?"
                    raise InputError(f"{error}; {hint}") from error
        raise


def _suite_at(folder: Path) -> Path:
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        return locate(folder)
    files = sorted({file.name.removesuffix(".gz") for file in folder.glob("[!.]*")})

    def named(pattern: str) -> list[str]:
        return [name for name in files if fnmatch(name.lower(), pattern)]

    names = [name for name in named("*.toml") if name != "pyproject.toml"]
    names += named("instances.csv") or named("*_instances.csv")
    names = names or named(_DEEPG_CONFIG)
    if not names:
        raise InputError(f"{folder}: this folder holds no instances.csv and no .toml suite")
    if len(names) > 1:
        raise InputError(f"{folder}: it holds several suites; name one of {', '.join(names)}")
    return locate(folder / names[0])
