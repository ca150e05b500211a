"""Cuts a saved network to what a question is about.

The result is an ordinary network, so verifiers, tools and the replay all see the same one.
"""

import copy
import math
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np
import onnx
from onnx import helper, numpy_helper

from certbench.errors import InputError, UnsupportedError
from certbench.formats.layout import Shape, same_elements
from certbench.formats.onnx_graph import keep_outputs
from certbench.formats.two_classes import lone_score
from certbench.network.runtime import Runtime
from certbench.problem.formula import Declaration
from certbench.problem.network import Network, Port, describe_ports
from certbench.problem.requirement import ClassStays, Requirement

MAX_FIXED_INPUTS = 2**24  # of dynamic shape; the network is run on them to measure its outputs
_MOST_TENSORS = 16  # every choice among them is tried


@dataclass(frozen=True)
class View:
    input_shapes: tuple[Shape, ...] = ()  # if they fix dynamic dimensions
    outputs: tuple[str, ...] = ()  # the tensors that take the place of the outputs, if any do
    is_logit: bool = False  # whether that is a lone logit z, to be given as the scores [0, z]
    softmax: bool = False  # whether a Softmax then follows


AS_SAVED = View()
_applied: WeakKeyDictionary[Network, dict[View, Network]] = WeakKeyDictionary()


def labelled_view(network: Network, requirement: Requirement) -> View:
    """A classifier's scores without the label beside them, and two of them if it has one."""
    scores = [port for port in network.outputs if not (port.is_whole and port.size == 1)]
    if not isinstance(requirement, ClassStays) or len(scores) != 1:
        return AS_SAVED
    if found := lone_score(network.model.graph, scores[0]):
        return View(outputs=(found.logit,), is_logit=True, softmax=found.is_probability)
    return View(outputs=(scores[0].name,)) if len(network.outputs) > 1 else AS_SAVED


def declared_view(network: Network, declaration: Declaration) -> View:
    """What fits the declaration. If nothing does, the caller's check of the result says so."""
    shapes = _fixed_shapes(network, declaration) if declaration.name else ()
    ports = apply_view(network, View(shapes)).outputs
    chosen = _declared_outputs(network, declaration, ports)
    computed = [name for node in network.model.graph.node for name in node.output if name]
    for name in sorted(set(declaration.hidden).difference(computed))[:1]:
        near = "".join(f"; did you mean {x!r}?" for x in get_close_matches(name, computed, n=1))
        raise InputError(
            f"no node of {network.path} has the output {name!r} that declare-hidden names{near}"
        )
    if chosen == ports and not declaration.hidden:
        return View(shapes)
    return View(shapes, (*declaration.hidden, *(port.name for port in chosen)))


def apply_view(network: Network, view: View) -> Network:
    if view == AS_SAVED:
        return network
    known = _applied.setdefault(network, {})
    if view not in known:
        known[view] = _rebuilt(network, view)
    return known[view]


def _fixed_shapes(network: Network, declaration: Declaration) -> tuple[Shape, ...]:
    if len(declaration.inputs) != len(network.inputs):
        return ()
    types = {value.name: value.type.tensor_type for value in network.model.graph.input}
    shapes = []
    for declared, port in zip(declaration.inputs, network.inputs, strict=True):
        axes = [axis.dim_value for axis in types[port.name].shape.dim]
        fits = len(axes) == len(declared.shape) and all(
            size <= 0 or size == wanted for size, wanted in zip(axes, declared.shape, strict=True)
        )
        shapes.append(
            declared.shape if fits or not types[port.name].HasField("shape") else port.shape
        )
    if shapes == [port.shape for port in network.inputs]:
        return ()
    if sum(map(math.prod, shapes)) > MAX_FIXED_INPUTS:
        raise InputError(
            f"{network.path}: as declared, its dynamic inputs pass the limit of"
            f" {MAX_FIXED_INPUTS:,} values"
        )
    return tuple(shapes)


def _declared_outputs(
    network: Network, declaration: Declaration, ports: tuple[Port, ...]
) -> tuple[Port, ...]:
    """A property may leave out whole tensors, if just one choice of the rest fits it."""
    declared = declaration.outputs[len(declaration.hidden) :]
    if len(ports) > _MOST_TENSORS:
        return ports
    if declaration.name:
        choices = combinations(ports, len(declared))
        fits = partial(_may_stand_for, names={port.name for port in ports})
        fitting = [own for own in choices if all(map(fits, declared, own))]
    else:
        every = (own for count in range(len(ports)) for own in combinations(ports, count + 1))
        fitting = [own for own in every if sum(port.size for port in own) == declared[0].size]
    if len(fitting) > 1:
        raise InputError(
            f"the property declares only some outputs of {network.path}, which could be"
            f" {describe_ports(fitting[0])} or {describe_ports(fitting[1])}; declare them all"
        )
    return fitting[0] if fitting else ports


def _may_stand_for(declared: Port, actual: Port, names: set[str]) -> bool:
    if declared.name in names and declared.name != actual.name:
        return False
    is_alike = declared.element_type == "real" or declared.is_whole == actual.is_whole
    return is_alike and same_elements(declared, actual)


def _rebuilt(network: Network, view: View) -> Network:
    model, inputs = copy.deepcopy(network.model), network.inputs
    graph = model.graph
    if view.input_shapes:
        shapes = zip(inputs, view.input_shapes, strict=True)
        inputs = tuple(replace(port, shape=shape) for port, shape in shapes)
        fixed = {port.name: _value_info(port) for port in inputs}
        for value in graph.input:
            value.CopyFrom(fixed.get(value.name, value))
        graph.ClearField("value_info")
    names = list(view.outputs or (port.name for port in network.outputs))
    for at, name in enumerate(names):
        if name in names[at + 1 :]:  # a hidden tensor that is listed again
            names[at] = _append(graph, "Identity", name)
    changed = replace(network, model=model, inputs=inputs)
    ports = {} if view.input_shapes else {port.name: port for port in network.outputs}
    if ports.keys() >= set(names):
        outputs = [ports[name] for name in names]
    else:
        keep_outputs(graph, [onnx.ValueInfoProto(name=name) for name in names])
        outputs = _measured(changed, names)
    if view.is_logit:
        outputs = [_two_scores(model, outputs[0], view.softmax)]
    keep_outputs(graph, list(map(_value_info, outputs)))
    return replace(changed, outputs=tuple(outputs))


def _measured(network: Network, names: list[str]) -> list[Port]:
    """By onnxruntime, since shape inference gives up after a computed Reshape."""
    ports = []
    tensors = Runtime(network).tensors(names, np.zeros(network.input_size))
    for name, tensor in zip(names, tensors, strict=True):
        if not isinstance(tensor, np.ndarray) or tensor.dtype.kind not in "biuf":
            raise UnsupportedError(f"{network.path}: {name!r} is not a tensor of numbers")
        ports.append(Port(name, tensor.shape, tensor.dtype.name))
    return ports


def _two_scores(model: onnx.ModelProto, logit: Port, softmax: bool) -> Port:
    """A product gives [0, z] exactly, and every tool reads one."""
    graph, name = model.graph, logit.name
    if len(logit.shape) != 2:
        name = _append(graph, "Flatten", name, axis=min(len(logit.shape), 1))
    name = _append(graph, "MatMul", name)
    weights = numpy_helper.from_array(np.array([[0, 1]], logit.element_type), f"{name}_weights")
    graph.node[-1].input.append(weights.name)
    graph.initializer.append(weights)
    model.ir_version = max(model.ir_version, 4)  # from which weights need not be inputs
    return Port(_append(graph, "Softmax", name) if softmax else name, (1, 2), logit.element_type)


def _append(graph: onnx.GraphProto, operator: str, source: str, axis: int | None = None) -> str:
    name = f"certbench_{operator}_{len(graph.node)}"
    graph.node.append(helper.make_node(operator, [source], [name], axis=axis))
    return name


def _value_info(port: Port) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(port.element_type))
    return helper.make_tensor_value_info(port.name, kind, port.shape)
