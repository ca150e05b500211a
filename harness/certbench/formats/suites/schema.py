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
    """The benchmark's name, unique in the suite."""
    category: Text | None = None
    """Passed to verifiers. Default: the name."""
    timeout: Positive | None = None
    """Seconds for each job. Default: that in instances.csv, or else 60."""
    select: str = ":"
    """Which rows or images, from 0: `"0:100"`, `"3,7,10:20"`, `"::2"`. Default: all."""
    expected: Text | None = None
    """A CSV file of expected verdicts."""
    instances: Text | None = None
    """An instances.csv or a public benchmark's name, in place of `network`."""
    network: Text | None = None
    """An ONNX classifier. It needs `images` or `table`, and a question."""
    images: Text | None = None
    """A folder or file of labelled images."""
    labels: Text | None = None
    """The file of labels, for .npy or IDX images."""
    arrays: list[Text] | None = Field(None, min_length=2, max_length=2)
    """The names of the images and the labels in an .npz file."""
    resize: Sides | None = None
    """For a folder: the shorter side, or `[height, width]`."""
    crop: Sides | None = None
    """For a folder: a centred square's side, or `[height, width]`, cut after `resize`."""
    table: Text | None = None
    """A CSV file of features and labels."""
    features: list[Text] | None = Field(None, min_length=1)
    """The columns that the network takes, in its order. Default: all but the label."""
    header: bool | None = None
    """Whether a CSV file's first row names the columns. Default: detected."""
    label_column: Text | int | None = None
    """The label's column: a name, a number from 0, or -1 for the last. Default: detected."""
    classes: list[Text | int] | None = None
    """The labels in the order of the outputs, in any case. Default: 0, 1, … or sorted folders."""
    normalize: NormalizeTable = NormalizeTable()
    """`mean` and `std`, for all or each channel or feature. Applied after the perturbation."""
    pixel_max: Positive | None = None
    """The stored value that stands for 1. Default: 255 for uint8, and 1 for floats."""
    image_shape: list[Side] | None = Field(None, min_length=3, max_length=3)
    """`[channels, height, width]` of images stored flat. Default: for CSV, the network's."""
    image_layout: Layout | None = None
    """The order of axes in the file of images. Default: from the shape."""
    network_layout: Layout | None = None
    """The order of axes in the network's input. Default: from the shape."""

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
