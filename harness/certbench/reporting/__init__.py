"""Turns stored rows into tables and exports."""
