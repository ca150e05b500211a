from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import TensorProto

from certbench.formats.onnx_file import read_network
from certbench.sdk import Runtime, UnsupportedError
from certbench_verifiers.operations.lowering import check_lowering, final_softmax, lower
from certbench_verifiers.operations.operators import OPERATORS as RULES
from certbench_verifiers.operations.rewriting import with_relus
from certbench_verifiers.programs.layers import count_neurons
from tests.locations import REFERENCE_DATA, needs_reference_data
from tests.verifiers.models import DEVICES, OPERATORS, Model, operator_model


def assert_agrees_with_onnxruntime(network, device="cpu", dtype=torch.float64):
    points = np.random.default_rng(1).normal(size=(4, network.input_size)).astype(np.float32)
    runtime = Runtime(network)
    expected = np.array([runtime(point.astype(float)) for point in points])
    ours = lower(network).to(dtype, device)(torch.tensor(points, dtype=dtype, device=device))
    if final_softmax(network):
        ours = ours.softmax(1)
    np.testing.assert_allclose(ours.cpu(), expected, atol=2e-5 * np.abs(expected).max() + 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_agrees_with_onnxruntime(name, device):
    for dtype in (torch.float32, torch.float64):
        assert_agrees_with_onnxruntime(operator_model(name).network(), device, dtype)


@needs_reference_data
def test_every_accepted_reference_network_agrees_with_onnxruntime():
    refused, accepted = set(), 0
    for path in sorted(REFERENCE_DATA.rglob("*.onnx*")):
        network = read_network(path)
        try:
            lower(network)
        except UnsupportedError:
            refused.add(path.relative_to(REFERENCE_DATA).parts[1])
            continue
        check_lowering(network)
        assert_agrees_with_onnxruntime(network)
        accepted += 1
    assert accepted > 100
    assert not refused


def test_an_unknown_operator_is_named_with_its_node():
    model = Model((1, 2))
    model.Erf(model.Relu("x"))
    with pytest.raises(UnsupportedError, match="Erf at node 'n1'"):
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
        check_lowering(operator_model("tanh").network())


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
    assert lower(network)(torch.tensor(point)).item() == pytest.approx(Runtime(network)(point)[0])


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
        (lambda m: m.Pow("x", 0.5), "exponent"),
        (lambda m: m.Pow("x", [2.0, 3.0]), "exponent"),
        (lambda m: m.Sqrt("x"), "not a constant"),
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
    assert lower(network)(torch.tensor(point)).item() == Runtime(network)(point)[0]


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


@pytest.mark.parametrize("name", ["clip", "hard-sigmoid", "max-with-numbers", "max-pool"])
def test_a_graph_of_relus_computes_the_same(name):
    network = operator_model(name).network()
    graph = with_relus(lower(network))
    if name != "max-with-numbers":  # whose limit of −∞ is no ReLU's
        assert count_neurons(graph) > 0
    for point in np.random.default_rng(0).normal(size=(8, network.input_size)):
        np.testing.assert_allclose(graph(torch.tensor(point)), Runtime(network)(point), atol=1e-5)
