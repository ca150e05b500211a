from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

from certbench.network.wiring import result_types
from certbench.sdk import Builder, NoBoundsError, Port, append_network, final_softmax, graph_of
from tests.verifiers.models import Model

POINT = np.array([-1.0, 0.5, 2.0])


def test_nodes_may_come_in_any_order():
    model = Model((1, 3))
    model.Identity(model.Softmax(model.Neg(model.Relu("x"))))
    network = model.network()
    network.model.graph.node.reverse()
    assert final_softmax(network).op_type == "Softmax"
    assert graph_of(network, order_only=True)(POINT).tolist() == [0, -0.5, -2]


def test_only_what_the_wanted_outputs_need_is_lowered():
    model = Model((1, 3))
    model.Relu("x")
    network = model.network()
    network.model.graph.node.append(helper.make_node("Invented", ["x"], ["other"]))
    network = replace(network, outputs=(Port("other", (2,), "float32"), *network.outputs))

    def lower(wanted):
        builder = Builder(3)
        outputs = append_network(builder, network, builder.input, order_only=False, wanted=wanted)
        return builder.finish(outputs)

    assert lower(np.arange(5) == 3)(POINT).tolist() == [0, 0, 0, 0.5, 2]
    with pytest.raises(NoBoundsError, match="Invented at node"):
        lower(np.arange(5) == 1)


@pytest.mark.parametrize(("condition", "expected"), [(True, [0, 0.5, 2]), (False, [1, -0.5, -2])])
def test_a_constant_condition_chooses_a_branch(condition, expected):
    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, (1, 3))
        node = helper.make_node(operator, ["outer"], [operator])
        return helper.make_graph([node], operator, [], [result])

    model = Model((1, 3))
    model.nodes.append(helper.make_node("Identity", ["x"], ["outer"]))
    model.If(condition, then_branch=branch("Relu"), else_branch=branch("Neg"))
    assert graph_of(model.network())(POINT).tolist() == expected


def test_a_function_of_the_model_is_lowered():
    model = Model((1, 3))
    model.Identity("x")
    network = model.network()
    network.model.graph.node[0].CopyFrom(helper.make_node("Magnitude", ["x"], ["n0"], domain="own"))
    body = [helper.make_node("Abs", ["a"], ["b"])]
    opsets = network.model.opset_import
    network.model.functions.append(
        helper.make_function("own", "Magnitude", ["a"], ["b"], body, opsets)
    )
    opsets.append(helper.make_opsetid("own", 1))
    assert graph_of(network)(POINT).tolist() == [1, 0.5, 2]


@pytest.mark.parametrize(
    ("operator", "inputs", "expected"),
    [
        ("GreaterOrEqual", "ff", [TensorProto.BOOL]),
        ("ArgMax", "f", [TensorProto.INT64]),
        ("TopK", "fi", [TensorProto.DOUBLE, TensorProto.INT64]),
        ("OneHot", "iif", [TensorProto.DOUBLE]),
        ("CastLike", "fi", [TensorProto.INT64]),
    ],
)
def test_element_types(operator, inputs, expected):
    node = helper.make_node(operator, list(inputs), list("ab"[: len(expected)]))
    types = result_types(node, 19, {"f": TensorProto.DOUBLE, "i": TensorProto.INT64})
    assert list(types.values()) == expected
