"""The report: one HTML file that works offline."""

from certbench.reporting.html.page import write_report

__all__ = ["write_report"]
