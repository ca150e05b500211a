#!/usr/bin/env bash
# run_instance.sh v1 BENCHMARK ONNX VNNLIB RESULT_FILE TIMEOUT
# CERTBENCH_OPTIONS holds further options of `certbench verify`, such as "--device cuda".
set -euo pipefail
if [[ $# -ne 6 || $1 != v1 ]]; then
    echo "usage: $0 v1 BENCHMARK ONNX VNNLIB RESULT_FILE TIMEOUT" >&2
    exit 2
fi
PATH="$(cd "$(dirname "$0")" && pwd)/.venv/bin:$PATH"
# An earlier instance's answer must not stand if this run is killed.
echo unknown >"$5"
# shellcheck disable=SC2086
if answer=$(certbench verify --network="$3" --timeout="$6" ${CERTBENCH_OPTIONS:-} -- "$4"); then
    [[ $answer == timed-out ]] && answer=timeout
    printf '%s\n' "$answer" >"$5"
else
    echo error >"$5"
    exit 1
fi
