"""How long the command takes to start."""

import subprocess
import sys
from pathlib import Path


def test_help_takes_under_300_milliseconds(benchmark):
    command = [Path(sys.executable).with_name("certbench"), "--help"]
    benchmark.pedantic(subprocess.check_output, [command], rounds=10, warmup_rounds=1)
    assert benchmark.stats["median"] < 0.3
