"""The Python API, which `certbench` exports and the command line calls."""
