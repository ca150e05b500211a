"""The machine, versions, limits and command behind each invocation."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from certbench.reporting.html.privacy import Censor
from certbench.store.merging import Part


@dataclass(frozen=True)
class Origin:
    title: str
    command: str
    facts: Mapping[str, str]


def describe_origins(parts: Sequence[Part], censor: Censor) -> Iterator[Origin]:
    """The latest of each folder first."""
    for part in parts:
        for number, record in reversed(list(enumerate(part.results.invocations, 1))):
            own = [row for row in part.results.rows if row.invocation == number]
            if not own and number < len(part.results.invocations):
                continue
            limits = sorted({row.timeout for row in own if row.timeout})
            facts = _facts(record) | {"time limits": ", ".join(f"{t:g} s" for t in limits)}
            if any(row.imported for row in own):
                facts = {"imported": "The tools ran elsewhere. This machine only read the results."}
                facts |= _facts(record)
            title = f"{part.folder.resolve().name}, {record.get('started', '')}"
            shown = {name: censor.text(fact) for name, fact in facts.items() if fact}
            yield Origin(censor.text(title), _command(record, censor), shown)


def _command(record: Mapping[str, Any], censor: Censor) -> str:
    if not record.get("command"):
        return ""
    program, *arguments = record["command"]
    path = PurePath(program)
    ours = path.name == "certbench" or path.parts[-2:] == ("certbench", "__main__.py")
    words = ["certbench"] if ours else ["python", program]
    here = f"{record['directory']}/"
    relative = (word.removeprefix(here) if here != "//" else word for word in (*words, *arguments))
    return shlex.join(censor.words(list(relative)))


def _facts(record: Mapping[str, Any]) -> dict[str, str]:
    verifiers = record.get("verifiers", {})
    return {
        "machine": _pairs(record.get("machine", {})),
        "GPUs": ", ".join(record.get("gpus", ())),
        "versions": _pairs(record.get("versions", {})),
        "verifiers": _pairs({name: own.get("version") for name, own in verifiers.items()}),
        "limits": _pairs(record.get("limits", {})),
        "containment": str(record.get("containment", "")),
    }


def _pairs(values: Mapping[str, Any]) -> str:
    return " · ".join(
        f"{name} {f'{value / 2**30:.3g} GiB' if name == 'memory' else value}"
        for name, value in values.items()
        if value is not None and name not in ("host", "scheduler")
    )
