"""Layers with attributes drawn at random, against onnxruntime."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from certbench.sdk import Builder, Network, NoBoundsError, Port, append_network, primitives
from tests.verifiers.models import Model

DRAWS = 50


def run(proto, point):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {"x": point})


def proto_of(model):
    """Every result of the last node is an output."""
    proto = model.proto()
    del proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, model.nodes[-1].output))
    return proto


def lower(proto, point, results):
    pairs = zip(proto.graph.output, results, strict=True)
    outputs = tuple(Port(info.name, array.shape, array.dtype.name) for info, array in pairs)
    network = Network(Path("test.onnx"), proto, (Port("x", point.shape, "float32"),), outputs)
    builder = Builder(point.size)
    return builder.finish(append_network(builder, network, builder.input, order_only=False))


def assert_agrees(proto, point, expected=None):
    expected = run(proto, point) if expected is None else expected
    graph, flat = lower(proto, point, expected), np.concatenate(expected, None)
    ours = graph(point.ravel().astype(float))
    np.testing.assert_allclose(
        ours, flat, atol=2e-5 * (1 + abs(flat).max()), err_msg=proto.graph.node
    )
    return graph


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def __call__(self, least, most, count=None):
        return self.random.integers(least, most + 1, count).tolist()

    def one(self, *choices):
        return choices[self(0, len(choices) - 1)]


def window_attributes(draw, rank):
    attributes = {"strides": draw(1, 3, rank)}
    if draw(0, 2):
        return attributes | {"pads": draw(0, 2, 2 * rank), "dilations": draw(1, 2, rank)}
    return attributes | {"auto_pad": draw.one("SAME_UPPER", "SAME_LOWER", "VALID")}


def convolution(draw):
    rank, groups = draw(1, 4), draw(1, 2)
    m = Model((draw(1, 2), 2 * groups, *draw(5, 6, rank)))
    weight = m.normal(3 * groups, 2, *draw(2, 3, rank))
    weight = draw.one(weight, weight, m.Mul(m.ReduceMax("x", keepdims=0), weight))
    m.Conv("x", weight, m.normal(3 * groups), group=groups, **window_attributes(draw, rank))
    return m


def transposed_convolution(draw):
    rank, groups = draw(1, 3), draw(1, 2)
    m = Model((draw(1, 2), 2 * groups, *draw(5, 6, rank)))
    attributes = window_attributes(draw, rank)
    strides = attributes["strides"]
    kernel = [draw(stride if "auto_pad" in attributes else 1, 4) for stride in strides]
    if draw(0, 1):
        attributes["output_padding"] = [draw(0, stride - 1) for stride in strides]
    if not draw(0, 3):
        whole = (np.array(m.shape[2:]) - 1) * strides + kernel
        attributes["output_shape"] = (whole - draw(0, 3, rank)).tolist()
    weight, bias = m.normal(2 * groups, 3, *kernel), draw.one("", m.normal(3 * groups))
    m.ConvTranspose("x", weight, bias, group=groups, **attributes)
    return m


def pooling(draw):
    rank, operator = draw(1, 3), draw.one("AveragePool", "MaxPool", "LpPool")
    m, attributes = Model((draw(1, 2), 2, *draw(7, 8, rank))), window_attributes(draw, rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = draw(0, 1)
    own = {"AveragePool": {"count_include_pad": draw(0, 1)}, "LpPool": {"p": draw(1, 3)}}
    getattr(m, operator)(
        m.Clip("x", -1.0, 1.0), kernel_shape=draw(3, 4, rank), **attributes, **own.get(operator, {})
    )
    if operator == "MaxPool":  # with its indices, among ties
        m.nodes[-1].attribute.append(helper.make_attribute("storage_order", draw(0, 1)))
        m.nodes[-1].output.append("indices")
    return m


def matrix_product(draw):
    stack = np.array(draw(2, 3, 3))
    left, right = (np.where(draw(0, 1, 3), stack, 1)[draw(0, 3) :].tolist() for _ in range(2))
    left, right = draw.one([*left, 2, 4], [*left, 1, 4], [4]), draw.one([*right, 4, 3], [4])
    if draw(0, 1):
        m = Model(right)
        m.MatMul(m.normal(*left), "x")
    else:
        m, weight = Model(left), draw.random.normal(size=right)
        m.MatMul("x", draw.one(weight, m.Mul(m.ReduceMax("x", keepdims=0), weight)))
    return m


def einsum(draw):
    sizes = dict(zip("abcd", draw(1, 3, 4), strict=True))
    terms = ["".join(draw.random.choice(list(sizes), draw(1, 3))) for _ in range(draw(1, 3))]
    shapes = [[*draw.one([2], [1]), *(sizes[label] for label in term)] for term in terms]
    kept = draw.random.permutation(sorted(set("".join(terms))))[: draw(0, 3)]
    result = draw.one("", " -> ..." + "".join(kept))
    m = Model(shapes[0])
    others = [m.normal(*shape) for shape in shapes[1:]]
    others = [draw.one(part, m.Mul(m.ReduceMax("x", keepdims=0), part)) for part in others]
    m.Einsum("x", *others, equation=",".join("..." + term for term in terms) + result)
    return m


def resize(draw):
    m = Model((1, 2, *draw(2, 14, 2)), opset=draw.one(7, 9, 10, 11, 19, 19, 19, 19))
    mode = draw.one("nearest", "linear", *["cubic"] * (m.opset > 10))
    scales = [1.0, 1.0, *(draw(5 if m.opset > 9 else 10, 30) / 10 for _ in range(2))]
    if m.opset == 7:
        m.Upsample("x", scales=scales, mode=mode)
    elif m.opset < 11:
        (m.Upsample if m.opset == 9 else m.Resize)("x", scales, mode=mode)
    else:
        transformation = draw.one(
            *("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"),
            *(
                "tf_crop_and_resize",
                "half_pixel_symmetric" if m.opset > 11 else "tf_half_pixel_for_nn",
            ),
        )
        attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
        if mode == "nearest":
            attributes["nearest_mode"] = draw.one(
                "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
            )
        elif m.opset > 11:
            attributes["antialias"] = draw(0, 1)
        if mode == "cubic":
            attributes |= {"cubic_coeff_a": draw.one(-0.5, -0.75), "exclude_outside": draw(0, 1)}
        region = [
            0,
            0,
            draw(-2, 4) / 10,
            draw(-2, 4) / 10,
            1,
            1,
            draw(6, 12) / 10,
            draw(6, 12) / 10,
        ]
        target = draw.one([scales], [np.zeros(0), [1, 2, *draw(1, 20, 2)]])
        m.Resize("x", region, *target, extrapolation_value=7.0, **attributes)
    return m


ACTIVATIONS = {"Affine": 2, "Elu": 1, "HardSigmoid": 2, "LeakyRelu": 1, "Relu": 0, "ScaledTanh": 2}
ACTIVATIONS |= {"Sigmoid": 0, "Softplus": 0, "Softsign": 0, "Tanh": 0, "ThresholdedRelu": 1}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrence(draw):
    operator, direction = draw.one(*GATES), draw.one("forward", "reverse", "bidirectional")
    m, count = Model((3, 2, 4), draw(0, 99)), 1 + (direction == "bidirectional")
    rows, states = 3 * GATES[operator], 1 + (operator == "LSTM")
    attributes = {"direction": direction, "hidden_size": 3} | draw.one({}, {"clip": 0.7})
    attributes |= {
        "GRU": {"linear_before_reset": draw(0, 1)},
        "LSTM": {"input_forget": draw(0, 1)},
    }.get(operator, {})
    if draw(0, 1):
        names = [draw.one(*ACTIVATIONS) for _ in range(max(GATES[operator] - 1, 1))] * count
        attributes["activations"] = names
        for least, name in enumerate(("activation_alpha", "activation_beta"), 1):
            if values := [draw(1, 9) / 10 for one in names if ACTIVATIONS[one] >= least]:
                attributes[name] = values
    initial = m.Mul(m.ReduceMean("x", keepdims=0), m.normal(count, 2, 3))
    getattr(m, operator)(
        "x",
        m.normal(count, rows, 4) / 3,
        m.normal(count, rows, 3) / 3,
        draw.one("", m.normal(count, 2 * rows) / 3),
        draw.one("", np.int32(draw(1, 3, 2))),
        *(draw.one("", m.normal(count, 2, 3), initial) for _ in range(states)),
        *[draw.one("", m.normal(count, 9) / 3)] * (operator == "LSTM"),
        **attributes,
    )
    m.nodes[-1].output.extend(["hidden", "memory"][:states])
    return m


def accumulation(draw):
    m = Model(draw(1, 9, 2))
    m.CumSum("x", draw(-2, 1), exclusive=draw(0, 1), reverse=draw(0, 1))
    return m


KINDS = [
    convolution,
    transposed_convolution,
    pooling,
    matrix_product,
    einsum,
    resize,
    recurrence,
    accumulation,
]


@pytest.mark.parametrize("kind", KINDS)
def test_random_attributes_agree_with_onnxruntime(kind):
    for seed in range(DRAWS):
        model = kind(Draw(seed))
        assert_agrees(proto_of(model), np.float32(model.normal(*model.shape)))


def test_the_nearest_cell_is_the_one_that_float32_picks():
    """Cell 1 of 2 lies exactly at cell 7 of 14, but 1 / float32(2 / 14) falls short of 7."""
    differences = 0
    for size, count in [(14, 2), (20, 12), (21, 3)]:
        model = Model((1, 1, size))
        floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        model.Resize("x", "", "", [1, 1, count], **floor)
        cells = np.arange(size, dtype=np.float32).reshape(model.shape)
        graph = assert_agrees(proto_of(model), cells)
        differences += (graph(cells.ravel()) != np.arange(count) * size // count).sum()
    assert differences


def test_a_shape_that_departs_from_the_standard_is_refused():
    """With a negative axis, onnxruntime ignores the policy. A version that heeds it must agree."""
    model = Model((6, 3))
    policy = {"axes": [1, -2], "keep_aspect_ratio_policy": "not_smaller"}
    model.Resize("x", "", "", [1, 6], mode="linear", **policy)
    proto, point = proto_of(model), np.float32(model.normal(6, 3))
    is_standard = run(proto, point)[0].shape == (6, 3)
    with nullcontext() if is_standard else pytest.raises(NoBoundsError, match="aspect ratio"):
        assert_agrees(proto, point)


def test_rounded_weights_of_an_interpolation_are_paid_for():
    model = Model((1, 1, 1, 2))
    model.Resize(
        "x", "", "", [1, 1, 1, 4], mode="linear", coordinate_transformation_mode="align_corners"
    )
    operations = [
        n.operation for n in assert_agrees(proto_of(model), np.float32([[[[1, 2]]]])).nodes
    ]
    (weights,) = (one for one in operations if isinstance(one, primitives.Scale))
    assert 1 / 3 in weights.factor
    assert weights.roundings >= 1


def test_a_transposed_convolution_multiplies_by_no_zeros():
    model = Model((1, 3, 8, 8))
    model.ConvTranspose("x", model.normal(3, 5, 4, 4), strides=[2, 2], pads=[1] * 4)
    _, layer, moving = assert_agrees(proto_of(model), np.float32(model.normal(*model.shape))).nodes
    assert layer.operation.weight.size == np.count_nonzero(layer.operation.weight) == 3 * 5 * 4 * 4
    assert isinstance(moving.operation, primitives.Select)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("name", ["Sigmoid", "Tanh"])
def test_the_runtimes_recurrent_functions_are_within_half_their_allowance(operator, name):
    """The weights are set so that the output is that one function of the input."""
    tiny = np.geomspace(1e-30, 1, 1000)
    points = np.float32(np.r_[np.linspace(-25, 25, 50001), tiny, -tiny, 1e4, -1e4])
    model, gates = Model((1, len(points), 1)), GATES[operator]
    bias = np.zeros((1, 2 * gates))
    bias[0, :2] = operator == "LSTM"  # opens the gates of its input and its output
    weights = np.eye(gates)[-1].reshape(1, -1, 1), np.zeros((1, gates, 1)), bias
    names = {"RNN": [name], "GRU": ["Relu", name], "LSTM": ["Relu", name, "Affine"]}[operator]
    identity = {"activation_alpha": [1.0], "activation_beta": [0.0]}
    getattr(model, operator)("x", *weights, hidden_size=1, activations=names, **identity)
    proto, point = proto_of(model), points.reshape(model.shape)
    results = run(proto, point)
    operations = (node.operation for node in lower(proto, point, results).nodes)
    records = (one.function for one in operations if isinstance(one, primitives.Activation))
    (function,) = (record for record in records if record.name == name.lower())
    exact = function(points.astype(float))
    allowed = function.runtime_unit * function.runtime_error(exact, points)
    assert (abs(results[0].ravel() - exact) <= allowed / 2).all()


def test_sums_and_products_of_a_shape_stay_integers():
    model = Model((2, 3, 1))
    sizes = model.ReduceProd(model.Shape("x")), model.ReduceMin(model.CumSum([1, 2], 0))
    model.Reshape("x", model.Concat(*sizes, model.ReduceSum([3, -2]), axis=0))
    assert_agrees(proto_of(model), np.float32(model.normal(2, 3, 1)))


LINE = {"coefficients": [0.5, -1.0, 2.0, 1.0, 0.25, -0.5], "intercepts": [0.1, -0.2]}
CLASSICAL = [
    ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, -2.0, 3.0]}),
    ("Scaler", {"offset": [1.0], "scale": [0.5]}),
    *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", {"threshold": 1.0}),
    ("Imputer", {"imputed_value_floats": [4.0, 5.0, 6.0], "replaced_value_float": np.nan}),
    ("Imputer", {"imputed_value_floats": [4.0, 5.0, 6.0], "replaced_value_float": 1.0}),
    *(("FeatureVectorizer", {"inputdimensions": [width]}) for width in (2, 5)),
    ("OneHotEncoder", {"cats_int64s": [2, 0, -1]}),
    ("LabelEncoder", {"keys_floats": [1.0, np.nan, -3.0], "values_int64s": [5, 6, 7]}),
    ("LabelEncoder", {"keys_floats": [0.0], "values_floats": [0.5], "default_float": 2.0}),
    ("LinearRegressor", {"coefficients": [1.0, 2.0, 3.0]}),
    ("LinearRegressor", {**LINE, "targets": 2, "post_transform": "LOGISTIC"}),
    *(
        ("LinearClassifier", {**LINE, "classlabels_ints": [7, 3], "post_transform": transform})
        for transform in ("NONE", "LOGISTIC", "SOFTMAX")
    ),
    (
        "LinearClassifier",
        {"coefficients": [1.0, 2.0, 3.0], "intercepts": [0.0], "classlabels_ints": [7, 3]},
    ),
    ("LinearClassifier", {**LINE, "classlabels_strings": ["no", "yes"]}),
]


@pytest.mark.parametrize(("operator", "attributes"), CLASSICAL)
def test_the_operators_of_scikit_learn_agree_with_onnxruntime(operator, attributes):
    made = ["label", "scores"] if operator == "LinearClassifier" else ["y"]
    wanted = made[1:] if "classlabels_strings" in attributes else made
    wanted = made[:1] if attributes.get("intercepts") == [0.0] else wanted
    graph = helper.make_graph(
        [helper.make_node(operator, ["x"], made, domain="ai.onnx.ml", **attributes)],
        "test",
        [helper.make_tensor_value_info("x", 1, (4, 3))],
        list(map(helper.make_empty_tensor_value_info, wanted)),
    )
    proto = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 2)], ir_version=9
    )
    assert_agrees(proto, np.float32([[1, 2.5, -1.5], [0, 0, 0], [-3, -1, -2], [-0.5, 1, 4]]))


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("OneHotEncoder", {"cats_int64s": [2, 0, 2]}, "repeats a category"),
        ("Imputer", {"imputed_value_floats": [4.0, 5.0]}, "one value for each feature"),
    ],
)
def test_attributes_without_one_meaning_are_refused(operator, attributes, message):
    with pytest.raises(NoBoundsError, match=message):
        test_the_operators_of_scikit_learn_agree_with_onnxruntime(operator, attributes)
