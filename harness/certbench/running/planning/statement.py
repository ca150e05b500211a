"""The fields of a row that say which question it answers, for people to read."""

from typing import Any

from certbench.problem.kinds import terms_of
from certbench.problem.labelled import Labelled
from certbench.problem.row import GEOMETRY_TERMS, TERM_FIELDS, Geometry
from certbench.problem.suite import Instance


def stated(instance: Instance) -> dict[str, Any]:
    networks, property_file = instance.listed_files()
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
