"""The fields of a row that say which question it answers, for people to read."""

from pathlib import Path
from typing import Any

from certbench.problem.kinds import terms_of
from certbench.problem.labelled import Labelled
from certbench.problem.row import GEOMETRY_TERMS, TERM_FIELDS, Geometry
from certbench.problem.suite import Instance


def stated(instance: Instance) -> dict[str, Any]:
    networks, property_file = _listed(instance)
    found: dict[str, Any] = {
        "instance": instance.name,
        "expected": instance.expected,
        "networks": networks,
        "property_file": property_file,
    }
    if not isinstance(question := instance.question, Labelled):
        return found
    sample = question.sample
    found |= {"labelled": True, "label": int(sample.label)}
    if any(sample.mean) or set(sample.std) != {1}:
        found |= {"mean": tuple(map(float, sample.mean)), "std": tuple(map(float, sample.std))}
    terms, parameters = dict(terms_of(question)), question.parameters
    found |= {name: terms.pop(term) for term, name in TERM_FIELDS.items() if term in terms}
    if terms.keys() >= {*GEOMETRY_TERMS}:
        geometry = {term: terms.pop(term) for term in GEOMETRY_TERMS}
        found["geometry"], parameters = Geometry(**geometry, parameters=parameters), {}
    return found | {"other_terms": terms, "other_parameters": parameters}


def _listed(instance: Instance) -> tuple[dict[str, str], str]:
    """The networks' and the property's files, as instances.csv lists them in an instance's name."""
    question = instance.question
    files = [*instance.networks.values(), *([question] if isinstance(question, Path) else [])]
    listed = instance.name.split(", ")
    if not isinstance(question, Path) or len(listed) != len(files):
        listed = [file.name.removesuffix(".gz") for file in files]
    networks = dict(zip(instance.networks, listed, strict=False))
    return networks, listed[-1] if isinstance(question, Path) else ""
