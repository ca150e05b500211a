"""`certbench supports`, which says what `verify` can do with its default verifier."""

from typing import Annotated

import typer

from certbench.errors import InputError

# The harness cannot import a verifier to ask it. Tests hold this table to what `auto` does.
CAPABILITIES = {
    "--onnx-opset-versions": "7 21",
    # The standard keeps the float types for solvers whose proofs model floating-point inference.
    "--onnx-element-types": "real",
    "--onnx-operators": """
        Abs Add AveragePool BatchNormalization Cast CastLike Clip Concat Constant ConstantOfShape
        Conv Cos Div Dropout Expand Flatten Gather GatherND Gemm GlobalAveragePool GlobalMaxPool
        HardSigmoid HardSwish Identity LeakyRelu MatMul Max MaxPool Min Mul Neg PRelu Pad Pow
        Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Shape Sigmoid Sign Sin
        Slice Split Squeeze Sub Sum Tanh Tile Transpose Unsqueeze
    """,
    "--vnnlib-versions": "1.0 2.0",
    "--hidden-node-theories": "NH",
    "--multiple-input-output-theories": "SIO MIO",
    "--multiple-network-theories": "SNET MENET MINET MNET",
    "--multiple-node-comparison-theories": "SNC MNC",
    "--arithmetic-complexity-theories": "BND OUTC LIN",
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
    print(*CAPABILITIES[capability].split(), sep="\n")
