"""A benchmark harness and competition runner for neural-network verification."""
