"""ONNX networks as a small graph of operations on flat vectors."""
