"""The keys of a suite's TOML file, and messages for those that are wrong."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from certbench.adapters.discovery import suggestion
from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, read_text
from certbench.formats.images import Layout
from certbench.problem.ball import Norm

MAX_SUITE_BYTES = 16 * MEBIBYTE

Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, Field(min_length=1)]

_NOT_IMPLEMENTED = ("transform", "radius")


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, strict=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key in _NOT_IMPLEMENTED:
                raise ValueError(f"{key} benchmarks are not supported")
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                hint = f"did you mean {nearest[0]!r}?" if nearest else f"the keys are {known}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return table


class BallTable(_Table):
    norm: Norm
    epsilon: float = Field(ge=0)

    @field_validator("norm", mode="before")
    @classmethod
    def _ignore_case(cls, norm: Any) -> Any:
        return norm.strip().lower() if isinstance(norm, str) else norm


class NormalizeTable(_Table):
    mean: list[float] = Field([0.0], min_length=1)
    std: list[Positive] = Field([1.0], min_length=1)

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _accept_one_number(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]


class BenchmarkTable(_Table):
    name: Text
    category: Text | None = None
    timeout: Positive | None = None
    select: str = ":"
    expected: Text | None = None
    instances: Text | None = None
    network: Text | None = None
    images: Text | None = None
    ball: BallTable | None = None
    clip: bool = True
    normalize: NormalizeTable = NormalizeTable()
    pixel_max: Positive | None = None
    image_layout: Layout | None = None
    network_layout: Layout | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = self.model_fields_set - {"name", "category", "timeout", "select", "expected"}
        if "instances" in given:
            if surplus := sorted(given - {"instances"}):
                raise ValueError(f"instances cannot be combined with {', '.join(surplus)}")
        elif missing := [key for key in ("network", "images", "ball") if key not in given]:
            raise ValueError(
                f"give either instances, or network, images and ball ({missing[0]} is missing)"
            )
        return self


class SuiteFile(_Table):
    description: str = ""
    benchmark: list[BenchmarkTable] = Field(min_length=1)
    verifier: dict[str, dict[str, Any]] = {}

    @field_validator("benchmark", mode="before")
    @classmethod
    def _accept_one_table(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names: dict[str, None] = {}
        for benchmark in self.benchmark:
            if benchmark.name in names:
                raise ValueError(f"two benchmarks are named {benchmark.name!r}")
            names[benchmark.name] = None
        for name, table in self.verifier.items():
            if not isinstance(table.get("use", name), str):
                raise ValueError(f"verifier {name!r}: use must be a string")
            _check_overrides(name, table.get("benchmark", {}), names)
        return self


def _check_overrides(verifier: str, overrides: object, benchmarks: Collection[str]) -> None:
    form = f"put settings for one benchmark in a table [verifier.{verifier}.benchmark.NAME]"
    if not isinstance(overrides, dict):
        raise ValueError(f"verifier {verifier!r}: {form}")
    for name, settings in overrides.items():
        if not isinstance(settings, dict):
            raise ValueError(f"verifier {verifier!r}: {form}")
        if name not in benchmarks:
            raise ValueError(
                f"verifier {verifier!r}: there is no benchmark {name!r}: "
                f"{suggestion(name, benchmarks)}"
            )
        if "use" in settings:
            raise ValueError(f"verifier {verifier!r}: use cannot differ by benchmark")


def read_suite_file(path: Path) -> SuiteFile:
    try:
        document = tomllib.loads(read_text(path, MAX_SUITE_BYTES))
    except RecursionError as error:
        raise InputError(f"{path}: the nesting is too deep") from error
    except ValueError as error:
        hint = "; write paths with / or in 'single quotes'" if "\\" in str(error) else ""
        raise InputError(f"{path}: malformed TOML: {error}{hint}") from error
    try:
        return SuiteFile.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(
            f" {step + 1}" if isinstance(step, int) else f", {step}" for step in fault["loc"]
        )
        raise InputError(f"{path}{place}: {fault['msg'].removeprefix('Value error, ')}") from error
