from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto
from scipy.special import softmax

from certbench.formats.onnx_file import read_network
from certbench.network.operators import OPERATORS as RULES
from certbench.sdk import (
    Builder,
    Runtime,
    UnsupportedError,
    append_network,
    final_softmax,
    graph_of,
    primitives,
)
from tests.locations import REFERENCE_DATA, needs_reference_data
from tests.verifiers.models import OPERATORS, Model, operator_model


def sparse_model(rows, transposed):
    model = Model((rows, 600))
    weight = model.normal(600, 500) * (model.normal(600, 500) > 2)
    product = model.Gemm("x", weight.T if transposed else weight, transB=int(transposed))
    model.Add(model.Mul(product, model.normal(500)), model.normal(500))
    return model


def lower(network):
    """Unchecked, so that a refusal is the lowering's own."""
    builder = Builder(network.input_size)
    return builder.finish(append_network(builder, network, builder.input, order_only=True))


def assert_agrees_with_onnxruntime(network, dtype=np.float64):
    points = np.random.default_rng(1).normal(size=(4, network.input_size)).astype(np.float32)
    runtime = Runtime(network)
    expected = np.array([runtime(point.astype(float)) for point in points])
    ours = lower(network)(points.astype(dtype))
    assert ours.dtype == dtype
    if final_softmax(network):
        ours = softmax(ours, 1)
    np.testing.assert_allclose(ours, expected, atol=2e-5 * np.abs(expected).max() + 1e-6)


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_agrees_with_onnxruntime(name):
    for dtype in (np.float32, np.float64):
        assert_agrees_with_onnxruntime(operator_model(name).network(), dtype)


@needs_reference_data
def test_every_accepted_reference_network_agrees_with_onnxruntime():
    paths = sorted(REFERENCE_DATA.rglob("*.onnx*"))
    assert len(paths) > 100
    for network in map(read_network, paths):
        graph_of(network, order_only=True)
        assert_agrees_with_onnxruntime(network)


def test_an_unknown_operator_is_named_with_its_node():
    model = Model((1, 2))
    model.Det(model.Relu(model.Tile("x", [2, 1])))
    with pytest.raises(UnsupportedError, match="Det at node 'n2'"):
        lower(model.network())


def test_an_unknown_attribute_is_not_ignored():
    model = Model((1, 2))
    model.Relu("x")
    network = model.network()
    network.model.graph.node[0].attribute.add(name="ceiling", f=6.0, type=1)
    with pytest.raises(UnsupportedError, match="attribute 'ceiling'"):
        lower(network)


def test_dropout_in_training_mode_is_refused():
    model = Model((1, 2))
    model.Dropout("x", 0.5, np.array(True))
    with pytest.raises(UnsupportedError, match="training mode"):
        lower(model.network())


def test_a_wrong_rule_is_caught_by_the_comparison(monkeypatch):
    monkeypatch.setitem(RULES, "Tanh", RULES["Sigmoid"])
    with pytest.raises(UnsupportedError, match="differs from onnxruntime"):
        graph_of(operator_model("tanh").network())


def test_scalings_fold_into_the_layer_before():
    assert len(lower(operator_model("conv-batch-norm").network()).nodes) == 2


@pytest.mark.parametrize("attributes", [{"strides": [1, 6]}, {"dilations": [1, 2]}])
def test_automatic_padding_that_runtimes_disagree_on_is_refused(attributes):
    model = Model((1, 1, 4, 12))
    model.AveragePool("x", kernel_shape=[1, 2], auto_pad="SAME_UPPER", **attributes)
    with pytest.raises(UnsupportedError, match="auto_pad is ambiguous"):
        lower(model.network())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_missing_clip_limit_is_the_types_largest_number(dtype):
    model = Model((1,), dtype=dtype)
    model.Clip(model.Mul("x", 1e30), 0.0)
    network, point = model.network(), np.array([1e30])
    assert lower(network)(point).item() == pytest.approx(Runtime(network)(point)[0])


def test_arithmetic_that_truncates_is_not_taken_for_real():
    model = Model((1,))
    model.Add("x", model.Cast(model.ReduceMean(np.array([10000, 10001])), to=1))
    with pytest.raises(UnsupportedError, match="integers"):
        lower(model.network())


def test_a_softmax_over_rows_is_not_left_out_on_the_files_word():
    model = Model((1, 4))
    model.LogSoftmax(model.Reshape("x", [2, 2]))
    network = model.network()
    declared = replace(network.outputs[0], shape=(1, 4))
    with pytest.raises(UnsupportedError, match="shape"):
        lower(replace(network, outputs=(declared,)))


@pytest.mark.parametrize(
    ("shape", "attributes", "opset", "is_whole"),
    [
        ((1, 3), {}, 19, True),
        ((1, 3, 1, 1), {"axis": 1}, 19, True),
        ((1, 3, 1, 1), {}, 19, False),
        ((1, 2, 3), {"axis": 1}, 19, False),
        ((1, 2, 3), {}, 11, True),
        ((2, 3), {}, 11, False),
    ],
)
def test_only_a_softmax_over_all_outputs_is_final(shape, attributes, opset, is_whole):
    model = Model(shape, opset=opset)
    model.Identity(model.Softmax("x", **attributes))
    network = model.network()
    total = Runtime(network)(np.zeros(network.input_size)).sum()
    assert (final_softmax(network) is not None) == (total == pytest.approx(1)) == is_whole
    if is_whole:
        assert_agrees_with_onnxruntime(network)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda m: m.Pow("x", np.inf), "exponent"),
        (lambda m: m.Where(m.Less("x", 0.0), -np.inf, "x"), "not finite"),
        (lambda m: m.Max("x", [0.0, -np.inf]), "infinite"),
    ],
)
def test_what_has_no_exact_form_is_refused(build, cause):
    model = Model((1, 2))
    build(model)
    with pytest.raises(UnsupportedError, match=cause):
        lower(model.network())


@pytest.mark.parametrize("pair", [np.uint32([0, 5000]), np.int32([-(2**31), -5000])])
def test_the_least_of_integers_that_have_no_opposite(pair):
    model = Model((1,))
    model.Max("x", model.Sub(model.Cast(model.Min(pair[:1], pair[1:]), to=1), 1e4))
    network, point = model.network(), np.array([-1e5])
    assert lower(network)(point).item() == Runtime(network)(point)[0]


def test_a_cast_that_may_saturate_is_refused():
    """ONNX gives the type's largest number, 57344, where NumPy gives infinity."""
    model = Model((1,))
    model.Min("x", model.Cast(model.Cast(1e6, to=TensorProto.FLOAT8E5M2), to=TensorProto.FLOAT))
    assert Runtime(model.network())(np.array([1e5])) == 57344
    with pytest.raises(UnsupportedError, match="float8"):
        lower(model.network())


def test_rounded_slopes_and_roots_are_paid_for():
    """In float64, 1 − 2⁻⁶⁰ and √2 are both rounded, so each is counted."""
    model = Model((1, 2))
    model.PRelu("x", [2.0**-60, 0.5])
    bend = next(n.operation for n in lower(model.network()).nodes if n.sources == (1,))
    assert bend.factor.tolist() == [1.0, 0.5]
    assert bend.roundings >= 1
    model = Model((1, 2))
    model.Mul("x", model.Sqrt([2.0, 3.0]))
    assert lower(model.network()).nodes[1].operation.roundings >= 1


def test_a_final_softmax_is_left_out_only_on_request():
    model = Model((1, 3))
    model.Softmax("x")
    assert graph_of(model.network())(np.arange(3.0)) == pytest.approx(softmax(np.arange(3.0)))
    assert graph_of(model.network(), order_only=True)(np.arange(3.0)).tolist() == [0, 1, 2]


def test_a_product_is_one_node_with_two_sources():
    model = Model((2, 3))
    model.Mul(model.Relu("x"), model.Tanh("x"))
    *_, product = graph_of(model.network()).nodes
    assert (type(product.operation), product.sources) == (primitives.Product, (1, 2))


@pytest.mark.parametrize(
    ("left", "right", "size"),
    [((4, 6), (6, 4), 16), ((2, 3, 4), (4, 6), 36), ((2, 1, 3, 4), (3, 4, 2), 36)],
)
def test_a_matrix_product_is_one_node_of_its_results(left, right, size):
    model = Model((24,))
    model.MatMul(model.Reshape("x", left), model.Reshape(model.Tanh("x"), right))
    *_, product = lower(model.network()).nodes
    assert (type(product.operation), product.size) == (primitives.MatrixProduct, size)
    assert_agrees_with_onnxruntime(model.network())


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_matrix_of_mostly_zeros_is_sparse(rows, transposed):
    network = sparse_model(rows, transposed).network()
    graph = lower(network)
    assert isinstance(graph.nodes[1].operation, primitives.Sparse)
    assert len(graph.nodes) == 1 + rows  # a scaling folds into a single block
    for dtype in (np.float32, np.float64):
        assert_agrees_with_onnxruntime(network, dtype)
