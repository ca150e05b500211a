"""Asks a verifier about a small network and a formula that has no box of its own."""

import onnx

from certbench_verifiers.auto import Auto
from tests.verifiers.tasks import answer_of, load_task


def task_of(folder, model, formula, outputs=1):
    """`model` is a `Model` or a finished ONNX one, with one input of 1 × n."""
    proto = model if isinstance(model, onnx.ModelProto) else model.proto()
    onnx.save(proto, folder / "n.onnx")
    inputs = proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{i}" for i in range(outputs)]
    declarations = "".join(f"(declare-const {name} Real)" for name in names)
    (folder / "p.vnnlib").write_text(f"{declarations}(assert (and {formula}))")
    return load_task(folder / "n.onnx", folder / "p.vnnlib", budget=100_000)


def ask(folder, model, formula, outputs=1, verifier=None):
    return answer_of(verifier or Auto(), task_of(folder, model, formula, outputs))
