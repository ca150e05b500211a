"""Bounds whose slopes are improved by gradient ascent (α-CROWN; Xu et al., 2021)."""

from certbench_verifiers.goals.bounding import Method

TunedMethod = Method
