"""What onnxruntime's quantiser writes, against onnxruntime with and without its own rewriting."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from certbench.formats.onnx_file import read_network
from certbench.sdk import Runtime, UnsupportedError, graph_of
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lowering import lower
from tests.verifiers.models import Model

IMAGES = np.random.default_rng(0).random((24, 1, 2, 6, 6), np.float32)


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": image} for image in IMAGES)

    def get_next(self):
        return next(self.feeds, None)


def classifier():
    m = Model(IMAGES.shape[1:])
    image = m.Relu(m.Conv("x", m.normal(4, 2, 2, 2) / 2, m.normal(4) / 4))
    image = m.MaxPool(image, kernel_shape=[2, 2])
    gate = m.Sigmoid(m.GlobalAveragePool(m.LeakyRelu(m.Add(image, -1.0), alpha=0.2)))
    flat = m.Flatten(m.AveragePool(m.Mul(image, gate), kernel_shape=[2, 2], strides=[2, 2]))
    hidden = m.Gemm(flat, m.normal(8, 16) / 4, m.normal(8), transB=1)
    m.MatMul(m.Relu(hidden), m.normal(8, 3))
    return m.proto()


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator, "dynamic"], ids=str)
def test_bounds_hold_the_deployed_network(form, per_channel, tmp_path):
    source, path = tmp_path / "float.onnx", tmp_path / "bytes.onnx"
    onnx.save(classifier(), source)
    # Seven bits, as some processors saturate in products of signed with unsigned bytes.
    options = {"per_channel": per_channel, "weight_type": QuantType.QUInt8, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        options |= {"quant_format": form, "activation_type": QuantType.QUInt8}
        quantization.quantize_static(source, path, Images(), **options)
    network, points = read_network(path), IMAGES.reshape(len(IMAGES), -1).astype(float)
    plain, rewritten = Runtime(network), onnxruntime.InferenceSession(path)
    expected = np.array([plain(point) for point in points])
    assert np.median(abs(graph_of(network)(points) - expected)) < 1e-5
    box = Box(Interval(*torch.tensor(np.array([points, points]))))
    bounds = Propagation(lower(network), box, Slopes.ADAPTIVE).intervals[-1]
    low, high = bounds.lower.numpy(), bounds.upper.numpy()
    assert np.median(high - low) < 0.05 * np.ptp(expected)
    for values in expected, np.concatenate([rewritten.run(None, {"x": x})[0] for x in IMAGES]):
        assert ((low - 1e-5 <= values) & (values <= high + 1e-5)).all()


@pytest.mark.parametrize("operator", ["Conv", "Gemm", "MatMul", "dynamic"])
def test_signed_weights_are_refused_if_two_products_can_overflow_16_bits(operator, tmp_path):
    source, path = tmp_path / "float.onnx", tmp_path / "bytes.onnx"
    onnx.save(classifier(), source)

    def quantised(**options):
        options |= {"weight_type": QuantType.QInt8}
        if operator == "dynamic":
            quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"], **options)
        else:
            options |= {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}
            options |= {"op_types_to_quantize": [operator]}
            quantization.quantize_static(source, path, Images(), **options)
        return read_network(path)

    with pytest.raises(UnsupportedError, match="saturate; quantise with reduce_range"):
        graph_of(quantised())
    graph_of(quantised(reduce_range=True))


def test_a_sum_that_wraps_around_at_the_end_of_the_range_is_refused():
    m, zero = Model((1, 1, 1, 1)), np.uint8(0)
    operands = m.QuantizeLinear("x", 1.0, zero), 1.0, zero, np.ones((1, 1, 1, 1), np.uint8), 1.0
    levels = m.QLinearConv(*operands, zero, 2.0**24, zero, np.int32([2**31 - 255]))
    m.DequantizeLinear(levels, 1.0, zero)
    runtime = Runtime(m.network())
    assert [runtime(np.array([x]))[0] for x in (254.0, 255.0)] == [128, 0]
    with pytest.raises(UnsupportedError, match="overflow 32 bits"):
        graph_of(m.network(), points=np.zeros((1, 1)))
