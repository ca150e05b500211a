"""VNN-COMP's lists of instances, results and rules."""
