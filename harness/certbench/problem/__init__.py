"""Immutable records: questions, tasks, answers and result rows."""
