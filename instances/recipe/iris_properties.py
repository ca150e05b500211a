"""VNN-LIB properties of the Iris network, and their true answers."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from .data import IRIS_FEATURES
from .exact import Layers, greatest_lead, read_layers

NETWORK = "dense.onnx"
TIMEOUT = 10
SPECIES = ("setosa", "versicolor", "virginica")
# An answer with a smaller lead than this could hang on the solver's tolerances.
CLEAR_LEAD = 0.01

Range = tuple[float, float]
Box = tuple[Range, Range, Range, Range]  # in centimetres, in the order of IRIS_FEATURES


@dataclass(frozen=True)
class Claim:
    """Throughout the boxes, the network always (or never) chooses the species."""

    frequency: Literal["always", "never"]
    species: str
    region: str
    version: Literal["1.0", "2.0"]
    boxes: tuple[Box, ...]

    @property
    def file(self) -> str:
        return f"{self.region}_{self.frequency}_{self.species}.vnnlib"

    def violations(self) -> list[list[tuple[int, int]]]:
        """The ways to break the claim. Each lists pairs (a, b) with score a ≥ score b."""
        own = SPECIES.index(self.species)
        rivals = [other for other in range(len(SPECIES)) if other != own]
        if self.frequency == "always":
            return [[(rival, own)] for rival in rivals]
        return [[(own, rival) for rival in rivals]]


# The least and greatest lengths of all 150 flowers, and of the 50 setosas.
ANY_SEPAL = ((4.3, 7.9), (2.0, 4.4))
SETOSAS: Box = ((4.3, 5.8), (2.3, 4.4), (1.0, 1.9), (0.1, 0.6))
MEAN_SETOSA: Box = ((4.95, 5.05), (3.35, 3.45), (1.45, 1.55), (0.2, 0.3))
MEAN_VERSICOLOR: Box = ((5.7, 6.1), (2.6, 3.0), (4.1, 4.5), (1.2, 1.4))
MEAN_VIRGINICA: Box = ((6.4, 6.8), (2.8, 3.2), (5.4, 5.8), (1.9, 2.1))
SMALL_PETALS: Box = (*ANY_SEPAL, (1.0, 2.5), (0.1, 0.8))
MEDIUM_PETALS: Box = ((5.4, 7.0), (2.4, 3.2), (3.4, 4.4), (1.0, 1.4))
BORDER_PETALS: Box = ((5.6, 6.7), (2.5, 3.2), (4.5, 5.1), (1.4, 1.8))
LARGE_PETALS: Box = ((5.6, 7.2), (2.2, 3.4), (5.8, 6.9), (2.1, 2.5))
LONG_PETALS: Box = (*ANY_SEPAL, (4.7, 6.9), (0.8, 2.5))
SHORT_PETALS: Box = (*ANY_SEPAL, (1.0, 3.0), (0.1, 1.7))
NARROW_PETALS: Box = (*ANY_SEPAL, (1.0, 3.6), (0.1, 1.3))

CLAIMS = (
    Claim("always", "setosa", "mean_setosa", "1.0", (MEAN_SETOSA,)),
    Claim("always", "versicolor", "mean_versicolor", "2.0", (MEAN_VERSICOLOR,)),
    Claim("always", "virginica", "mean_virginica", "1.0", (MEAN_VIRGINICA,)),
    Claim("always", "setosa", "setosa_range", "2.0", (SETOSAS,)),
    Claim("always", "setosa", "small_petals", "1.0", (SMALL_PETALS,)),
    Claim("always", "versicolor", "medium_petals", "1.0", (MEDIUM_PETALS,)),
    Claim("always", "versicolor", "border_petals", "2.0", (BORDER_PETALS,)),
    Claim("never", "virginica", "border_petals", "1.0", (BORDER_PETALS,)),
    Claim("always", "virginica", "large_petals", "2.0", (LARGE_PETALS,)),
    Claim("never", "setosa", "long_petals", "1.0", (LONG_PETALS,)),
    Claim("never", "virginica", "short_petals", "2.0", (SHORT_PETALS,)),
    Claim("never", "virginica", "narrow_petals", "1.0", (NARROW_PETALS,)),
    Claim("never", "versicolor", "extreme_petals", "2.0", (SETOSAS, LARGE_PETALS)),
    Claim("never", "versicolor", "outer_petals", "1.0", (LARGE_PETALS, SHORT_PETALS)),
)


def write_properties(listing: Path) -> None:
    """Write instances.csv and, beside it, the properties and expected.csv."""
    folder = listing.parent
    layers = read_layers(folder / NETWORK)
    expected = ["index,property,verdict,lead\n"]
    for index, claim in enumerate(CLAIMS):
        (folder / claim.file).write_text(_vnnlib(claim))
        lead = _violation_lead(claim, layers)
        if abs(lead) < CLEAR_LEAD:
            raise RuntimeError(f"{claim.file} is too close to call: its lead is {lead}")
        expected.append(f"{index},{claim.file},{'sat' if lead > 0 else 'unsat'},{lead:.2f}\n")
    (folder / "expected.csv").write_text("".join(expected))
    listing.write_text("".join(f"{NETWORK},{claim.file},{TIMEOUT}\n" for claim in CLAIMS))


def _violation_lead(claim: Claim, layers: Layers) -> float:
    """Positive if the claim is false: by how much the scores break it at the worst input."""
    score = np.eye(len(SPECIES))
    return max(
        greatest_lead(
            layers,
            lower=np.array(box)[:, 0],
            upper=np.array(box)[:, 1],
            differences=np.array([score[a] - score[b] for a, b in pairs]),
        )
        for box in claim.boxes
        for pairs in claim.violations()
    )


def _vnnlib(claim: Claim) -> str:
    inputs, outputs = range(len(IRIS_FEATURES)), range(len(SPECIES))
    if claim.version == "1.0":
        x, y = [f"X_{i}" for i in inputs], [f"Y_{i}" for i in outputs]
        declarations = [f"(declare-const {name} Real)" for name in x + y]
    else:
        x, y = [f"lengths[0,{i}]" for i in inputs], [f"scores[0,{i}]" for i in outputs]
        declarations = [
            "(vnnlib-version <2.0>)",
            "(declare-network iris",
            f"  (declare-input lengths float32 [1,{len(x)}])",
            f"  (declare-output scores float32 [1,{len(y)}]))",
        ]
    region = [
        [
            bound
            for name, (lower, upper) in zip(x, box, strict=True)
            for bound in (f"(>= {name} {lower})", f"(<= {name} {upper})")
        ]
        for box in claim.boxes
    ]
    violations = [[f"(>= {y[a]} {y[b]})" for a, b in pairs] for pairs in claim.violations()]
    lines = [
        f"; Claim: in the region below, the network {claim.frequency} chooses {claim.species}.",
        f"; Inputs, in centimetres: {', '.join(IRIS_FEATURES)}.",
        f"; Outputs: the scores of {', '.join(SPECIES)}.",
        *declarations,
        "\n; The region.",
        *_assert_any(region),
        "\n; The violation.",
        *_assert_any(violations),
    ]
    return "\n".join(lines) + "\n"


def _assert_any(conjunctions: list[list[str]]) -> list[str]:
    if len(conjunctions) == 1:
        return [f"(assert {comparison})" for comparison in conjunctions[0]]
    parts = [f"(and {' '.join(part)})" if len(part) > 1 else part[0] for part in conjunctions]
    return ["(assert (or", *(f"  {part}" for part in parts), "))"]
