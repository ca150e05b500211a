"""Reads and writes a range of transformations, such as "Sc(5), R(-10..30), B(5,0.01)"."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

from certbench.errors import InputError
from certbench.problem.transformations import TRANSFORMATIONS, Parameter, Step

MAX_PARAMETERS = 12
MAX_MAGNITUDE = 1e6
NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"

_MAX_LENGTH = 2000
_PERCENT = 0.01
_CALL = re.compile(r"[ ,;]*([A-Za-z]\w*) ?\(([^()]*)\)[ ,;+]*")
_MARK = r" ?(%|°|º|deg)?"
_SHORT = re.compile(rf"(?:±|\+/?-)? ?({NUMBER}){_MARK}", re.IGNORECASE)
_END = rf"([+-]? ?{NUMBER}){_MARK}"
_RANGE = re.compile(rf"{_END} ?\.\.(?!\.) ?{_END}", re.IGNORECASE)


@lru_cache(maxsize=1)  # each sample of a benchmark has the same
def parse_transform(text: str) -> tuple[Step, ...]:
    if len(text) > _MAX_LENGTH:
        raise InputError(f"a transform may have at most {_MAX_LENGTH:,} characters")
    rest = " ".join(text.replace("\N{MINUS SIGN}", "-").split())
    steps: list[Step] = []
    try:
        while rest or not steps:
            if not (call := _CALL.match(rest)):
                raise InputError(f"expected a step such as R(30) or R(-10..30), not {rest!r}")
            steps.append(_step(call[1], [part.strip() for part in call[2].split(",")]))
            rest = rest[call.end() :]
        check_steps(steps)
    except InputError as error:
        raise InputError(f"transform {text!r}: {error}") from error
    return tuple(steps)


def check_steps(steps: Sequence[Step]) -> None:
    if (count := sum(len(step.ranges) for step in steps)) > MAX_PARAMETERS:
        raise InputError(f"it has {count} parameters, and the limit is {MAX_PARAMETERS}")
    shading = [kind.symbol for step in steps if (kind := TRANSFORMATIONS[step.name]).shade]
    if len(shading) > 1:
        raise InputError(f"only one step may change the shading, not {' and '.join(shading)}")
    for step in steps:
        kind = TRANSFORMATIONS[step.name]
        for parameter, (lower, upper) in zip(kind.parameters, step.ranges, strict=True):
            subject = f"the {step.name}'s {parameter.name} would run from {lower:g} to {upper:g}"
            if lower > upper:
                raise InputError(f"{subject}; write the lower end first")
            if max(-lower, upper) > MAX_MAGNITUDE:
                raise InputError(f"{subject}, past the limit of {MAX_MAGNITUDE:,.0f}")
            if lower < parameter.least:
                cause = ", and at 0 it cannot be inverted" if lower <= 0 < parameter.least else ""
                raise InputError(f"{subject}{cause}; it must be at least {parameter.least:g}")


def format_transform(steps: Sequence[Step]) -> str:
    """The text that `parse_transform` reads as these steps."""

    def call(step: Step) -> str:
        kind = TRANSFORMATIONS[step.name]
        return f"{kind.symbol}({','.join(map(_format_range, kind.parameters, step.ranges))})"

    return ", ".join(map(call, steps))


def parameter_names(steps: Sequence[Step]) -> tuple[str, ...]:
    """In a witness's order. A second rotation is "rotation2"."""
    names = []
    for place, step in enumerate(steps):
        count = sum(earlier.name == step.name for earlier in steps[: place + 1])
        prefix = f"{step.name}{count}" if count > 1 else step.name
        names += [f"{prefix}.{one.name}" for one in TRANSFORMATIONS[step.name].parameters]
    return tuple(names)


def _step(symbol: str, arguments: list[str]) -> Step:
    names = {kind.symbol.lower(): name for name, kind in TRANSFORMATIONS.items()}
    if symbol.lower() not in names:
        known = ", ".join(f"{kind.symbol} ({name})" for name, kind in TRANSFORMATIONS.items())
        raise InputError(f"unknown transformation {symbol!r}; choose from {known}")
    name = names[symbol.lower()]
    parameters = TRANSFORMATIONS[name].parameters
    if len(arguments) == 1 and len({(one.neutral, one.unit) for one in parameters}) == 1:
        arguments = arguments * len(parameters)
    if len(arguments) != len(parameters):
        raise InputError(
            f"{symbol} takes ({', '.join(one.name for one in parameters)}), not "
            f"({', '.join(arguments)}); a range is written LOW..HIGH"
        )
    return Step(name, tuple(map(_range, parameters, arguments)))


def _range(parameter: Parameter, text: str) -> tuple[float, float]:
    """In decimal arithmetic, so that Sc(7) and Sc(0.93..1.07) are the same question."""
    neutral, unit = _decimal(parameter.neutral), _decimal(parameter.unit)
    if short := _SHORT.fullmatch(text):
        _check_marks(parameter, short[2])
        reach = Decimal(short[1]) * unit
        return float(neutral - reach), float(neutral + reach)
    if not (explicit := _RANGE.fullmatch(text)):
        raise InputError(
            f"{parameter.name} must be a size such as 5, for ±5, or a range LOW..HIGH, not {text!r}"
        )
    low, low_mark, high, high_mark = explicit.groups()
    _check_marks(parameter, low_mark, high_mark)
    lower, upper = (Decimal(end.replace(" ", "")) for end in (low, high))
    if parameter.unit == _PERCENT:
        # Sc(90%..120%) and Sh(-2..2) each have two readings.
        ambiguous = InputError(
            f"the unit of the {parameter.name} {text} is ambiguous; write a change such as "
            f"-10%..+20%{', or positive factors such as 0.9..1.2' if neutral else ''}"
        )
        if high_mark and (low_mark or not lower or low[0] in "+-"):
            if neutral and lower and low[0] not in "+-":
                raise ambiguous
            lower, upper = neutral + lower * unit, neutral + upper * unit
        elif low_mark or high_mark or not neutral or parameter.least <= lower < 0:
            raise ambiguous
    return float(lower) + 0.0, float(upper) + 0.0  # -0 would have another digest


def _check_marks(parameter: Parameter, *marks: str | None) -> None:
    for mark in filter(None, marks):
        if not (parameter.unit == _PERCENT if mark == "%" else parameter.name == "degrees"):
            raise InputError(f"{parameter.name} is not measured in {mark}")


def _format_range(parameter: Parameter, limits: tuple[float, float]) -> str:
    neutral, unit = _decimal(parameter.neutral), _decimal(parameter.unit)
    lower, upper = map(_decimal, limits)
    if neutral - lower == upper - neutral:
        return f"{((upper - neutral) / unit).normalize():f}"
    if parameter.unit == _PERCENT and (not neutral or lower < 0):
        return "..".join(f"{((end - neutral) / unit).normalize():+f}%" for end in (lower, upper))
    return f"{lower.normalize():f}..{upper.normalize():f}"


def _decimal(number: float) -> Decimal:
    return Decimal(str(number))
