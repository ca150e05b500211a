#!/usr/bin/env bash
# prepare_instance.sh v1 BENCHMARK ONNX VNNLIB
# Only checks that certbench is installed: a run leaves no process behind to clean up.
set -euo pipefail
if [[ $# -ne 4 || $1 != v1 ]]; then
    echo "usage: $0 v1 BENCHMARK ONNX VNNLIB" >&2
    exit 2
fi
PATH="$(cd "$(dirname "$0")" && pwd)/.venv/bin:$PATH"
certbench --version
