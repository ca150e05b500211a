"""Makes `python -m certbench` the same as `certbench`."""

from certbench.cli import main

main()
