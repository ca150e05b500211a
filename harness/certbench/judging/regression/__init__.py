"""Compares a run with its baseline."""

from certbench.judging.regression.findings import Comparison, Finding, Gate, Policy, Status
from certbench.judging.regression.runs import compare_results

__all__ = ["Comparison", "Finding", "Gate", "Policy", "Status", "compare_results"]
