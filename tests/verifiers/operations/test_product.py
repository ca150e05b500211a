"""McCormick's planes, against rational arithmetic and hand calculations."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch

from certbench_verifiers.auto import Auto
from certbench_verifiers.bounds.forms import Form, through_product
from certbench_verifiers.crown import Crown
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.product import Product
from tests.verifiers.models import DEVICES, Model
from tests.verifiers.tasks import answer_of, load_task, write_property

SHAPES = [((5, 1, 1), (5, 1, 1)), ((2, 3, 1), (2, 1, 1)), ((2, 2, 3), (2, 3, 2))]
# Each factor's size, and its width beside that: from a point to far past zero.
SCALES = [(1, 1), (1, 0), (1, 1e-7), (1e12, 1e-6), (1e-12, 1e3), (1e-25, 1), (1, 1e9)]


def rational(tensor):
    return np.vectorize(Fraction, otypes=[object])(tensor.double().cpu().numpy())


def cases(shapes, dtype, device):
    """The factors' intervals, then points in them with their exact products."""
    generator = torch.Generator().manual_seed(0)
    for scales in itertools.product(SCALES, repeat=2):
        intervals, points = [], []
        for shape, (size, width) in zip(shapes, scales, strict=True):
            centre, radius = size * torch.randn(2, 1, np.prod(shape), generator=generator).double()
            lower, upper = ((centre + s * width * radius.abs()).to(dtype) for s in (-1, 1))
            shares = torch.randn(6, lower.shape[1], generator=generator)
            inner = lower.lerp(upper, shares.sigmoid().to(dtype)).clamp(lower, upper)
            points.append(
                torch.where(shares < -0.2, lower, torch.where(shares > 0.2, upper, inner))
            )
            intervals.append(Interval(lower.to(device), upper.to(device)))
        left, right = map(rational, points)
        exact = left.reshape(6, *shapes[0]) @ right.reshape(6, *shapes[1])
        yield intervals, left, right, exact.reshape(6, -1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shapes", SHAPES)
def test_exact_products_lie_within_the_interval_and_the_planes(shapes, dtype, device):
    torch.manual_seed(0)
    product = Product(*shapes)
    for intervals, left, right, exact in cases(shapes, dtype, device):
        interval = product.interval(*intervals)
        assert ((rational(interval.lower) <= exact) & (exact <= rational(interval.upper))).all()
        units = torch.eye(exact.shape[1])
        rows = torch.cat([units, -units, torch.randn(2, len(units))])[None].to(device, dtype)
        parallel = product.relax(*intervals, terms=0)
        tilts = [
            2 * torch.randn(1, rows.shape[1], part.shape[1]).to(rows) for part in (left, right)
        ]
        for planes in (parallel, parallel.tilted(*tilts)):
            (first, second), offset = planes.substitute(rows)
            below = left @ rational(first[0]).T + right @ rational(second[0]).T + rational(offset)
            assert (below <= exact @ rational(rows[0]).T).all()


@pytest.mark.parametrize("shapes", SHAPES)
def test_exact_products_lie_within_the_forms(shapes):
    product = Product(*shapes)
    for intervals, left, right, exact in cases(shapes, torch.float32, "cpu"):
        for number in range(2):
            # With its one parameter at 1, each form is at this point, to within its radius.
            forms = []
            for interval, point in zip(intervals, (left[number], right[number]), strict=True):
                slope = interval.radius / 3
                rest = abs(point - rational(interval.centre) - rational(slope)).astype(float)
                plane = torch.stack([interval.centre, slope], 1)
                forms.append(Form(plane, torch.tensor(rest * (1 + 2e-7)).float()))
            form = through_product(product.relax(*intervals, terms=0), *forms)
            assert (abs(rational(form.plane).sum(1) - exact[number]) <= rational(form.radius)).all()


@pytest.mark.parametrize(
    ("sign", "tilts", "plane"),
    [
        (1, (-1, -1), (2, 1, -2)),  # (x − 1)·(y − 2) ≥ 0
        (1, (1, 1), (6, 3, -18)),  # (3 − x)·(6 − y) ≥ 0
        (-1, (1, -1), (-2, -3, 6)),  # (3 − x)·(y − 2) ≥ 0
        (-1, (-1, 1), (-6, -1, 6)),  # (x − 1)·(6 − y) ≥ 0
    ],
)
def test_extreme_tilts_give_mccormicks_four_planes(sign, tilts, plane):
    x, y = (Interval(*torch.tensor(ends).double().view(2, 1, 1)) for ends in ((1, 3), (2, 6)))
    planes = Product((1, 1, 1), (1, 1, 1)).relax(x, y, 0)
    rows = torch.tensor([sign, *tilts]).double().view(3, 1, 1, 1)
    slopes, offset = planes.tilted(*rows[1:]).substitute(rows[0])
    assert [part.item() for part in (*slopes, offset)] == pytest.approx(plane)


def test_the_searchs_view_of_the_planes_agrees_with_autograd():
    torch.manual_seed(0)
    left, right, *tilts = torch.rand(4, 1, 1, 12, dtype=torch.float64)
    box, rows = Interval(left[0] - 1, left[0] + 2), torch.randn(1, 1, 8).double()
    planes = Product(*SHAPES[2]).relax(box, box, 0).tilted(*(t.requires_grad_() for t in tilts))
    (first, second), offset = planes.substitute(rows)
    value = (first * left + second * right).sum() + offset.sum()
    assert (rows * planes.value(rows, left, right)).sum().item() == pytest.approx(value.item())
    wanted = torch.autograd.grad(2 * value, tilts)
    torch.testing.assert_close(planes.tilt_gradient(rows, left, right), wanted)


def test_tuning_tilts_the_planes_to_the_least_corner(tmp_path):
    # x·y − x is at least 1 for x in [1, 5] and y in [2, 10]. Intervals give −3, and the parallel
    # plane gives 5·x + 3·y − 26 ≥ −15. Eight of those have too many inputs to split.
    model = Model((2, 8))
    x, y = model.Gather("x", [0]), model.Gather("x", [1])
    model.Sub(model.MatMul(x, model.Transpose(y)), model.ReduceSum(x))
    model.save(tmp_path / "n.onnx")
    box = [1] * 8 + [2] * 8, [5] * 8 + [10] * 8
    spec = write_property(tmp_path / "p.vnnlib", *box, 1, "(<= Y_0 7)")
    task = load_task(tmp_path / "n.onnx", spec)
    assert answer_of(Crown(slopes="fixed"), task).claim == "unknown"
    assert answer_of(Crown(), task).claim == "unsat"
    assert answer_of(Auto(), replace(task, budget=20)).claim == "unsat"


@pytest.mark.parametrize(("limit", "claim"), [(-0.3, "unsat"), (-0.24, "sat")])
def test_splitting_factors_closes_what_no_plane_can(limit, claim, tmp_path):
    # s·(s + 1), with s the mean of 16 inputs, is at least −1/4. McCormick's planes reach −1.
    model = Model((1, 16))
    mean = model.MatMul("x", np.full((16, 1), 1 / 16))
    model.Mul(mean, model.Add(mean, 1.0))
    model.save(tmp_path / "n.onnx")
    spec = write_property(tmp_path / "p.vnnlib", [-1] * 16, [1] * 16, 1, f"(<= Y_0 {limit})")
    task = load_task(tmp_path / "n.onnx", spec, budget=5000)
    assert answer_of(Auto(), task).claim == claim
