"""A competition's rules, read from a shipped year or an organiser's TOML file."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, read_text

_YEARS = Path(__file__).with_name("years")

Amount = Annotated[float, Field(ge=0, le=1e9)]


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, strict=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; the keys are {', '.join(cls.model_fields)}")
        return table


class Points(_Table):
    correct: Amount = 10
    wrong: float = Field(-150, le=0, ge=-1e9)
    fastest: Amount = 0
    second_fastest: Amount = 0
    easy: Amount = 1  # in place of all the above, for a violation that `easy_finder` found too
    easy_finder: str = ""


class Timing(_Table):
    subtract_overhead: Literal["none", "all", "scored"] = "none"  # the benchmarks that it is from
    floor: Amount = 0
    margin: Amount = 0
    separate_overhead: dict[str, list[str]] = {}  # by tool, benchmarks that share one of their own


class Tolerance(_Table):
    output_error: Amount = 0
    constraints: Amount = 0


class WitnessRules(_Table):
    check: Literal["replayed", "claimed-absolute", "claimed-relative", "cast"] = "replayed"
    accepted: Tolerance = Tolerance()
    strict: Tolerance | None = None  # None if every accepted witness is strict
    strict_column: str = "strict"  # of the organisers' witness verdicts
    penalise_uncheckable: bool = True


class Exclusions(_Table):
    tools: list[str] = []
    benchmarks: list[str] = []
    answers: dict[str, list[str]] = {}  # by tool, the benchmarks on which they are erased
    instances: dict[str, list[int]] = {}  # by benchmark


class Rules(_Table):
    name: str = ""
    extends: str = ""
    year: int | None = Field(None, ge=1000, le=9999)
    truth: Literal["agreement", "witnesses-on-conflict", "witnesses"] = "witnesses"
    late_answers: bool = False
    unscored: list[str] = []  # benchmarks that get a table and count towards no total
    points: Points = Points()
    time: Timing = Timing()
    witness: WitnessRules = WitnessRules()
    tracks: dict[str, list[str]] = {}
    exclude: Exclusions = Exclusions()

    @model_validator(mode="after")
    def _check_tracks(self) -> Self:
        for track, members in self.tracks.items():
            for benchmark, count in Counter(members).items():
                if count > 1:
                    raise ValueError(f"track {track!r} lists {benchmark!r} twice")
        return self


def shipped_rules() -> list[str]:
    return sorted(path.stem for path in _YEARS.glob("*.toml"))


def read_rules(source: str) -> Rules:
    """`source` is the name of shipped rules, or a file."""
    path = _YEARS / f"{source}.toml" if source in shipped_rules() else Path(source)
    if not path.exists():
        raise InputError(
            f"--rules {source}: no such file, and the shipped rules are "
            f"{', '.join(shipped_rules())}"
        )
    try:
        return Rules.model_validate({"name": path.stem} | _document(path))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(step for step in fault["loc"] if isinstance(step, str))
        cause = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}{place and ', '}{place}: {cause}") from error


def _document(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(read_text(path, MEBIBYTE))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: malformed TOML: {error}") from error
    if not document:
        raise InputError(f'{path}: it holds no rules; begin with extends = "vnncomp2026"')
    if "extends" not in document:
        return document
    if document["extends"] not in shipped_rules():
        raise InputError(f"{path}, extends: choose one of {', '.join(shipped_rules())}")
    base = _document(_YEARS / f"{document['extends']}.toml")
    if "tracks" in document:  # one's own tracks would sit oddly beside another competition's
        base = {key: value for key, value in base.items() if key not in ("tracks", "unscored")}
    return _merged(base, document)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
