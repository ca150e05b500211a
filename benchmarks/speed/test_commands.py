"""Each command from start to exit, and each call of the Python API, on small and large inputs."""

import itertools
import shlex
import subprocess
import sys
from contextlib import chdir

import numpy as np
import onnx.parser
import pytest

import certbench
from tests.harness.toy import identity_network, threshold_property
from tests.locations import ROOT

IMAGES = 5000
WIDTH = 3500  # of the large network, whose file has 49 MB
SUITE = f"""
[[benchmark]]
name = "balls"
network = "{ROOT / "instances/mnist/dense_plain.onnx"}"
images = "images.npz"
ball = {{ norm = "linf", epsilon = 0.01 }}
timeout = 10
"""
RUN = "run suite.toml -v interval --select 0:100"


def large_network(path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 1] x) => (float[1, 1] y) {
            a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w) }""")
    random = np.random.default_rng(0)
    for name, shape in {"u": (1, WIDTH), "v": (WIDTH, WIDTH), "w": (WIDTH, 1)}.items():
        weights = random.random(shape, np.float32) / shape[0]  # so that y is at most 1
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def command(arguments):
    words = [sys.executable, "-m", "certbench", *shlex.split(arguments)]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module", autouse=True)
def workspace(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("commands")):
        identity_network(folder / "small.onnx")
        large_network(folder / "large.onnx")
        threshold_property(folder / "holds.vnnlib", 2)
        with np.load(ROOT / "instances/mnist/held_out.npz") as data:
            drawn = np.random.default_rng(0).integers(len(data["labels"]), size=IMAGES)
            np.savez("images.npz", images=data["images"][drawn], labels=data["labels"][drawn])
        (folder / "suite.toml").write_text(SUITE)
        command("new-adapter mine")
        command(f"{RUN} --out done")
        command("run iris -v interval --select 0:10 --out iris")
        command("export iris --format vnncomp")
        yield


COMMANDS = {
    "--help": "leaderboard",
    "supports --unsat-proofs": "false",
    "list": "auto",
    "verify holds.vnnlib --network small.onnx": "unsat",
    "verify holds.vnnlib --network large.onnx": "unsat",
    "run suite.toml --dry-run": f"{IMAGES:,} instances",
    RUN + " --out fresh{round}": "100 jobs to run",
    RUN + " --out done": "100 already done",
    "debug suite.toml --index 0": "sat",
    "check mine.py": "mine passed",
    "export done": "balls",
    "import iris/vnncomp --out imported{round}": "Imported 10 rows",
    "leaderboard done": "interval",
    "compare done done": "100 unchanged",
    "report done": "Wrote",
}


@pytest.mark.benchmark(group="commands")
@pytest.mark.parametrize("arguments", COMMANDS)
def test_command(benchmark, arguments):
    lines = (arguments.format(round=number) for number in itertools.count())
    assert COMMANDS[arguments] in benchmark.pedantic(lambda: command(next(lines)), rounds=2)


@pytest.mark.benchmark(group="Python API")
@pytest.mark.parametrize("network", ["small.onnx", "large.onnx"])
def test_a_further_call_of_verify(benchmark, network):
    arguments = (network, "holds.vnnlib")
    assert benchmark.pedantic(certbench.verify, arguments, rounds=2, warmup_rounds=1).certified


@pytest.mark.benchmark(group="Python API")
def test_an_engine_on_one_more_ball(benchmark):
    ball = certbench.ball([6.1, 2.8, 4.0, 1.3], label=1, epsilon=0.001)
    with certbench.Engine() as engine:
        arguments = (ROOT / "instances/iris/dense.onnx", ball)
        assert benchmark.pedantic(engine.verify, arguments, rounds=10, warmup_rounds=1).certified


CALLS = {
    "run": lambda: len(certbench.run("suite.toml", "interval", select="0:100", out="done").rows),
    "load": lambda: len(certbench.load("done")),
    "leaderboard": lambda: certbench.leaderboard("done").rows,
    "compare": lambda: certbench.compare("done", "done").passed,
    "report": lambda: certbench.report("done").stat().st_size,
}


@pytest.mark.benchmark(group="Python API")
@pytest.mark.parametrize("name", CALLS)
def test_a_call_on_a_finished_run(benchmark, name):
    assert benchmark.pedantic(CALLS[name], rounds=2)
