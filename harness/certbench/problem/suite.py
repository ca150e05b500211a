"""What a suite asks for: instances, and the verifiers to run on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from certbench.problem.verdict import Verdict

if TYPE_CHECKING:  # it imports onnx, which the fork server's start need not wait for
    from certbench.problem.labelled import Labelled


@dataclass(frozen=True)
class Broken:
    """Stands in for the question of a row that could not be read. It becomes an `error` row."""

    reason: str
    property_file: str = ""  # its path, if it was found and a network was not


@dataclass(frozen=True, eq=False)
class Instance:
    """A question and its networks, small enough to send to a job: files are not yet read."""

    benchmark: str
    index: int  # the zero-based row of instances.csv, or the image's number in its file
    name: str  # for people; it has no absolute path, so that it is the same on every machine
    networks: Mapping[str, Path]  # by name; "" for a lone, unnamed one
    question: Path | Labelled | Broken  # a path names a VNN-LIB file
    timeout: float
    category: str = ""
    expected: Verdict | None = None  # from the benchmark's file of verdicts; never sent to a job
    # What each file must hash to when it is read, once a run has hashed it: networks by name.
    network_digests: Mapping[str, str] = field(default_factory=dict)
    property_digest: str = ""

    def listed_files(self) -> tuple[dict[str, str], str]:
        """The networks' and the property's files, as instances.csv lists them in the name."""
        question = self.question
        files = [*self.networks.values(), *([question] if isinstance(question, Path) else [])]
        listed = self.name.split(", ")
        # The count is off if a file's name has a comma.
        if not isinstance(question, Path) or len(listed) != len(files):
            listed = [file.name.removesuffix(".gz") for file in files]
        networks = dict(zip(self.networks, listed, strict=False))
        return networks, listed[-1] if isinstance(question, Path) else ""


@dataclass(frozen=True)
class VerifierEntry:
    """A verifier with its settings, under the name that results show."""

    name: str
    use: str  # a registered name, or the absolute path of a Python file
    settings: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by benchmark
    folder: str = ""  # what relative paths among the settings start from; "" is the current one

    def on(self, benchmark: str) -> VerifierEntry:
        """The entry as one benchmark's jobs get it."""
        settings = {**self.settings, **self.overrides.get(benchmark, {})}
        return replace(self, settings=settings, overrides={})


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    instances: tuple[Instance, ...]
    verifiers: Mapping[str, VerifierEntry]  # the [verifier.NAME] tables, in the file's order
    chosen: tuple[str, ...] = ()  # those that run if none is named; () is all
    path: Path = Path()  # the file that it was read from
    answer_files: tuple[Path, ...] = ()  # those of expected verdicts, which no tool may see
