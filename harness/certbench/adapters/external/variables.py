"""The environment variables that a tool gets, and the secrets among them."""

import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from string import Template

from certbench.adapters.external.templates import fill

SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
WITHHELD = "[hidden]"
_INHERITED = re.compile(
    r"PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|LANG|LANGUAGE|LC_[A-Z]+|TZ|TERM"
    r"|CUDA_HOME|CUDA_PATH|CUDA_DEVICE_ORDER|JAVA_HOME|PYENV_VERSION"
)
_HARMLESS = re.compile(r"\$\w+|\$\{\w+\}|\d{0,3}|true|false", re.IGNORECASE)
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|LICEN[CS]E", re.IGNORECASE)
_SHORTEST_SECRET = 6  # blanking a shorter text would garble the log


def tool_variables(given: Mapping[str, str], places: Mapping[str, str]) -> dict[str, str]:
    """A few of ours, plus `given`, in which $NAME is any of ours."""
    ours = dict(os.environ)
    own = Path(sys.prefix, "bin").resolve() if sys.prefix != sys.base_prefix else None
    ours["PATH"] = os.pathsep.join(
        entry for entry in os.get_exec_path() if entry and Path(entry).resolve() != own
    )
    variables = {name: value for name, value in ours.items() if _INHERITED.fullmatch(name)}
    for name, value in given.items():
        # Extending a variable that is unset gives nothing; any other unknown $NAME is just text.
        variables[name] = fill(Template(value).safe_substitute({name: "", **ours}), places)
    variables["PATH"] = os.pathsep.join(
        str(Path(places["suite"]) / Path(entry).expanduser())
        for entry in variables["PATH"].split(os.pathsep)
        if entry
    )
    return variables


def stated_folders(name: str, given: Mapping[str, str], places: Mapping[str, str]) -> list[Path]:
    """The entries that `given` puts in a search path, apart from the inherited ones."""
    value = given.get(name, "")
    if name != "PYTHONPATH":  # which is not inherited unless it is asked for
        value = re.sub(rf"\${name}\b|\$\{{{name}\}}", "", value)
    entries = tool_variables({name: value}, places)[name].split(os.pathsep)
    return [Path(places["folder"], entry) for entry in entries if entry]


def passed_on(given: Mapping[str, str]) -> dict[str, str]:
    """The variables of ours that a tool gets only because `given` asks for them."""
    names = {name for value in given.values() for name in Template(value).get_identifiers()}
    return {
        name: os.environ[name] for name in names & {*os.environ} if not _INHERITED.fullmatch(name)
    }


def as_recorded(given: Mapping[str, str]) -> dict[str, str]:
    """`given` as results may show it: without any value that could be a secret."""
    return {
        name: value if name in SEARCH_PATHS or _HARMLESS.fullmatch(value) else WITHHELD
        for name, value in given.items()
    }


def secrets(given: Mapping[str, str]) -> list[str]:
    values = {*passed_on(given).values(), *(given[n] for n in given if _SECRET_NAME.search(n))}
    return sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)


def blank_quotes(text: str, values: Collection[str]) -> str:
    """For a message, whose quotation of a secret may have been cut short."""
    for value in values:
        start = re.escape(value[: 2 * _SHORTEST_SECRET])
        text = re.sub(rf"{start}[^\s']*", WITHHELD, text.replace(value, WITHHELD))
    return text


class Blanker:
    """Takes secrets out of a stream, even one that two reads have cut in half."""

    def __init__(self, values: Collection[str]) -> None:
        self._values = [os.fsencode(value) for value in values]
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What can be passed on. Empty `data` releases the rest."""
        text = self._held + data
        for value in self._values:
            text = text.replace(value, WITHHELD.encode())
        starts = (n for v in self._values for n in range(len(v)) if text.endswith(v[:n]))
        cut = len(text) - (max(starts, default=0) if data else 0)
        self._held = text[cut:]
        return text[:cut]
