"""Reads an instance's files, and checks that they fit one another."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from certbench.errors import InputError, UnsupportedError
from certbench.formats.layout import check_classifier, check_fit, squeeze
from certbench.formats.onnx_file import read_network
from certbench.formats.vnnlib import read_property
from certbench.problem.formula import Declaration, Property
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, Port, describe_ports
from certbench.problem.suite import Broken, Instance
from certbench.problem.task import Question


def load_question(
    instance: Instance, read: Callable[[Path, str], Network] = read_network
) -> tuple[Mapping[str, Network], Question]:
    """The networks, by declared name and in declaration order, and the question about them."""
    digests = {path: instance.network_digests.get(n, "") for n, path in instance.networks.items()}

    def read_pinned(path: Path) -> Network:
        return read(path, digests[path])

    question = instance.question
    if isinstance(question, Broken):
        raise InputError(question.reason)
    if isinstance(question, Path):
        specification = read_property(question, instance.property_digest)
        return _bind(specification, instance.networks, read_pinned), specification
    if len(instance.networks) != 1:
        raise InputError(f"{instance.name}: a labelled input needs one network")
    network = _real(read_pinned(*instance.networks.values()))
    check_labelled(instance.name, question, network)
    return {"": network}, question


def _real(network: Network) -> Network:
    for port in network.inputs:
        # Casting a witness to integers could move it out of the region that it was checked in.
        if not port.element_type.startswith("float"):
            raise UnsupportedError(
                f"{network.path}: input {port.name!r} is {port.element_type}, not floating point"
            )
    return network


def _bind(
    question: Property, paths: Mapping[str, Path], read: Callable[[Path], Network]
) -> dict[str, Network]:
    needed = [each.name for each in question.declarations if each.equal_to is None]
    if len(paths) == len(needed) == 1 and ("" in paths or needed == [""]):
        paths = dict(zip(needed, paths.values(), strict=True))
    if not set(needed) <= paths.keys() <= {each.name for each in question.declarations}:
        raise InputError(
            f"{question.path} needs networks {_names(needed)}, but was given {_names(list(paths))}"
        )
    networks: dict[str, Network] = {}
    for declaration in question.declarations:
        name = declaration.name
        if declaration.equal_to is None:
            network = read(paths[name])
        else:
            network = networks[declaration.equal_to]
            listed = paths.get(name)
            repeated = listed == paths.get(declaration.equal_to)
            if listed and not repeated and read(listed).model.graph != network.model.graph:
                raise InputError(
                    f"{question.path} declares {name} equal to {declaration.equal_to},"
                    f" but {listed} differs from {network.path}"
                )
        _check_declaration(question, declaration, network)
        networks[name] = network
    return networks


def _names(names: list[str]) -> str:
    return f"[{', '.join(name or 'one without a name' for name in names)}]"


def _check_declaration(question: Property, declaration: Declaration, network: Network) -> None:
    for role, declared, actual in (
        ("input", declaration.inputs, network.inputs),
        ("output", declaration.outputs, network.outputs),
    ):
        if question.version == "1.0":
            wanted, found = declared[0].size, sum(port.size for port in actual)
            if wanted != found:
                raise InputError(
                    f"{question.path} declares {wanted} {role}s, but {network.path} has {found}"
                )
        elif len(declared) != len(actual) or not all(map(_same_elements, declared, actual)):
            raise InputError(
                f"{question.path} declares the {role}s {describe_ports(declared)},"
                f" but {network.path} has {describe_ports(actual)}"
            )
        for stated, port in zip(declared, actual, strict=False):
            if stated.is_whole and not port.is_whole:
                raise InputError(
                    f"{question.path} declares {stated.name} as {stated.element_type},"
                    f" but {port.name!r} of {network.path} is {port.element_type}"
                )


def _same_elements(declared: Port, actual: Port) -> bool:
    """Axes of size 1 and flattening keep each element's place; another order of axes does not."""
    first, second = squeeze(declared.shape), squeeze(actual.shape)
    return declared.size == actual.size and (first == second or 1 in (len(first), len(second)))


def check_labelled(name: str, question: Labelled, network: Network) -> None:
    sample = question.sample
    check_classifier(network, question.requirement)
    check_fit(name, sample.values.shape, sample.channels_last, network)
    question.requirement.check_sample(name, sample, network)
    if not np.isfinite(sample.values).all():
        raise InputError(f"{name} has a value that is not finite")
    question.check(name)
