"""The reference renderer, against hand calculations, torch and DeepG's own output."""

import gzip
import math

import numpy as np
import pytest

from certbench.problem.geometric import Geometric
from certbench.problem.sample import Sample
from certbench.problem.transform_notation import parse_transform
from tests.locations import REFERENCE_DATA, needs_reference_data

TENTHS = np.arange(1, 10).reshape(1, 3, 3) / 10


def render(image, transform, witness, **options):
    question = Geometric(Sample(image, 0), parse_transform(transform), **options)
    return question.render(np.array(witness, float))


@pytest.mark.parametrize(
    ("transform", "witness", "options", "tenths"),
    [
        ("R(90)", [90], {}, [[7, 4, 1], [8, 5, 2], [9, 6, 3]]),
        ("T(1)", [1, 0], {}, [[0, 1, 2], [0, 4, 5], [0, 7, 8]]),
        ("T(1)", [0, 0.5], {"fill": 1.0}, [[5.5, 6, 6.5], [2.5, 3.5, 4.5], [5.5, 6.5, 7.5]]),
        ("T(1)", [-0.6, 0.4], {"interpolation": "nearest"}, [[2, 3, 0], [5, 6, 0], [8, 9, 0]]),
        ("Sc(1..2)", [2], {}, [[3, 3.5, 4], [4.5, 5, 5.5], [6, 6.5, 7]]),
        ("Sh(100)", [1], {}, [[2, 3, 0], [4, 5, 6], [0, 7, 8]]),
        ("T(1), R(90)", [1, 0, 90], {}, [[0, 0, 0], [7, 4, 1], [8, 5, 2]]),
        ("B(100,1)", [2, -0.3], {}, [[0, 1, 3], [5, 7, 9], [10, 10, 10]]),
        ("B(0,1), T(1)", [1, 0.1, 1, 0], {}, [[1, 2, 3], [1, 5, 6], [1, 8, 9]]),
        (
            "B(100,0)",
            [2, 0, *[0.1] * 6, *[-0.1] * 3],
            {"noise": 0.1},
            [[3, 5, 7], [9, 10, 10], [9, 9, 9]],
        ),
    ],
)
def test_hand_calculated_images(transform, witness, options, tenths):
    np.testing.assert_allclose(
        render(TENTHS, transform, witness, **options)[0] * 10, tenths, atol=1e-12
    )


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("shape", [(1, 7, 7), (3, 8, 8), (3, 5, 10), (1, 6, 1)])
@pytest.mark.parametrize("fill", [0.0, 0.4])
def test_it_matches_grid_sample(interpolation, shape, fill):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    for _ in range(20):
        image = random.random(shape)
        witness = random.uniform([-0.5, 0.5, -180, -3, -3], [0.5, 1.5, 180, 3, 3])
        shear, scale, degrees, right, down = witness
        cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
        forward = np.array([[cos, -sin, right], [sin, cos, down], [0, 0, 1]])
        forward = forward @ [[1, shear, 0], [0, 1, 0], [0, 0, 1]]
        to_pixels = np.diag([shape[2] / 2, shape[1] / 2, 1])
        theta = torch.tensor(np.linalg.solve(forward @ to_pixels, to_pixels)[None, :2])
        grid = torch.nn.functional.affine_grid(theta, [1, *shape], align_corners=False)
        expected = fill + torch.nn.functional.grid_sample(
            torch.tensor(image[None] - fill), grid, interpolation, align_corners=False
        )
        options = {"interpolation": interpolation, "fill": fill}
        ours = render(image, "Sh(50), Sc(50), R(180), T(3)", witness, **options)
        np.testing.assert_allclose(ours, expected[0].numpy(), atol=1e-12)


@needs_reference_data
def test_it_matches_deepgs_images_at_the_negated_angle():
    image = np.loadtxt(REFERENCE_DATA / "images/deepg_mnist_test.csv", delimiter=",", max_rows=1)
    with gzip.open(REFERENCE_DATA / "deepg/example1/attack_0.csv.gz", "rt") as file:
        lines = file.read().split()
    assert len(lines) == 40
    for radians, pixels in zip(lines[::2], lines[1::2], strict=True):
        ours = render(image[1:].reshape(1, 28, 28), "R(1)", [-math.degrees(float(radians))])
        np.testing.assert_allclose(ours.ravel(), np.array(pixels.split(",")[::2], float), atol=3e-6)
