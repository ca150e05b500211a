"""Says how to repair a file that onnxruntime refuses."""

import re
import shlex

from certbench.problem.network import Network

_OLDEST_OPSET = 7  # that onnxruntime implements in full
_RANKS = {
    r"Op \(Gemm\).* rank |Gemm node.*NumDimensions": (
        "put a Flatten node before each Gemm whose input is not a matrix"
    ),
    r"Op \(Conv\).* dimensions|Conv node.*num_dims": (
        "put a Reshape node before each Conv whose input has fewer axes than its weights, to the"
        " shape [1, channels, height, width]"
    ),
}


def repair_advice(network: Network, error: str) -> str:
    """Sentences to follow onnxruntime's `error`, or "" if the fault is none that is known."""
    opsets = [item for item in network.model.opset_import if item.domain in ("", "ai.onnx")]
    steps = [step for fault, step in _RANKS.items() if re.search(fault, error)]
    if found := re.search(r"max supported IR version: (\d+)", error):
        steps.append(_upgrade_or(network, f"m.ir_version = {found[1]}"))
    elif found := re.search(r"support for domain ai\.onnx is till opset (\d+)", error):
        steps.append(_upgrade_or(network, _conversion(int(found[1]))))
    elif any(item.version < _OLDEST_OPSET for item in opsets):
        steps.append(f"convert it to a newer opset with {_command(network, _conversion(13))}")
    elif "Unrecognized attribute: broadcast" in error:
        steps.append("convert the original from its own opset, not by changing the opset's number")
    return f". To repair it, {', and then '.join(steps)}" if steps else ""


def _conversion(opset: int) -> str:
    return (
        f"m = onnx.version_converter.convert_version(onnx.shape_inference.infer_shapes(m), {opset})"
    )


def _upgrade_or(network: Network, change: str) -> str:
    return f"upgrade onnxruntime, or lower the file's version with {_command(network, change)}"


def _command(network: Network, change: str) -> str:
    source = "gzip.open(sys.argv[1])" if network.path.suffix.lower() == ".gz" else "sys.argv[1]"
    code = f"import gzip, onnx, sys; m = onnx.load({source}); {change}; onnx.save(m, sys.argv[2])"
    files = (
        network.path,
        network.path.with_name(f"repaired-{network.path.name.removesuffix('.gz')}"),
    )
    return f'`python -c "{code}" {shlex.join(map(str, files))}`'
