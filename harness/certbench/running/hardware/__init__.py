"""The cores, memory and GPUs that jobs may use."""
