"""Labelled images and tables of features."""
