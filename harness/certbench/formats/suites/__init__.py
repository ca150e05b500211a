"""Suites: which instances to run, and with which verifiers."""
