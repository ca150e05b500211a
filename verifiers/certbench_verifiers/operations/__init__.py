"""The operations of the graph. Each holds its own evaluation and bounding rules."""
