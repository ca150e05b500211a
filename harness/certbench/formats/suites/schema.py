"""The keys of a suite's TOML file, and messages for those that are wrong."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from certbench.errors import suggestion
from certbench.formats.datasets.images import Layout
from certbench.formats.files import MEBIBYTE
from certbench.formats.toml_file import read_toml, validated
from certbench.problem.keys import SuiteTable
from certbench.problem.kinds import PERTURBATIONS, REQUIREMENTS, perturbation_of, read_requirement
from certbench.problem.requirement import CLASS_STAYS, Requirement

MAX_SUITE_BYTES = 16 * MEBIBYTE


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(gt=0)]
Sides = Annotated[list[Side], Field(min_length=1, max_length=2), BeforeValidator(_as_list)]
Text = Annotated[str, Field(min_length=1)]

_IMAGE_KEYS = (
    *("images", "labels", "arrays", "resize", "crop"),
    *("pixel_max", "image_shape", "image_layout", "network_layout"),
)


class NormalizeTable(SuiteTable):
    mean: Annotated[list[float], BeforeValidator(_as_list)] = Field([0.0], min_length=1)
    std: Annotated[list[Positive], BeforeValidator(_as_list)] = Field([1.0], min_length=1)


class _DataKeys(SuiteTable):
    name: Text
    category: Text | None = None
    timeout: Positive | None = None
    select: str = ":"
    expected: Text | None = None
    instances: Text | None = None
    network: Text | None = None
    images: Text | None = None
    labels: Text | None = None
    arrays: list[Text] | None = Field(None, min_length=2, max_length=2)
    resize: Sides | None = None
    crop: Sides | None = None
    table: Text | None = None
    features: list[Text] | None = Field(None, min_length=1)
    header: bool | None = None
    label_column: Text | int | None = None
    classes: list[Text | int] | None = None
    normalize: NormalizeTable = NormalizeTable()
    pixel_max: Positive | None = None
    image_shape: list[Side] | None = Field(None, min_length=3, max_length=3)
    image_layout: Layout | None = None
    network_layout: Layout | None = None

    @field_validator("select", mode="before")
    @classmethod
    def _explain_a_bare_number(cls, value: Any) -> Any:
        if isinstance(value, int):
            raise ValueError(f'write "0:{value}" for the first {value}, or "{value}" for that one')
        return value


class _RequireKey(SuiteTable):
    require: Annotated[Requirement, BeforeValidator(read_requirement)] = CLASS_STAYS


_KEYS: list[type] = [
    *(kind.Keys for kind in PERTURBATIONS),
    *([_RequireKey] if REQUIREMENTS else []),
]
_QuestionKeys: Any = type("QuestionKeys", tuple(reversed(_KEYS)), {"__module__": __name__})


class BenchmarkTable(_QuestionKeys, _DataKeys):  # type: ignore[misc]
    """A [[benchmark]]. Each kind of question brings its own keys."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = self.model_fields_set - {"name", "category", "timeout", "select", "expected"}
        if "instances" in given:
            if surplus := sorted(given - {"instances"}):
                raise ValueError(f"instances cannot be combined with {', '.join(surplus)}")
            return self
        asked = self.model_fields_set & _QuestionKeys.model_fields.keys()
        # Without the key that chooses a kind, the others hint at which one was meant.
        kind = perturbation_of(asked) or max(
            PERTURBATIONS, key=lambda kind: len(asked & kind.Keys.model_fields.keys())
        )
        source = "table" if "table" in given else "images"
        if missing := [key for key in ("network", source, kind.key) if key not in given]:
            *others, last = (kind.key for kind in PERTURBATIONS)
            raise ValueError(
                f"give either instances, or network, images or a table, and a {', '.join(others)} "
                f"or {last} ({missing[0]} is missing)"
            )
        excluded = {
            kind.key: (*asked - {*kind.Keys.model_fields, "require"}, *kind.excludes),
            "table": _IMAGE_KEYS,
            "images": ("table",),
        }
        for key in (kind.key, source):
            if surplus := sorted(self.model_fields_set.intersection(excluded[key])):
                raise ValueError(f"{key} cannot be combined with {', '.join(surplus)}")
        return self


class SuiteFile(SuiteTable):
    description: str = ""
    benchmark: list[BenchmarkTable] = Field(min_length=1)
    verifier: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies it)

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
    return validated(SuiteFile, read_toml(path, MAX_SUITE_BYTES), path)
