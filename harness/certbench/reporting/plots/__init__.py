"""Plots as Vega-Lite specifications, drawn alike in the report and as SVG and PDF."""
