"""The generated instances, each with the reason why its answer is known.

Weights and bounds are short binary fractions, which every float type and every decimal reader
keeps exactly. Each answer holds by a margin that rounding cannot close.
"""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from certbench.conformance.networks import (
    Convolution,
    Dense,
    Layer,
    Relu,
    Residual,
    bounds,
    evaluate,
)
from certbench.errors import InputError, suggestion
from certbench.problem.arrays import Floats
from certbench.problem.ball import Ball, Norm
from certbench.problem.geometric import Geometric, Step
from certbench.problem.labelled import Labelled
from certbench.problem.radius import Radius
from certbench.problem.sample import Sample
from certbench.problem.verdict import Verdict

_NARROW = 2.0**-10


@dataclass(frozen=True, eq=False)
class Query:
    """Does an input in one of the boxes meet one of the conditions?"""

    boxes: Sequence[tuple[Floats, Floats]]
    conditions: Sequence[tuple[str, int, float]]  # a comparison, an output and a limit


@dataclass(frozen=True, eq=False)
class Case:
    layers: Sequence[Layer]
    shape: tuple[int, ...]
    question: Query | Labelled
    counterexample: Floats | None  # None if there is none. No radius may reach past it.

    @property
    def truth(self) -> Verdict:
        if isinstance(self.question, Radius):
            return Verdict.BOUNDED
        return Verdict.UNSAT if self.counterexample is None else Verdict.SAT


Body = Callable[[Generator], tuple[list[Layer], tuple[int, ...]]]


def generate(seed: int, only: Collection[str] = ()) -> dict[str, Case]:
    """A case depends on its name and the seed alone, so it can be made again by itself."""
    for name in only:
        if name not in _RECIPES:
            raise InputError(f"there is no case {name!r}: {suggestion(name, _RECIPES)}")
    return {
        name: recipe(np.random.default_rng([seed, zlib.crc32(name.encode())]))
        for name, recipe in _RECIPES.items()
        if not only or name in only
    }


def _draw(random: Generator, *shape: int) -> Floats:
    """Odd multiples of 1/256 in (−1, 1): never zero, and never where a coarse grid has a point."""
    return (2 * random.integers(-128, 128, shape) + 1) / 256


def _dense(random: Generator, inputs: int, outputs: int) -> Dense:
    return Dense(_draw(random, outputs, inputs), _draw(random, outputs) / 4)


def _cube(*shape: int) -> tuple[Floats, Floats]:
    return -np.ones(shape), np.ones(shape)


def _dense_body(random: Generator) -> tuple[list[Layer], tuple[int, ...]]:
    first, second, last = _dense(random, 4, 12), _dense(random, 12, 12), _dense(random, 12, 4)
    return [first, Relu(), second, Relu(), last], (4,)


def _convolutional_body(random: Generator) -> tuple[list[Layer], tuple[int, ...]]:
    convolution = Convolution(_draw(random, 2, 1, 3, 3), _draw(random, 2) / 4)
    return [convolution, Relu(), _dense(random, 12, 4)], (1, 2, 3)


def _residual_body(random: Generator) -> tuple[list[Layer], tuple[int, ...]]:
    block = Residual([_dense(random, 8, 8), Relu(), _dense(random, 8, 8)])
    return [_dense(random, 4, 8), Relu(), block, Relu(), _dense(random, 8, 4)], (4,)


def _spike(centre: Floats, width: float = _NARROW) -> list[Layer]:
    """Two outputs: max(0, 1 − ‖x − centre‖₁ / width), and the constant ½.

    The first is 1 at the centre and never more. Beyond `width` it is 0, and so is its gradient.
    """
    identity = np.eye(centre.size)
    return [
        Dense(np.vstack([identity, -identity]), np.concatenate([-centre, centre])),
        Relu(),
        Dense(np.full((1, 2 * centre.size), -1 / width), np.ones(1)),
        Relu(),
        Dense(np.array([[1.0], [0.0]]), np.array([0.0, 0.5])),
    ]


def _plain(random: Generator, violated: bool) -> Case:
    """The output is between 1 and 2.125 everywhere, so all inputs violate or none does."""
    layers: list[Layer] = [_dense(random, 2, 2), Relu(), Dense(np.eye(2) / 2, np.ones(2))]
    query = Query([_cube(2)], [(">=", 0, -4.0 if violated else 4.0)])
    return Case(layers, (2,), query, np.zeros(2) if violated else None)


def _beyond_bounds(random: Generator, body: Body) -> Case:
    layers, shape = body(random)
    lower, upper = bounds(layers, *_cube(*shape))
    conditions = [(">=", 0, np.ceil(upper[0]) + 0.25), ("<=", 1, np.floor(lower[1]) - 0.25)]
    return Case(layers, shape, Query([_cube(*shape)], conditions), None)


def _sampled(random: Generator, body: Body) -> Case:
    """The limit lies a little below the best of some samples."""
    layers, shape = body(random)
    best = max(_draw(random, 64, *shape), key=lambda point: evaluate(layers, point)[0])
    limit = np.floor(evaluate(layers, best)[0] * 64 - 1) / 64
    return Case(layers, shape, Query([_cube(*shape)], [(">=", 0, limit)]), best.ravel())


def _hidden(random: Generator, body: Body) -> Case:
    """A spike on what the body makes of one input, so any misreading of the body moves it."""
    layers, shape = body(random)
    points = _draw(random, 64, *shape)
    images = np.array([evaluate(layers, point) for point in points])
    # Where ReLUs are off, many inputs share one image. The loneliest is the hardest to hit.
    distances = abs(images[:, None] - images).sum(axis=2)
    chosen = np.sort(distances)[:, 1].argmax()
    point, features = points[chosen], images[chosen].astype(np.float32).astype(np.float64)
    query = Query([_cube(*shape)], [(">=", 0, 0.5)])
    return Case([*layers, *_spike(features, 2.0**-8)], shape, query, point.ravel())


def _spiked(random: Generator, size: int, limit: float = 0.5) -> Case:
    centre = _draw(random, size)
    query = Query([_cube(size)], [(">=", 0, limit)])
    return Case(_spike(centre), (size,), query, centre if limit < 1 else None)


def _corner(random: Generator) -> Case:
    """The output is 1 at one of 2²⁴ corners, and 0 from an l1 distance of 1/64 on."""
    corner = np.sign(_draw(random, 24))
    rise = Dense(64 * corner[None], np.array([1.0 - 64 * corner.size]))
    layers: list[Layer] = [rise, Relu(), Dense(np.ones((1, 1)), np.zeros(1))]
    return Case(layers, corner.shape, Query([_cube(corner.size)], [(">=", 0, 0.5)]), corner)


def _second_condition(random: Generator) -> Case:
    centre = _draw(random, 3)
    return Case(_spike(centre), (3,), Query([_cube(3)], [(">=", 1, 2.0), (">=", 0, 0.5)]), centre)


def _two_boxes(random: Generator, violated: bool) -> Case:
    """The spike is in the second box, or else in the gap between the two."""
    lower, upper = _cube(2)
    centre = _draw(random, 2) / 2 + (4 if violated else 2)
    query = Query([(lower, upper), (lower + 4, upper + 4)], [(">=", 0, 0.5)])
    return Case(_spike(centre), (2,), query, centre if violated else None)


def _cancelling(random: Generator, violated: bool) -> Case:
    """Two equal neurons with large, opposite weights add nothing to a low spike of 1/16."""
    centre, twin = _draw(random, 2), _draw(random, 1, 2)
    identity = np.eye(2)
    distances = np.vstack([identity, -identity, twin, twin])
    combine = np.zeros((3, 6))
    combine[0, :4], combine[1, 4], combine[2, 5] = -1 / _NARROW, 1, 1
    layers: list[Layer] = [
        Dense(distances, np.concatenate([-centre, centre, [2.0, 2.0]])),
        Relu(),
        Dense(combine, np.array([1.0, 0.0, 0.0])),
        Relu(),
        Dense(np.array([[1 / 16, 1024, -1024]]), np.zeros(1)),
    ]
    query = Query([_cube(2)], [(">=", 0, 1 / 32 if violated else 1 / 8)])
    return Case(layers, (2,), query, centre if violated else None)


def _ball(random: Generator, norm: Norm, offset: Sequence[float], width: float = _NARROW) -> Case:
    """The label scores ½, and its rival is a spike, at `offset` radii from the clean input.

    The rival wins at the spike's centre, and nowhere beyond `width`. Every offset below keeps the
    centre inside the ball, or the whole spike outside it.
    """
    size, radius = len(offset), 0.125
    sample = Sample(0.5 + _draw(random, size) / 4, label=1, mean=(0.5,), std=(0.25,))
    ball = Ball(sample, norm, radius, clip=True)
    peak = sample.values + radius * np.sign(_draw(random, size)) * offset
    layers = _spike(sample.network_input(peak), width)
    return Case(layers, (size,), ball, peak if ball.contains(peak) else None)


def _moved(
    step: Step, lit: int, watched: int, peak: float, width: float, at: Floats | None
) -> Case:
    """One pixel of a 5 × 5 image is lit, and the rival is a spike on another's value.

    Both are counted in pixels from the centre, along the rows: 1 is to its right and 5 is below.
    """
    pixels = np.eye(25)
    sample = Sample(pixels[12 + lit].reshape(1, 5, 5), label=1)
    layers = [Dense(pixels[[12 + watched]], np.zeros(1)), *_spike(np.array([peak]), width)]
    return Case(layers, (1, 5, 5), Geometric(sample, (step,)), at)


def _translation(random: Generator, violated: bool, width: float = _NARROW / 64) -> Case:
    """Moving the centre t pixels to the right gives its right neighbour t, and its left one 0."""
    step, shift = Step("translation", ((0, 1), (0, 0))), 0.625 + _draw(random, 1)[0] / 4
    return _moved(
        step, 0, 1 if violated else -1, shift, width, np.array([shift, 0]) if violated else None
    )


def _rotation(random: Generator, violated: bool) -> Case:
    """Turning the pixel right of the centre by φ gives the one below it sin φ · (1 − |cos φ|).

    That is 1 at 90° only. The one above the centre stays 0 up to 180°.
    """
    step = Step("rotation", ((0, 135 + 32 * float(_draw(random, 1)[0])),))
    return _moved(
        step, 1, 5 if violated else -5, 1, _NARROW / 64, np.array([90.0]) if violated else None
    )


def _flat_boundary(random: Generator, norm: Norm) -> Case:
    """The rival rises with slopes w = ±(¾, 1), so the radius is its deficit over w's dual norm.

    For l2 that is (25/128) / (5/4) = 5/32, along w. For l∞ it is (7/32) / (7/4) = 1/8.
    """
    centre, slopes = 0.5 + _draw(random, 2) / 4, np.sign(_draw(random, 2)) * [0.75, 1]
    nearest = centre + (slopes if norm == "l2" else np.sign(slopes)) / 8
    # The first layer adds 1, so that its ReLUs are always on.
    scores = Dense(np.array([slopes, [0, 0]]), np.array([-slopes @ (nearest + 1), 0]))
    layers: list[Layer] = [Dense(np.eye(2), np.ones(2)), Relu(), scores]
    return Case(layers, (2,), Radius(Sample(centre, label=1), norm, clip=True), nearest)


def _hidden_radius(random: Generator) -> Case:
    """The rival wins only around one spike, at an l∞ distance of 1/8."""
    centre = 0.5 + _draw(random, 4) / 4
    peak = centre + np.sign(_draw(random, 4)) * [0.125, 0.0625, 0.09375, 0.03125]
    return Case(_spike(peak), (4,), Radius(Sample(centre, label=1), "linf", clip=True), peak)


_BODIES = {"dense": _dense_body, "conv": _convolutional_body, "residual": _residual_body}
# The cases that any verifier ends in no time, whether it looks for proofs or for violations.
PLAINEST = ("plain-holds", "plain-violated")
_RECIPES: Mapping[str, Callable[[Generator], Case]] = {
    "plain-holds": partial(_plain, violated=False),
    "plain-violated": partial(_plain, violated=True),
    **{
        f"{name}-{kind}": partial(recipe, body=body)
        for name, body in _BODIES.items()
        for kind, recipe in {
            "holds": _beyond_bounds,
            "violated": _sampled,
            "hidden": _hidden,
        }.items()
    },
    **{f"spike-{size}d": partial(_spiked, size=size) for size in (2, 5, 12)},
    "spike-too-low": partial(_spiked, size=3, limit=1.25),
    "corner": _corner,
    "second-condition": _second_condition,
    "second-box": partial(_two_boxes, violated=True),
    "between-boxes": partial(_two_boxes, violated=False),
    "cancelling-holds": partial(_cancelling, violated=False),
    "cancelling-hidden": partial(_cancelling, violated=True),
    "linf-holds": partial(_ball, norm="linf", offset=[1.25, 0.5, 0.5]),
    "linf-violated": partial(_ball, norm="linf", offset=[0.75, 0.75], width=1.0),
    "linf-hidden": partial(_ball, norm="linf", offset=[0.9375] * 4),
    "l2-holds": partial(_ball, norm="l2", offset=[0.875, 0.875], width=0.125),
    "l2-violated": partial(_ball, norm="l2", offset=[0.625, 0.625], width=1.0),
    "l2-hidden": partial(_ball, norm="l2", offset=[0.9375, 0.125, 0.125]),
    "translation-holds": partial(_translation, violated=False),
    "translation-violated": partial(_translation, violated=True, width=0.25),
    "translation-hidden": partial(_translation, violated=True),
    "rotation-holds": partial(_rotation, violated=False),
    "rotation-hidden": partial(_rotation, violated=True),
    "radius-linf": partial(_flat_boundary, norm="linf"),
    "radius-l2": partial(_flat_boundary, norm="l2"),
    "radius-hidden": _hidden_radius,
}
