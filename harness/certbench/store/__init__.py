"""A run's folder: its results in SQLite, and a log for each job."""
