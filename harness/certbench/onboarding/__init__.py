"""Helps with files that are new to certbench: what they hold, who takes them, and a first suite."""
