"""Reads the config.txt of DeepG (eth-sri/deepg) as a suite."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from certbench.errors import InputError, UnsupportedError, suggestion
from certbench.formats.files import MEBIBYTE, read_text
from certbench.formats.suites.schema import BenchmarkTable
from certbench.formats.suites.toml_suite import read_benchmark
from certbench.problem.suite import Suite, VerifierEntry
from certbench.problem.transform_notation import NUMBER, check_steps, format_transform
from certbench.problem.transformations import TRANSFORMATIONS, Step

_SHAPES = {
    "mnist": [1, 28, 28],
    "fashion": [1, 28, 28],
    "cifar10": [3, 32, 32],
    "imagenet": [3, 250, 250],
}
# Its "polyhedra" is the paper's DeepG, and its "custom_dp" the paper's Polyhedra.
_METHODS = {"baseline": "interval", "custom_dp": "polyhedra", "polyhedra": "deepg"}
# What one of its units is in ours: it counts coordinates in half pixels.
_SPATIAL = {"rotation": 1.0, "translation": 0.5, "scale": 1.0, "shear": 1.0}
_PIXEL = {"brightness": 1.0}
_DEFAULTS: dict[str, Any] = {  # the original's
    "dataset": _SHAPES["mnist"],
    "method": "interval",
    "num_tests": 1,
    "chunks": 1,
    "inside_splits": 1,
    "lp_samples": 1000,
    "poly_eps": 0.01,
    "pixel_transform": [],
}
# These steer only the original's own solver and checks, or name the file that --images gives.
_IGNORED = (
    *("debug", "max_coeff", "num_attacks", "num_poly_check", "num_threads"),
    *("set", "split_mode", "ub_estimate"),
)


def read_deepg_config(path: Path, name: str, network: Path, images: Path) -> Suite:
    values = _DEFAULTS | _read_values(path)
    if "spatial_transform" not in values:
        raise InputError(f"{path}: spatial_transform is missing")
    try:
        steps = [*values["spatial_transform"], *values["pixel_transform"]]
        check_steps(steps)
        table = BenchmarkTable(
            name=name,
            network=str(network),
            images=str(images),
            image_shape=values["dataset"],
            transform=format_transform(steps),
            select=f":{values['num_tests']}",
        )
        instances = read_benchmark(table, Path.cwd())
    except (InputError, UnsupportedError) as error:
        raise InputError(f"{path}: {error}") from error
    own = {
        "interval": {"inner_splits": values["inside_splits"]},
        "polyhedra": {},
        "deepg": {"samples": values["lp_samples"], "tolerance": values["poly_eps"]},
    }
    verifiers = {
        use: VerifierEntry(use, use, {"splits": values["chunks"], **settings})
        for use, settings in own.items()
    }
    return Suite(name, tuple(instances), verifiers, (values["method"],))


def _read_values(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for number, line in enumerate(read_text(path, MEBIBYTE).split("\n"), 1):
        if not (words := line.partition("#")[0].lower().split()):
            continue
        key, text = words[0], " ".join(words[1:])
        place = f"{path}, line {number}"
        if key not in _READERS:
            raise InputError(f"{place}: unknown key {key[:80]!r}: {suggestion(key[:80], _READERS)}")
        try:
            value = _READERS[key](text)
        except InputError as error:
            raise InputError(f"{place}: {key}: {error}") from error
        if values.setdefault(key, value) != value:
            raise InputError(f"{place}: an earlier line gives {key} another value")
    return values


def _number(text: str) -> float:
    if not re.fullmatch(rf"[+-]?{NUMBER}\.?", text):
        raise InputError(f"expected a number, not {text[:80]!r}")
    return float(text.removesuffix(".")) + 0.0


def _count(text: str) -> int:
    if not (1 <= (number := _number(text)) <= 1e9 and number.is_integer()):
        raise InputError(f"expected a whole number from 1 to 1e9, not {text[:80]!r}")
    return int(number)


def _one_of(choices: Mapping[str, object], text: str) -> object:
    if text not in choices:
        raise InputError(f"{text[:80]!r} is not known: {suggestion(text[:80], choices)}")
    return choices[text]


def _steps(units: Mapping[str, float], text: str) -> Iterator[Step]:
    for call in text.strip(" ;").split(";"):
        found = re.fullmatch(r" ?(\w+) ?\(([^()]*)\) ?", call)
        if not found or found[1] not in units:
            names = ", ".join(f"{name.title()}(…)" for name in units)
            raise InputError(f"expected {names}, separated by semicolons, not {call[:80]!r}")
        name = found[1]
        ends = [_number(end.strip()) * units[name] for end in found[2].split(",")]
        if len(ends) != (needed := 2 * len(TRANSFORMATIONS[name].parameters)):
            raise InputError(f"{name.title()} takes {needed} numbers, not {len(ends)}")
        yield Step(name, tuple(zip(ends[::2], ends[1::2], strict=True)))


def _no_noise(text: str) -> None:
    if _number(text):
        raise InputError(
            "only 0 is supported, since DeepG adds noise before the transformation; "
            "a TOML suite's noise is added after it"
        )


def _linear(text: str) -> None:
    if _count(text) != 1:
        raise InputError("only 1 is supported, since the bounds are planes")


def _even_splits(text: str) -> None:
    raise InputError("only even splits are supported; use chunks")


_READERS: Mapping[str, Callable[[str], object]] = {
    "dataset": lambda text: _one_of(_SHAPES, text),
    "method": lambda text: _one_of(_METHODS, text),
    "spatial_transform": lambda text: list(_steps(_SPATIAL, text)),
    "pixel_transform": lambda text: list(_steps(_PIXEL, text)),
    **dict.fromkeys(("num_tests", "chunks", "inside_splits", "lp_samples"), _count),
    "poly_eps": _number,
    "noise": _no_noise,
    "poly_degree": _linear,
    "split_points": _even_splits,
    **dict.fromkeys(_IGNORED, lambda text: None),
}
