"""Measures clean accuracy, and looks for the setting that is to blame when it is low."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from certbench.network.runtime import Runtime
from certbench.problem.arrays import Indices
from certbench.problem.sample import Sample

Numbers = tuple[float, ...]

_USUAL = {
    "none": ((0.0,), (1.0,)),
    "values from -1 to 1": ((0.5,), (0.5,)),
    "values from 0 to 255": ((0.0,), (1 / 255,)),
    "MNIST's": ((0.1307,), (0.3081,)),
    "CIFAR-10's": ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    "ImageNet's": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
_GOOD_SHARE = 0.95
# With fewer samples, or a smaller gain, some order or normalisation would win by chance.
_SAMPLES_PER_CLASS = 3
_LEAST_GAIN, _LEAST_SHARE_GAINED = 3, 0.1


@dataclass(frozen=True)
class Remedy:
    correct: int
    normalisation: tuple[str, Numbers, Numbers] | None  # its name, mean and deviation
    order: list[int] | None  # for each output, the present label that it stands for


def count_correct(runtime: Runtime, samples: Sequence[Sample]) -> int:
    return int(_confusion(runtime, samples).trace())


def find_remedy(runtime: Runtime, samples: Sequence[Sample], correct: int) -> Remedy | None:
    """The fewest changes that come near the best accuracy, if that is clearly better."""
    if correct >= _GOOD_SHARE * len(samples):
        return None
    remedies = list(_remedies(runtime, samples))
    gain = max(_LEAST_GAIN, _LEAST_SHARE_GAINED * len(samples))
    best = max(remedy.correct for remedy in remedies)
    near = [r for r in remedies if r.correct > best - gain and r.correct >= correct + gain]
    return min(
        near, key=lambda r: (bool(r.normalisation) + bool(r.order), -r.correct), default=None
    )


def _remedies(runtime: Runtime, samples: Sequence[Sample]) -> Iterator[Remedy]:
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    for normalisation in (None, *_normalisations(samples)):
        changed = samples
        if normalisation:
            changed = [replace(s, mean=normalisation[1], std=normalisation[2]) for s in samples]
        confusion = _confusion(runtime, changed)
        yield Remedy(int(confusion.trace()), normalisation, None)
        if len(samples) >= _SAMPLES_PER_CLASS * len(confusion):
            outputs, labels = linear_sum_assignment(confusion, maximize=True)
            yield Remedy(int(confusion[outputs, labels].sum()), normalisation, labels.tolist())


def _normalisations(samples: Sequence[Sample]) -> Iterator[tuple[str, Numbers, Numbers]]:
    channels = len(samples[0].values)
    yield from ((name, *pair) for name, pair in _USUAL.items() if len(pair[0]) in (1, channels))
    values = np.concatenate([sample.values.reshape(channels, -1) for sample in samples], axis=1)
    mean, std = (tuple(float(f"{x:.4g}") for x in row) for row in (values.mean(1), values.std(1)))
    yield "these inputs' own", mean, tuple(x or 1.0 for x in std)


def _confusion(runtime: Runtime, samples: Sequence[Sample]) -> Indices:
    """Outputs × labels: how often the output alone was the highest."""
    counts = np.zeros((runtime.network.output_size,) * 2, np.int64)
    for sample in samples:
        scores = runtime(sample.network_input(sample.values))
        counts[scores.argmax(), sample.label] += np.count_nonzero(scores == scores.max()) == 1
    return counts
