"""Tells a verifier's files from the suites, benchmarks and results that may lie among them."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from certbench.adapters.fingerprint import is_code, is_file, is_folder

STORE = "results.sqlite"
_BENCHMARK_LABELS = {"name", "category"}
_ANSWERS = ("expected.csv", "report.html")
_OUTPUT_FOLDERS = ("results", "logs", "plots")
_OUTPUTS = (".csv", ".jsonl", ".html", ".tex", ".md", ".svg", ".png", ".pdf", ".out")
# How our rows and standings begin, in JSON and in CSV.
_EXPORT = re.compile(rb"\W*(format\W+(\d+\W+)?(benchmark|partial)|benchmark\W.*\Wverdict)\W")


def real(path: str | Path) -> Path:
    """Unlike `resolve`, it raises nothing at a loop of links, or at one that it may not read."""
    try:
        return Path(os.path.realpath(path))
    except OSError:
        return Path(path).absolute()


# The files that the command prints to. A fork server is the command's child.
_PRINTED_TO = {real(f"/proc/{pid}/fd/{n}") for pid in (os.getpid(), os.getppid()) for n in (1, 2)}


def is_export(file: Path) -> bool:
    if file.suffix in (".json", ".jsonl", ".csv", ".txt") and is_file(file):
        with suppress(OSError), file.open("rb") as stream:
            return bool(_EXPORT.match(stream.read(512)))
    return False


class Neighbours:
    """What the suite files in one folder name."""

    def __init__(self, suite_folder: Path) -> None:
        self.folder = real(suite_folder)
        self.suites_own: set[Path] = set()  # the suite files, and their benchmarks' files
        self.tools: set[Path] = set()  # the folders and programs of every tool
        self._listed: set[str] = set()  # the names of the files in lists of instances
        for file in filter(is_file, self.folder.glob("*.toml")):
            with suppress(OSError, ValueError, TypeError, AttributeError, KeyError):  # no suite
                self._read(file)

    def is_private(self, path: Path, named: bool = False) -> bool:
        """Whether it may hold answers, or is in another way the suite's and not a verifier's.

        A table or picture beside the suite is taken for an output, unless a script has `named` it.
        """
        name = path.name
        if path in self.suites_own or name in _ANSWERS or name.startswith(STORE):
            return True
        if path in _PRINTED_TO:
            return True
        if name == ".git":  # its history holds whatever lies beside the suite
            return self.folder.is_relative_to(path.parent)
        if name == "logs" and is_file(path.parent / STORE):
            return True
        outputs = ".jsonl" if named else _OUTPUTS
        if path.parent == self.folder and (
            name in _OUTPUT_FOLDERS or name.endswith(outputs) or is_export(path)
        ):
            return not is_file(path / "__init__.py")
        return is_file(path / STORE) and not self.folder.is_relative_to(path)

    def is_instance(self, file: Path, root: Path) -> bool:
        """Whether a file under `root` is a network or property of a benchmark that lies there."""
        name = file.name.removesuffix(".gz")
        return (name in self._listed or name.endswith(".vnnlib")) and any(
            place.is_relative_to(root) for place in (self.folder, *self.suites_own)
        )

    def _read(self, file: Path) -> None:
        suite = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        for table in suite["benchmark"]:
            if table.keys() & {"instances", "network"}:
                self.suites_own.add(real(file))
            for key in table.keys() - _BENCHMARK_LABELS:
                for path in map(real, self._paths([table[key]])):
                    if key == "instances":
                        self._read_list(path / "instances.csv" if is_folder(path) else path)
                    elif not self.folder.is_relative_to(path):
                        self.suites_own.add(path)
        for table in suite.get("verifier", {}).values():
            search_path = str(table.get("environment", {}).get("PATH", "")).split(os.pathsep)
            programs = filter(is_code, self._paths(table.get("command", [])))
            if "folder" in table:
                self.tools.update(self._paths([table["folder"]]))
            else:
                self.tools.update(programs, self._paths(search_path))

    def _read_list(self, file: Path) -> None:
        self.suites_own.add(file)
        with suppress(OSError):
            self._listed.update(
                re.findall(r"[^/\\,;'\"\s]+\.onnx", file.read_text(errors="replace"))
            )

    def _paths(self, values: list[Any]) -> Iterator[Path]:
        for value in values:
            if isinstance(value, str) and value:
                name = os.path.expanduser(value.replace("{suite}", "."))  # noqa: PTH111
                yield from filter(os.path.lexists, (self.folder / name, self.folder / f"{name}.gz"))
