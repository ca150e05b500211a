"""Projects on disk, with mock tools and environments, and a harness that runs their suites."""

import subprocess
import sys
import tomllib
import venv

from certbench.problem.suite import Instance, VerifierEntry
from certbench.running.job import Job
from certbench.running.process.executor import Executor
from tests.harness.running.jobs import MIB, SLOT, make_instance

BENCHMARK = "[[benchmark]]\nname = 'b'\ninstances = 'instances.csv'\nexpected = 'truth.tsv'\n"
SITE = f"lib/python3.{sys.version_info.minor}/site-packages"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        if text.startswith("#!"):
            (root / name).chmod(0o755)


def make_environment(folder, modules=None):
    venv.create(folder, symlinks=True)
    write(folder / SITE, modules or {})


def make_suite(root, tables):
    """Its one instance is `unsat`. The verifier to run is called `mine`."""
    write(
        root,
        {
            "suite.toml": BENCHMARK + tables,
            "instances.csv": "net.onnx,property.vnnlib,20\n",
            "truth.tsv": "index\tverdict\n0\tunsat\n",
        },
    )
    make_instance(root)


def entry_of(root, name="mine"):
    settings = tomllib.loads((root / "suite.toml").read_text())["verifier"][name]
    use = settings.pop("use")
    use = str(root / use) if use.endswith(".py") else use
    return VerifierEntry(name, use, settings, folder=str(root))


def describe(root):
    """In a new server, as a new run would."""
    with Executor([]) as executor:
        return executor.describe(entry_of(root))


def run(executor, root, log, name="mine"):
    """The answer and the log."""
    instance = Instance("b", 0, "b", {"": root / "net.onnx"}, root / "property.vnnlib", 20.0)
    executor.expect([])
    outcome = executor.run(Job(instance, entry_of(root, name), 4096 * MIB), SLOT, log)
    return outcome.answer, log.read_text()


def certbench(root, *arguments):
    command = [sys.executable, "-m", "certbench", *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
