"""What an ONNX network computes."""
