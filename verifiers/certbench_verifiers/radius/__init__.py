"""The distance from a labelled input to the nearest one that is classified otherwise."""
