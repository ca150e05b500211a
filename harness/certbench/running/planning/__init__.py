"""Decides which jobs a command runs, and which stored rows it keeps."""
