#!/usr/bin/env bash
# install_tool.sh v1
# Installs certbench into .venv beside this script. PYTHON names a Python 3.11 or later.
set -euo pipefail
if [[ $# -ne 1 || $1 != v1 ]]; then
    echo "usage: $0 v1" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
"${PYTHON:-python3}" -m venv "$here/.venv"
cd "$here/.."
"$here/.venv/bin/pip" install --constraint constraints.txt .
