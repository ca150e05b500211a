import numpy as np
import pytest

import certbench
from certbench.formats.digests import Digests
from certbench.formats.suites.reading import read_suite
from tests.harness.toy import identity_network
from tests.locations import ROOT

MNIST = ROOT / "instances/mnist"


@pytest.mark.parametrize("shape", [(28, 28), (1, 28, 28), (28, 28, 1), (1, 1, 28, 28)])
def test_an_array_is_the_same_question_as_in_a_suite(shape):
    listed = next(one for one in read_suite("demo").instances if one.benchmark == "mnist-linf")
    with np.load(MNIST / "held_out.npz") as data:
        image, label = data["images"][0].reshape(shape), data["labels"][0]
    for x in (image, image / 255):
        instance = certbench.ball(x, label, np.float64(0.03)).instance(MNIST / "dense_plain.onnx")
        assert Digests().of(instance) == Digests().of(listed)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((5, 6, 3), None),
        ((1, 3, 5, 6), None),
        ((3, 3, 3), "channels-last"),
        ((3, 3, 3), "channels-first"),
    ],
)
def test_a_counterexample_comes_back_in_the_order_of_x(tmp_path, shape, layout):
    x = np.random.default_rng(0).random(shape)
    network = identity_network(tmp_path / "net.onnx", x.size)
    layouts = {"image_layout": layout, "network_layout": "channels-first"}
    ball = certbench.ball(x, 0, 0.1, **layouts)
    question = ball.instance(network).question
    assert np.array_equal(ball.perturbed(question, question.sample.values.ravel()), x)
    shaded = certbench.geometric(x, 0, "B(50,0)", **layouts)
    darker = shaded.perturbed(shaded.instance(network).question, np.array([0.5, 0.0]))
    assert np.allclose(darker, x / 2)


@pytest.mark.parametrize("x", [[0, 1], [[0.0, 1.0]]])
def test_features_are_not_clipped_unless_asked(tmp_path, x):
    network = identity_network(tmp_path / "net.onnx", 2)
    for clip, lower in [(None, [-0.5, 0.5]), (True, [0, 0.5])]:
        question = certbench.ball(x, 1, 0.5, clip=clip).instance(network).question
        assert question.box()[0].tolist() == lower


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": -1}, "epsilon: .* greater than or equal to 0"),
        ({"epsilon": np.nan}, "epsilon: .* finite"),
        ({"norm": "l1"}, "norm cannot be 'l1'; choose from linf, l2"),
        ({"std": 0}, "std: .* greater than 0"),
        ({"pixelmax": 255}, "did you mean 'pixel_max'"),
        ({"label": 0.5}, "class number"),
        ({"x": "cat.png"}, "one image or feature vector"),
        ({"x": [[1], [2, 3]]}, "not an array"),
        ({"x": np.zeros((2, 1, 5, 5))}, "one image or feature vector"),
        ({"x": [1, 2, 3]}, "each image of x "),
    ],
)
def test_bad_arguments_are_named(tmp_path, changes, message):
    arguments = {"x": [0.75, 0.25], "label": 0, "epsilon": 0.1} | changes
    with pytest.raises(certbench.InputError, match=message):
        certbench.ball(**arguments).instance(identity_network(tmp_path / "net.onnx", 2))
