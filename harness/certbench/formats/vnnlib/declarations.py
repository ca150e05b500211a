"""The declarations of both versions, and the numbers that they give to variables."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from certbench.errors import InputError, UnsupportedError
from certbench.formats.vnnlib.scanner import Scanner, quote
from certbench.problem.formula import Declaration
from certbench.problem.network import Port

MAX_TENSOR_SIZE = 10**9

NAME = r"[A-Za-z_][A-Za-z0-9_.-]*+"
_INDEXED = re.compile(
    rf"({NAME})\s*+(?:\[\s*+((?:[0-9]{{1,18}}+\s*+,\s*+){{0,64}}[0-9]{{1,18}}+)?\s*+\])?"
)
_SCALAR = r"\s++[XY]_(?:0|[1-9][0-9]{0,8}+)"
_SCALARS = re.compile(
    rf"(?:\(\s*+declare-(?:const{_SCALAR}\s|fun{_SCALAR}\s*+\(\s*+\))\s*+Real\s*+\)\s*+){{1,4096}}"
)
_SCALAR_NAME = re.compile(r"[XY]_[0-9]+")
_VERSION = re.compile(r"\s*+\(\s*+vnnlib-version\b")
_SETTING = re.compile(r"\s*+\(\s*+set-(?:logic|info|option)\s")
_NETWORK = re.compile(r"\s*+\(\s*+declare-network\b")
_INITIALIZED = re.compile(r"\s*+initialized\b")
_ROLES = ("input", "hidden", "output")
NUMBER_TYPE = re.compile(r"real|b?float16|float32|float64|u?int(?:8|16|32|64)|bool")


class VariableError(Exception):
    """Its arguments are a token that names no variable, and the cause."""


class Variables(dict[str, int]):
    """Each variable's number, by its spelling. Elements of tensors are added on first use.

    Up to `ahead` of them are added at once, which takes a fraction of the time.
    """

    def __init__(
        self, inputs: Iterable[Port] = (), outputs: Iterable[Port] = (), ahead: int = 0
    ) -> None:
        super().__init__()
        self._tensors: dict[str, tuple[int, tuple[int, ...]]] = {}
        start = 0
        for port in (*inputs, *outputs):
            self._tensors[port.name] = start, port.shape
            if port.shape and start + port.size <= ahead:
                indices = map(",".join, product(*(map(str, range(size)) for size in port.shape)))
                self.update({f"{port.name}[{at}]": i for i, at in enumerate(indices, start)})
            start += port.size

    def declares(self, name: str) -> bool:
        return name in self or name in self._tensors

    def __missing__(self, token: str) -> int:
        name, indices = _split_indices(token)
        if name not in self._tensors:
            raise VariableError(token, f"{quote(token)} is not a number or a declared variable")
        start, shape = self._tensors[name]
        if len(indices) != len(shape) or any(map(int.__ge__, indices, shape)):
            raise VariableError(token, f"{quote(token)} is no element of {name} {list(shape)}")
        offset = 0
        for index, size in zip(indices, shape, strict=True):
            offset = offset * size + index
        self[token] = start + offset
        return start + offset


@dataclass(frozen=True)
class Header:
    version: str
    declarations: tuple[Declaration, ...]
    variables: Variables
    # Where each run of 1.0 declarations ends, by the position just after its first '('.
    scalar_runs: dict[int, int]

    @property
    def input_size(self) -> int:
        return sum(port.size for network in self.declarations for port in network.inputs)


def read_header(scanner: Scanner) -> Header:
    _skip_settings(scanner)
    if not scanner.match(_VERSION):
        return _read_scalars(scanner)
    version = scanner.token()
    if not re.fullmatch(r"<2\.[01](\.[0-9]+)?>", version):
        if re.fullmatch(r"<[0-9.]+>", version):
            raise UnsupportedError(f"{scanner.place()}: version {quote(version)} is not supported")
        raise scanner.error(f"expected the version <2.0>, found {quote(version)}")
    scanner.expect(")")
    networks: dict[str, Declaration] = {}
    tensor_names: set[str] = set()
    _skip_settings(scanner)
    while scanner.match(_NETWORK):
        scanner.command_start = scanner.position
        network = _read_network(scanner, networks, tensor_names)
        networks[network.name] = network
    if not networks:
        raise scanner.error("declare-network must follow the version")
    variables = Variables(
        (port for network in networks.values() for port in network.inputs),
        (port for network in networks.values() for port in network.outputs),
        # No more than the file could mention, so that memory stays in step with its length.
        ahead=len(scanner.text) // (16 + max(map(len, tensor_names))),
    )
    return Header("2.0", tuple(networks.values()), variables, {})


def _skip_settings(scanner: Scanner) -> None:
    while scanner.match(_SETTING):
        scanner.command_start = scanner.position
        scanner.rest()


def _split_indices(token: str) -> tuple[str, tuple[int, ...]]:
    """The name is "" if the token is not of the form name[1,2]."""
    found = _INDEXED.fullmatch(token)
    if not found:
        return "", ()
    return found[1], tuple(map(int, found[2].split(","))) if found[2] else ()


def _read_network(
    scanner: Scanner, earlier: dict[str, Declaration], tensor_names: set[str]
) -> Declaration:
    name = _new_name(scanner, earlier)
    ports: dict[str, list[Port]] = {f"declare-{role}": [] for role in _ROLES}
    tensors = []
    twin = equal_to = None
    while (token := scanner.token()) == "(":
        keyword = scanner.token()
        if keyword in ports:
            ports[keyword].append(_read_port(scanner, tensor_names))
            if keyword == "declare-hidden":
                tensors.append(scanner.string())
            elif keyword == "declare-input" and scanner.match(_INITIALIZED):
                raise UnsupportedError(f"{scanner.place()}: initialized inputs are not supported")
        elif keyword in ("equal-to", "isomorphic-to") and twin is None:
            if (other := scanner.token()) not in earlier:
                raise scanner.error(f"{keyword} names {quote(other)}, which is not yet declared")
            twin = earlier[other]
            equal_to = other if keyword == "equal-to" else None
        else:
            raise scanner.error(f"unexpected {quote(keyword)} in the declaration of {name}")
        scanner.expect(")")
    if token != ")":
        raise scanner.error(f"unexpected {quote(token)} in the declaration of {name}")
    inputs, hidden, outputs = map(tuple, ports.values())
    if not inputs or not outputs:
        raise scanner.error(f"network {name} needs a declare-input and a declare-output")
    network = Declaration(name, inputs, hidden + outputs, equal_to, tuple(tensors))
    if twin and _shapes(twin) != _shapes(network):
        raise scanner.error(f"the tensors of {name} differ in shape from those of {twin.name}")
    return network


def _shapes(network: Declaration) -> list[list[tuple[int, ...]]]:
    sides = network.inputs, network.outputs[len(network.hidden) :]
    return [[port.shape for port in ports] for ports in sides]


def _new_name(scanner: Scanner, taken: set[str] | dict[str, Declaration]) -> str:
    name = scanner.token()
    if not re.fullmatch(NAME, name):
        raise scanner.error(f"expected a name, found {quote(name)}")
    if name in taken:
        raise scanner.error(f"{name} is declared twice")
    return name


def _read_port(scanner: Scanner, tensor_names: set[str]) -> Port:
    name = _new_name(scanner, tensor_names)
    tensor_names.add(name)
    element_type, shape = _split_indices(token := scanner.token())
    port = Port(name, shape, element_type.lower())
    if re.fullmatch(r"u?int[24]|string|complex[0-9]+|float[48]e\w+", port.element_type):
        raise UnsupportedError(f"{scanner.place()}: type {element_type} is not supported")
    if not NUMBER_TYPE.fullmatch(port.element_type):
        raise scanner.error(f"expected a type and shape like float32 [1,2], found {quote(token)}")
    if len(shape) > 64 or not 0 < port.size <= MAX_TENSOR_SIZE:
        raise scanner.error(f"{name} must have 1 to {MAX_TENSOR_SIZE:,} elements on up to 64 axes")
    return port


def _read_scalars(scanner: Scanner) -> Header:
    """Finds every declaration ahead of the assertions, since they may be interleaved."""
    text = scanner.text
    names: list[str] = []
    runs = {}
    end = 0
    while (keyword := text.find("declare-", end)) >= 0:
        if text.startswith("declare-network", keyword):
            raise scanner.error(
                "a file with declare-network starts (vnnlib-version <2.0>)", keyword
            )
        run = _SCALARS.match(text, max(text.rfind("(", end, keyword), end))
        if not run:
            raise scanner.error(
                "expected (declare-const X_n Real) or (declare-const Y_n Real)", keyword
            )
        names += _SCALAR_NAME.findall(text, *run.span())
        end = runs[run.start() + 1] = run.end()

    variables = Variables()
    ports = []
    for letter, role in (("X", "input"), ("Y", "output")):
        own = [name for name in names if name[0] == letter]
        if not own:
            raise InputError(f"{scanner.path}: it declares no {role}, such as {letter}_0")
        indices = np.array([int(name[2:]) for name in own])
        _check_numbering(scanner, letter, np.sort(indices))
        variables.update(zip(own, (indices + len(variables)).tolist(), strict=True))
        ports.append((Port(letter, (len(own),), "real"),))
    return Header("1.0", (Declaration("", ports[0], ports[1]),), variables, runs)


def _check_numbering(scanner: Scanner, letter: str, ordered: np.ndarray) -> None:
    for wanted in np.flatnonzero(ordered != np.arange(ordered.size))[:1]:
        name = f"{letter}_{ordered[wanted]}"
        *_, last = re.finditer(rf"declare-\w+\s+{name}\b", scanner.text)
        fault = "twice" if ordered[wanted] < wanted else f"but {letter}_{wanted} is not"
        raise scanner.error(f"{name} is declared {fault}", last.start())
