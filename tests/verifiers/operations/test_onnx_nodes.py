"""ONNX's own node tests, on the harness's graph and the verifiers', for each operator listed."""

import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from certbench import sdk
from certbench.network.operators import GROUPS, OPERATORS
from certbench.sdk import Network, Port, UnsupportedError
from certbench_verifiers.operations import translation

SPELT_OUT = "functions spelt out"  # cases of several nodes, all of whose operators are listed

# The only reasons to refuse a case: a pattern for "name: message", by reason.
EXCUSES = {
    "training": r"training mode",
    "a tensor without values": r"has no values",
    "onnxruntime departs from the standard": r"auto_pad is ambiguous",
    "a remainder that is not a number": r"mod_float_edge_cases.*divides by zero",
    "a softmax that is not a number": r"_expanded.*all scores of a row",
    "onnxruntime cannot run it": r"it has the reduction mean",
    "the size of a window is its input": r"window.*a shape depends on the input",
}
# The values given for this case count the cells beyond the padding. ONNX's other cases do not, and
# nor does onnxruntime, whose values are taken instead.
MISTAKEN = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# These round −2.5·255/5, an exact tie, so that float32's error picks the level. Bounds allow both.
TIED = ("test_dynamicquantizelinear", "test_dynamicquantizelinear_expanded")


@pytest.fixture(scope="module")
def cases():
    """By operator. Those on strings, sequences, optionals and floats of under 32 bits are left out,
    as no network that has such an input or output is read."""
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    np.random.set_state(state)
    found = defaultdict(list)
    for case in collected:
        kinds = [node.op_type for node in case.model.graph.node]
        arrays = [as_array(value) for part in case.data_sets[0] for value in part]
        if set(kinds) <= OPERATORS.keys() and all(map(is_plain, arrays)):
            found[kinds[0] if len(kinds) == 1 else SPELT_OUT].append(case)
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_plain(array):
    is_tensor = isinstance(array, np.ndarray | np.generic)
    return is_tensor and re.fullmatch(r"bool|u?int(8|16|32|64)|float(32|64)", array.dtype.name)


def as_network(case, variables):
    """With the inputs at these positions as its own, and the others as weights. And its input."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    given, expected = ([as_array(value) for value in part] for part in case.data_sets[0])
    del model.graph.input[:]
    inputs, point = [], []
    for position, (info, array) in enumerate(zip(case.model.graph.input, given, strict=True)):
        if position in variables:
            model.graph.input.append(info)
            inputs.append(Port(info.name, array.shape, array.dtype.name))
            point.extend(array.ravel().tolist())
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), info.name))
    if not inputs:
        model.graph.input.append(onnx.helper.make_tensor_value_info("unread", 1, [1]))
        inputs, point = [Port("unread", (1,), "float32")], [0]
    pairs = zip(model.graph.output, expected, strict=True)
    outputs = tuple(Port(info.name, array.shape, array.dtype.name) for info, array in pairs)
    return Network(Path(case.name), model, tuple(inputs), outputs), np.array(point, np.float64)


@np.errstate(all="ignore")
def check(case, variables):
    """Why the case is refused, if it is. Otherwise both graphs must give ONNX's values."""
    network, point = as_network(case, variables)
    size = network.input_size
    ours, theirs = sdk.Builder(size), translation.Builder(size)
    try:
        graph = ours.finish(sdk.append_network(ours, network, ours.input, order_only=False))
    except UnsupportedError as error:
        return f"{case.name}: {error}"
    twin = theirs.translated(sdk.append_network(theirs, network, theirs.input, order_only=False))
    parts = [np.ravel(as_array(value)).astype(np.float64) for value in case.data_sets[0][1]]
    if case.name == MISTAKEN:
        parts = [sdk.Runtime(as_network(case, {0})[0])(case.data_sets[0][0][0].ravel())]
    tolerance = 1 if case.name in TIED else max(case.atol, 1e-5)
    for values in (graph(point), twin(torch.from_numpy(point)).numpy()):
        np.testing.assert_allclose(
            values, np.concatenate(parts), case.rtol, tolerance, err_msg=case.name
        )
    return None


@pytest.mark.parametrize("operator", [*sorted(OPERATORS), SPELT_OUT])
def test_each_case_gives_its_values_or_has_an_excuse(operator, cases):
    refusals = []
    for case in cases[operator]:
        given = [as_array(value) for value in case.data_sets[0][0]]
        floats = {index for index, array in enumerate(given) if array.dtype.kind == "f"}
        # Whichever inputs are variables, no value may be wrong. With the first alone, which is the
        # data, the case must be taken.
        data = frozenset() if operator in ("ConstantOfShape", "Range") else frozenset({0})
        choices = {data}
        if operator != SPELT_OUT:
            choices |= {frozenset(), frozenset(floats), frozenset(range(len(given)))}
        reasons = {
            variables: check(case, variables)
            for variables in choices
            if all(given[index].size for index in variables if index < len(given))
        }
        refusals.append(reasons.get(data))
    excuses = re.compile("|".join(EXCUSES.values()))
    assert not [reason for reason in refusals if reason and not excuses.search(reason)]


def test_only_operators_that_onnx_does_not_test_have_no_case(cases):
    untested = {operator for operator in OPERATORS if not cases[operator]}
    assert all(onnx.defs.has(operator, "ai.onnx.ml") for operator in untested), untested


def test_no_operator_has_two_rules():
    assert sum(map(len, GROUPS.values())) == len(OPERATORS)
