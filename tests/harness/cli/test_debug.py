import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from certbench.cli.new_adapter import new_adapter


@pytest.mark.parametrize(
    ("fault", "keys", "status", "shown"),
    [("raises", "p clue\nq\n", 1, "(Pdb) 42"), ("pauses", "p task.seed\nc\n", 0, "(Pdb) 7")],
)
def test_the_debugger_sees_the_verifiers_frame(workspace, fault, keys, status, shown):
    new_adapter(str(workspace / "mine"))
    shutil.copy(Path(__file__).with_name("faulty.py"), workspace)
    arguments = f"-m certbench debug toy -v faulty.py --index 0 --seed 7 --set faulty.fault={fault}"
    command = [sys.executable, *arguments.split()]
    done = subprocess.run(command, input=keys, cwd=workspace, text=True, capture_output=True)
    assert done.returncode == status
    assert shown in done.stdout


def test_a_benchmarks_settings_apply_and_the_witness_is_replayed(workspace, certbench):
    (workspace / "s.toml").write_text(
        '[[benchmark]]\nname = "a"\ninstances = "toy/instances.csv"\n'
        '[[benchmark]]\nname = "b"\ninstances = "toy/instances.csv"\n'
        '[verifier.x]\nuse = "scripted.py"\n[verifier.x.benchmark.b]\npoint = [0.25]\n'
    )
    assert "The witness replays" in certbench("debug s.toml --benchmark a --index 0")[0]
    stdout, _ = certbench("debug s.toml --benchmark b --index 0", status=1)
    assert stdout.startswith("rejected: the witness misses the violation by 0.25")
    assert "--benchmark: a, b" in certbench("debug s.toml --index 0", status=2)[1]
    assert "3 instances with --index" in certbench("debug s.toml --benchmark a", status=2)[1]
