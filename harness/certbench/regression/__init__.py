"""Compares a run with its baseline."""

from certbench.regression.findings import Comparison, Finding, Gate, Policy, Status
from certbench.regression.runs import compare_results

__all__ = ["Comparison", "Finding", "Gate", "Policy", "Status", "compare_results"]
