"""The perturbations and requirements that there are. A new one is listed here, and only here."""

from collections.abc import Iterable, Mapping
from typing import Any

from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric
from certbench.problem.labelled import Labelled
from certbench.problem.radius import Radius
from certbench.problem.requirement import CLASS_STAYS, ClassStays, Requirement
from certbench.problem.row import Terms
from certbench.problem.sample import Sample

PERTURBATIONS: list[type[Labelled]] = [Ball, Radius, Geometric]
REQUIREMENTS: list[type[Requirement]] = []  # those that `require` can choose over ClassStays

_REQUIRE = "require."


def question_records() -> list[type]:
    """Every record that a question may hold."""
    parts = (part for kind in PERTURBATIONS for part in kind.parts)
    return [Sample, *PERTURBATIONS, *parts, ClassStays, *REQUIREMENTS]


def perturbation_of(keys: Iterable[str]) -> type[Labelled] | None:
    """The one that a benchmark's keys, or a row's terms, choose."""
    given = {key.partition(".")[0] for key in keys}
    return next((kind for kind in PERTURBATIONS if kind.key in given), None)


def terms_of(question: Labelled) -> Terms:
    required = question.requirement.model_dump(mode="json", exclude_defaults=True)
    return {**question.terms(), **{_REQUIRE + key: value for key, value in required.items()}}


def requirement_of(terms: Terms) -> Requirement | None:
    """None if a version of certbench with other requirements wrote these terms."""
    keys = {key.removeprefix(_REQUIRE): terms[key] for key in terms if key.startswith(_REQUIRE)}
    try:
        return read_requirement(keys) if keys else CLASS_STAYS
    except ValueError:
        return None


def read_requirement(table: Any) -> Requirement:
    """Raises ValueError unless this is a right `require` table."""
    for kind in REQUIREMENTS:
        if isinstance(table, Mapping) and kind.key in map(kind.spelling, table):
            return kind.model_validate(table)
    raise ValueError(f"give a table with one of {', '.join(kind.key for kind in REQUIREMENTS)}")
