"""A counterexample beside its original."""

import base64
import io

import numpy as np
from PIL import Image

from certbench.problem.arrays import Floats
from certbench.problem.labelled import Labelled
from certbench.problem.row import Witness

_LARGEST = (224, 224)


def pictures(question: Labelled, witness: Witness) -> list[tuple[str, str]]:
    """Captions and data URLs: the original, a valid witness, and their difference."""
    clean = question.sample.values
    if clean.ndim != 3:
        return []
    changed = question.perturbed(witness.inputs).reshape(clean.shape)
    before, after = question.requirement.captions(question.sample, witness.outputs)
    change = changed - clean
    largest = float(np.abs(change).max())
    # Values that are not clipped may leave [0, 1].
    low, high = min(clean.min(), 0), max(clean.max(), 1)
    return [
        (f"original\n{before}", _png((clean - low) / (high - low))),
        (f"counterexample\n{after}", _png((changed - low) / (high - low))),
        (f"difference\nup to ±{largest:.3g}", _png(0.5 + change / (2 * largest or 1))),
    ]


def _png(values: Floats) -> str:
    """Three channels are colours. Any others stand side by side, in grey."""
    pixels = np.moveaxis(values, 0, -1) if len(values) == 3 else np.hstack(list(values))
    image = Image.fromarray(np.rint(pixels.clip(0, 1) * 255).astype(np.uint8))
    image.thumbnail(_LARGEST)
    image.save(encoded := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"
