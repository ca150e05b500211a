"""A pruned copy of the Iris network, and two-network properties of how far its scores stray."""

import math
from pathlib import Path

import numpy as np
import onnx
from scipy.linalg import block_diag

from .exact import Layers, greatest_lead, read_layers
from .iris_properties import BORDER_PETALS, CLEAR_LEAD, NETWORK, SPECIES, TIMEOUT

PRUNED = "dense_pruned.onnx"
PRUNED_SHARE = 0.2


def write_pruned(path: Path) -> None:
    """The smallest weights of each layer become zero."""
    model = onnx.load(path.parent / NETWORK)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2:
            weights = onnx.numpy_helper.to_array(tensor)
            is_kept = np.abs(weights) > np.quantile(np.abs(weights), PRUNED_SHARE)
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights * is_kept, tensor.name))
    onnx.save(model, path)


def write_pairs(listing: Path) -> None:
    """Write the listing and, beside it, two properties and their answers.

    Their tolerances lie just above and just below the greatest difference of a score.
    """
    folder = listing.parent
    layers = _side_by_side(read_layers(folder / NETWORK), read_layers(folder / PRUNED))
    lower, upper = np.array(BORDER_PETALS).T
    differences = np.kron([[1, -1], [-1, 1]], np.eye(len(SPECIES)))
    greatest = max(greatest_lead(layers, lower, upper, row[None]) for row in differences)
    tolerances = {
        "pruned_within_wide.vnnlib": math.ceil(100 * (greatest + CLEAR_LEAD)) / 100,
        "pruned_within_narrow.vnnlib": math.floor(100 * (greatest - CLEAR_LEAD)) / 100,
    }
    expected = ["index,property,verdict,lead\n"]
    for index, (file, tolerance) in enumerate(tolerances.items()):
        (folder / file).write_text(_vnnlib(tolerance))
        lead = greatest - tolerance
        expected.append(f"{index},{file},{'sat' if lead > 0 else 'unsat'},{lead:.3f}\n")
    (folder / "pairs_expected.csv").write_text("".join(expected))
    networks = [("original", NETWORK), ("pruned", PRUNED)]
    listing.write_text("".join(f'"{networks}",{file},{TIMEOUT}\n' for file in tolerances))


def _side_by_side(first: Layers, second: Layers) -> Layers:
    """One network that gives the scores of both, for the same input."""
    return [
        (block_diag(w, v) if depth else np.vstack([w, v]), np.concatenate([b, c]))
        for depth, ((w, b), (v, c)) in enumerate(zip(first, second, strict=True))
    ]


def _vnnlib(tolerance: float) -> str:
    inputs, outputs = len(BORDER_PETALS), len(SPECIES)
    lines = [
        f"; Claim: in the region below, pruning changes no score by {tolerance} or more.",
        "(vnnlib-version <2.0>)",
        "(declare-network original",
        f"  (declare-input x float32 [1,{inputs}])",
        f"  (declare-output y float32 [1,{outputs}]))",
        "(declare-network pruned",
        "  (isomorphic-to original)",
        f"  (declare-input u float32 [1,{inputs}])",
        f"  (declare-output v float32 [1,{outputs}]))",
        "\n; The region, in which both networks see the same flower.",
        *(
            f"(assert (and (>= x[0,{i}] {lower}) (<= x[0,{i}] {upper}) (== x[0,{i}] u[0,{i}])))"
            for i, (lower, upper) in enumerate(BORDER_PETALS)
        ),
        "\n; The violation.",
        "(assert (or",
        *(
            f"  (>= {one}[0,{i}] (+ {other}[0,{i}] {tolerance}))"
            for i in range(outputs)
            for one, other in ("yv", "vy")
        ),
        "))",
    ]
    return "\n".join(lines) + "\n"
