"""Describes the machine and software behind a run."""

import platform
import re
import sys
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path

import psutil

_PACKAGES = ("certbench", "numpy", "onnx", "onnxruntime", "torch")
_ENVIRONMENT = re.compile(r"(\.environment\s*=).*", re.DOTALL)  # --set may give a tool a secret


def provenance() -> dict[str, object]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": [_ENVIRONMENT.sub(r"\1[hidden]", word) for word in sys.argv],
        "directory": str(Path.cwd()),
        "machine": machine(),
        "versions": {"python": platform.python_version()}
        | {name: found.version for name in _PACKAGES for found in distributions(name=name)},
    }


def machine() -> dict[str, object]:
    return {
        "host": platform.node(),
        "system": platform.platform(),
        "processor": processor(),
        "cores": psutil.cpu_count(),
        "memory": psutil.virtual_memory().total,
    }


def processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return model[1] if model else platform.machine()
