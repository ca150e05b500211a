"""Sound bounds on the values of a graph over batches of regions."""
