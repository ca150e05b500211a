"""l2 radii of ReLU networks with thousands of neurons. See docs/methods/l2-large.md."""

from certbench_verifiers.programs.l2_large.rounds import raise_radius, suits

__all__ = ["raise_radius", "suits"]
