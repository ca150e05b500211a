"""A benchmark harness and competition runner for neural-network verification."""

import os

# Importing onnxruntime would otherwise start a thread that reports usage to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
