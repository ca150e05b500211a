"""The fields of a row that say which question it answers, for people to read."""

from pathlib import Path
from typing import Any

from certbench.formats.suites.transform import format_transform, parameter_names
from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric
from certbench.problem.radius import Radius
from certbench.problem.row import Geometry
from certbench.problem.suite import Instance
from certbench.problem.task import Labelled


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
    match question:
        case Ball(norm=norm, epsilon=epsilon, clip=clip):
            return found | {"ball_norm": norm, "epsilon": float(epsilon), "clip": clip}
        case Radius(norm=norm, clip=clip):
            return found | {"radius_norm": norm, "clip": clip}
    return found | {"geometry": describe_geometry(instance)}


def describe_geometry(instance: Instance) -> Geometry | None:
    if not isinstance(question := instance.question, Geometric):
        return None
    ranges = dict(zip(parameter_names(question.steps), question.ranges, strict=True))
    transform = format_transform(question.steps)
    return Geometry(transform, question.interpolation, question.fill, question.noise, ranges)


def _listed(instance: Instance) -> tuple[dict[str, str], str]:
    """The networks' and the property's files, as instances.csv lists them in an instance's name."""
    question = instance.question
    files = [*instance.networks.values(), *([question] if isinstance(question, Path) else [])]
    listed = instance.name.split(", ")
    if not isinstance(question, Path) or len(listed) != len(files):
        listed = [file.name.removesuffix(".gz") for file in files]
    networks = dict(zip(instance.networks, listed, strict=False))
    return networks, listed[-1] if isinstance(question, Path) else ""
