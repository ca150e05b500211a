"""Writes the shapes that large VNN-LIB properties take, at any size."""

import numpy as np


def _declarations(inputs, outputs):
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{i}" for i in range(outputs)]
    return "".join(f"(declare-const {name} Real)\n" for name in names)


def _box(inputs):
    return "".join(
        f"(assert (<= X_{i} {x + 1:.16f}))\n(assert (>= X_{i} {x:.16f}))\n"
        for i, x in enumerate(np.random.default_rng(0).uniform(-0.9, -0.1, inputs).tolist())
    )


def _any(disjuncts):
    return "(assert (or\n" + "".join(f"    {one}\n" for one in disjuncts) + "))\n"


def many_inputs(count):
    """An image's box, and a label against its rivals. About 120 bytes an input."""
    rivals = (f"(and (>= Y_{i} Y_0))" for i in range(1, 10))
    return count, 10, _declarations(count, 10) + _box(count) + _any(rivals)


def many_boxes(count, inputs):
    """Each disjunct has a box and a limit of its own. About 55 bytes an input and disjunct."""
    random = np.random.default_rng(0)
    disjuncts = (
        "(and "
        + " ".join(
            f"(>= X_{i} {x:.14f}) (<= X_{i} {x + 1:.14f})"
            for i, x in enumerate(random.uniform(-0.9, -0.1, inputs).tolist())
        )
        + f" (<= Y_0 {random.uniform(-2, -1):.14f}))"
        for _ in range(count)
    )
    return inputs, 1, _declarations(inputs, 1) + _any(disjuncts)


def wide_boxes(count):
    """As in nn4sys's cardinality estimation."""
    return many_boxes(count, 154)


def narrow_boxes(count):
    """As in nn4sys's learned indexes."""
    return many_boxes(count, 1)


def many_outputs(count):
    """One box, and a disjunct for each output."""
    rivals = (f"(and (>= Y_{i} Y_0))" for i in range(1, count))
    return 1000, count, _declarations(1000, count) + _box(1000) + _any(rivals)


def long_sum(count):
    weights = np.random.default_rng(0).normal(size=count).tolist()
    terms = " ".join(f"(* {weight:.9f} Y_{i})" for i, weight in enumerate(weights))
    return 10, count, f"{_declarations(10, count)}{_box(10)}(assert (<= (+ {terms}) -1.0))\n"
