import re
import subprocess
import sys

import pytest

import certbench
from tests.locations import ROOT

# Like a notebook's kernel, it has imported torch and has a thread and an event loop running.
BUSY_HOST = """
import asyncio, threading, torch
torch.ones(300, 300) @ torch.ones(300, 300)
threading.Thread(target=threading.Event().wait, daemon=True).start()
print("the script began")
async def cell():
    exec(open("examples.py").read(), {})
asyncio.run(cell())
"""


def test_the_manuals_examples_run_in_a_busy_script_without_a_main_guard(tmp_path):
    manual = (ROOT / "docs/python-api.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "examples.py").write_text("\n".join([*examples, "print('the examples ended')"]))
    (tmp_path / "host.py").write_text(BUSY_HOST)
    (tmp_path / "instances").symlink_to(ROOT / "instances")
    done = subprocess.run([sys.executable, "host.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("the script began") == done.stdout.count("the examples ended") == 1


def test_the_whole_api_loads_without_torch():
    script = "import sys; from certbench import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "certbench.api.results" in loaded
    assert not {"torch", "certbench_verifiers", "pandas"} & set(loaded)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Path'"):
        _ = certbench.Path
