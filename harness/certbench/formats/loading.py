"""Reads an instance's files, and checks that they fit one another."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from certbench.errors import InputError, UnsupportedError
from certbench.formats.layout import check_classifier, check_fit, same_elements
from certbench.formats.onnx_file import read_network
from certbench.formats.views import AS_SAVED, View, apply_view, declared_view, labelled_view
from certbench.formats.vnnlib.reader import read_declarations, read_property
from certbench.problem.formula import Declaration, Property
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, describe_ports
from certbench.problem.requirement import CLASS_STAYS, Requirement
from certbench.problem.suite import Broken, Instance
from certbench.problem.task import Question

Reader = Callable[[Path, str], Network]


class Source(NamedTuple):
    """Where a network of a question comes from."""

    file: str  # the name under which the instance lists it
    view: View


def load_question(
    instance: Instance, read: Reader = read_network
) -> tuple[Mapping[str, Network], Question]:
    """The networks, by declared name and in declaration order, and the question about them."""
    given, read = instance.question, cache(read)
    if isinstance(given, Broken):
        raise InputError(given.reason)
    question = read_property(given, instance.property_digest) if isinstance(given, Path) else given
    declarations = question.declarations if isinstance(question, Property) else ()
    networks = {
        name: apply_view(_read(instance, source.file, read), source.view)
        for name, source in _find_sources(instance, declarations, read).items()
    }
    if isinstance(question, Property):
        for declaration in declarations:
            _check_declaration(question, declaration, networks[declaration.name])
    else:
        check_labelled(instance.name, question, _real(networks[""]))
    return networks, question


class SourceFinder:
    """Says which networks a job will get, so that a verifier prepares just those.

    It reads no assertions, and reads a network once for all questions that are declared alike.
    """

    def __init__(self) -> None:
        self._known: dict[object, dict[str, Source]] = {}

    def of(self, instance: Instance) -> dict[str, Source]:
        question = instance.question
        # The job meets the same fault, and reports it.
        with suppress(InputError, UnsupportedError):
            if isinstance(question, Labelled):
                return self._find(instance, (), type(question.requirement))
            if isinstance(question, Path):
                declarations = read_declarations(question, instance.property_digest)
                return self._find(instance, declarations, None)
        return {file: Source(file, AS_SAVED) for file in instance.networks}

    def _find(
        self, instance: Instance, declarations: tuple[Declaration, ...], kind: type | None
    ) -> dict[str, Source]:
        key = tuple(instance.network_digests.items()), declarations, kind
        if key not in self._known or not instance.network_digests:
            self._known[key] = _find_sources(instance, declarations, cache(read_network))
        return self._known[key]


def _find_sources(
    instance: Instance, declarations: Sequence[Declaration], read: Reader
) -> dict[str, Source]:
    """By declared name. A labelled question has no declarations."""
    question, paths = instance.question, instance.networks
    if not declarations:
        if len(paths) != 1:
            raise InputError(f"{instance.name}: a labelled input needs one network")
        assert isinstance(question, Labelled)
        (file,) = paths
        return {"": Source(file, labelled_view(_read(instance, file, read), question.requirement))}
    needed = [each.name for each in declarations if each.equal_to is None]
    files = {name: name for name in paths}
    if len(paths) == len(needed) == 1 and ("" in paths or needed == [""]):
        files = dict(zip(needed, paths, strict=True))
    if not set(needed) <= files.keys() <= {each.name for each in declarations}:
        raise InputError(
            f"{question} needs networks {_names(needed)}, but was given {_names(list(files))}"
        )
    sources: dict[str, Source] = {}
    for declaration in declarations:
        name, twin = declaration.name, declaration.equal_to
        file = files[name] if twin is None else sources[twin].file
        network, listed = _read(instance, file, read), files.get(name, file)
        if paths[listed] != paths[file] and (
            _read(instance, listed, read).model.graph != network.model.graph
        ):
            raise InputError(
                f"{question} declares {name} equal to {twin},"
                f" but {paths[listed]} differs from {network.path}"
            )
        sources[name] = Source(file, declared_view(network, declaration))
    return sources


def read_classifier(path: Path, requirement: Requirement = CLASS_STAYS) -> Network:
    """The network as labelled questions get it."""
    network = read_network(path)
    network = apply_view(network, labelled_view(network, requirement))
    check_classifier(network, requirement)
    return network


def _read(instance: Instance, file: str, read: Reader) -> Network:
    return read(instance.networks[file], instance.network_digests.get(file, ""))


def _real(network: Network) -> Network:
    for port in network.inputs:
        # Casting a witness to integers could move it out of the region that it was checked in.
        if not port.element_type.startswith("float"):
            raise UnsupportedError(
                f"{network.path}: input {port.name!r} is {port.element_type}, not floating point,"
                " which a labelled input needs; ask about it with a VNN-LIB property"
            )
    return network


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
        elif len(declared) != len(actual) or not all(map(same_elements, declared, actual)):
            raise InputError(
                f"{question.path} declares the {role}s {describe_ports(declared)},"
                f" but {network.path} has {describe_ports(actual)}"
            )
        for stated, port in zip(declared, actual, strict=False):
            # A witness is held to the network's type, which so must not allow more.
            (least, most), (low, high) = stated.limits, port.limits
            is_wider = role == "input" and (low < least or high > most)
            if stated.is_whole and (is_wider or not port.is_whole):
                raise InputError(
                    f"{question.path} declares {stated.name} as {stated.element_type},"
                    f" but {port.name!r} of {network.path} is {port.element_type}"
                )


def check_labelled(name: str, question: Labelled, network: Network) -> None:
    sample = question.sample
    check_classifier(network, question.requirement)
    check_fit(name, sample.values.shape, sample.channels_last, network)
    question.requirement.check_sample(name, sample, network)
    if not np.isfinite(sample.values).all():
        raise InputError(f"{name} has a value that is not finite")
    question.check(name)
