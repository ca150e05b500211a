"""Verifiers that are other programs, and the sandbox that they run in."""
