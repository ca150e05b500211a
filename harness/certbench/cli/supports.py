"""`certbench supports`, which says what `verify` can do with its default verifier."""

from collections.abc import Callable
from typing import Annotated

import typer

from certbench.errors import InputError


def _operators() -> str:
    from certbench.network.operators import OPERATORS

    return " ".join(sorted(OPERATORS))


# The harness cannot import a verifier to ask it. Tests hold this table to what `auto` does.
CAPABILITIES: dict[str, str | Callable[[], str]] = {
    "--onnx-opset-versions": "7 21",
    # The standard keeps the float types for solvers whose proofs model floating-point inference.
    "--onnx-element-types": "real",
    "--onnx-operators": _operators,
    "--vnnlib-versions": "1.0 2.0",
    "--hidden-node-theories": "NH H",
    "--multiple-input-output-theories": "SIO MIO",
    "--multiple-network-theories": "SNET MENET MINET MNET",
    "--multiple-node-comparison-theories": "SNC MNC",
    "--arithmetic-complexity-theories": "BND OUTC LIN POLY",
    # Disjuncts over one box share their bounds, so splitting a query beforehand only costs time.
    "--optimised-disjunctive-reasoning": "true",
    "--serialise-assignments": "true",
    "--unsat-proofs": "false",
}


def supports(
    capability: Annotated[str, typer.Argument(metavar="CAPABILITY", help=", ".join(CAPABILITIES))],
) -> None:
    """Answer a capability query of the VNN-LIB 2.0 command line."""
    if capability not in CAPABILITIES:
        raise InputError(
            f"unknown capability {capability!r}: choose from {', '.join(CAPABILITIES)}"
        )
    reply = CAPABILITIES[capability]
    print(*(reply() if callable(reply) else reply).split(), sep="\n")
