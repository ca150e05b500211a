"""Branch and bound on inputs, neurons and parameters."""
