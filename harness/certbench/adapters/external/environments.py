"""What an installed environment consists of, and what outside it it needs."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from certbench.adapters.fingerprint import is_file, is_folder
from certbench.adapters.imports import script_text

# The last is pyenv's, whose programs choose one of several interpreters.
_MARKS = ("pyvenv.cfg", "conda-meta", "libexec/pyenv")
_SITES = ("lib/*/site-packages", "versions/*/lib/*/site-packages")
_HOME = r'\$(HOME\b|\{HOME\})"?'


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS)


def environment_of(programs: Path) -> Path | None:
    """The environment or Python installation whose folder of programs this is."""
    prefix = programs.parent
    if programs.name == "shims" and is_folder(prefix / "versions"):
        return prefix
    if programs.name == "bin" and (is_environment(prefix) or any(prefix.glob("lib/python*/os.py"))):
        return prefix
    return None


def named_in(text: str, starts: Collection[Path]) -> set[Path]:
    """The environments whose programs a script names, as in `source "$here/env/bin/activate"`."""
    names = set()
    for word in re.findall(r"(?<![\w./~+-])([\w./~+-]*)/bin/\w", re.sub(_HOME, "~", text)):
        names |= {os.path.expanduser(word), word.partition("/")[2]}  # noqa: PTH111 (never fails)
    return set(filter(is_environment, (start / name for start in starts for name in names)))


def packages(environment: Path) -> list[Path]:
    """Their names hold their versions."""
    patterns = [f"{site}/*.{kind}-info" for site in _SITES for kind in ("dist", "egg")]
    return [found for kind in (*patterns, "conda-meta/*.json") for found in environment.glob(kind)]


def interpreters(environment: Path) -> Iterator[Path]:
    """The programs that lead to a virtual environment's base."""
    yield from filter(is_file, [environment / "bin/python", environment / "bin/python3"])
    if home := re.search(r"^home *= *(/.*)", script_text(environment / "pyvenv.cfg"), re.M):
        yield from filter(is_file, [Path(home[1].strip(), "python3")])


def editable_installs(environment: Path) -> Iterator[Path]:
    for site in (found for pattern in _SITES for found in environment.glob(pattern)):
        names = []
        for file in site.glob("*.pth"):
            names += [line.strip() for line in script_text(file).splitlines() if line.strip()]
        for finder in site.glob("_*editable*.py"):  # as setuptools and hatch write them
            names += re.findall(r"['\"](/[^'\"]+)['\"]", script_text(finder))
        for name in names:
            for path in (site / name, site / f"{name}.py"):
                if _holds_modules(path):
                    yield path.parent if path.name == "__init__.py" else path


def _holds_modules(path: Path) -> bool:
    if is_folder(path):
        return any(any(path.glob(pattern)) for pattern in ("*.py", "*.so", "*/*.py", "*/*/*.py"))
    return is_file(path) and Path(os.path.realpath(path)).suffix in (".py", ".so", ".egg")
