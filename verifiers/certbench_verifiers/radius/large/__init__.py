"""l2 radii of ReLU networks with thousands of neurons. See docs/methods/l2-large.md."""

from certbench_verifiers.radius.large.rounds import raise_radius, suits

__all__ = ["raise_radius", "suits"]
