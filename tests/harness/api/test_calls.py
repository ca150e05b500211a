from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import certbench
from certbench.running.process import client
from certbench.store.writing import open_run
from tests.harness.running.jobs import MOCKS
from tests.harness.toy import identity_network, make_row, threshold_property

SCRIPTED = Path(__file__).parent.parent / "cli/scripted.py"
BRACKETING = SCRIPTED.with_name("bracketing.py")


@pytest.fixture(scope="module")
def engine():
    with certbench.Engine(SCRIPTED, {"point": np.array([0.75])}, seed=np.int64(3)) as engine:
        yield engine


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    identity_network(tmp_path / "net.onnx")
    for name, threshold in [("easy", 0.5), ("hard", 0.9)]:
        threshold_property(tmp_path / f"{name}.vnnlib", threshold)
    Path("instances.csv").write_text("net.onnx,easy.vnnlib,60\nnet.onnx,hard.vnnlib,60\n")


def test_paths_follow_the_current_folder_and_any_thread_may_ask(engine, toy):
    with ThreadPoolExecutor() as pool:
        result = pool.submit(engine.verify, "net.onnx", "easy.vnnlib").result()
    assert (result.verdict, result.certified, result.row["statistics.seed"]) == ("sat", False, 3)
    assert result.counterexample.tolist() == result.outputs.tolist() == [0.75]
    with pytest.raises(TypeError, match="certified"):
        bool(result)


def test_failures_are_exceptions(engine, toy):
    with pytest.raises(certbench.VerifierError, match="misses the violation"):
        engine.verify("net.onnx", "hard.vnnlib")
    with pytest.raises(certbench.InputError, match=r"missing\.onnx"):
        engine.verify("missing.onnx", "easy.vnnlib")
    pair = identity_network(Path("pair.onnx"), 2)
    with pytest.raises(certbench.InputError, match="x has label 2"):
        engine.verify(pair, certbench.ball([0.75, 0.25], 2, 0.1))
    assert engine.verify(pair, certbench.ball([0.75, 0.25], 1, 0.1)).verdict == "misclassified"


def test_an_engine_outlives_an_interrupt_but_not_its_closing(toy, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with certbench.Engine(SCRIPTED) as engine:
        assert engine._executor._client.containment
        with monkeypatch.context() as patch:
            patch.setattr(client, "receive", interrupt)
            with pytest.raises(KeyboardInterrupt):
                engine.verify("net.onnx", "easy.vnnlib")
        assert engine.verify("net.onnx", "easy.vnnlib").verdict == "sat"
    with pytest.raises(certbench.InputError, match="closed"):
        engine.verify("net.onnx", "easy.vnnlib")


def test_an_engine_prepares_again_if_only_the_file_of_weights_changes(toy):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 1] x) => (float[1, 1] y) { y = Mul(x, w) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), "w"))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    with certbench.Engine(MOCKS / "preparing.py", {"tally": "tally"}) as engine:
        for weight in (1, 1, 2):
            np.float32([weight]).tofile("w.bin")
            engine.verify("net.onnx", "easy.vnnlib")
    assert Path("tally").read_text() == "xx"


def test_a_bound_above_its_own_witness_is_not_returned(tmp_path):
    network = identity_network(tmp_path / "pair.onnx", 2)
    question = certbench.radius([0.75, 0.25], 0, "linf")
    result = certbench.verify(network, question, BRACKETING)
    assert (result.radius_lower, result.radius_upper) == (0.125, 0.375)
    assert result.counterexample.tolist() == [0.375, 0.625]
    with pytest.raises(certbench.VerifierError, match="contradicts"):
        certbench.verify(network, question, BRACKETING, {"lower": 0.5})


def test_a_run_from_a_thread_is_silent_and_keeps_failures_as_rows(toy, capfd):
    settings = {"scripted": {"point": (0.75,)}}
    with ThreadPoolExecutor() as pool:
        run = pool.submit(certbench.run, "instances.csv", SCRIPTED, settings=settings).result()
    assert [row["verdict"] for row in run.rows] == ["sat", "rejected"]
    assert certbench.load(run) == run.rows
    assert certbench.leaderboard(run).rows[0]["falsified"] == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "option", [{"jobs": 1.5}, {"seed": -1}, {"budget": 0}, {"sample": -1}, {"memory": 4}]
)
def test_bad_options_are_refused_before_anything_is_written(toy, option):
    with pytest.raises(certbench.InputError, match=next(iter(option))):
        certbench.run("instances.csv", SCRIPTED, **option)
    assert not Path("results").exists()


def test_a_misspelt_option_is_not_ignored(toy):
    with pytest.raises(TypeError, match="did you mean 'timeout'"):
        certbench.run("instances.csv", timeuot=1)


def test_a_review_with_a_lost_certificate_is_false(tmp_path):
    for verdict in ("unsat", "unknown"):
        with open_run(tmp_path / verdict) as writer:
            writer.add(make_row(verdict=verdict))
    review = certbench.compare(tmp_path / "unsat", tmp_path / "unknown")
    assert not review
    assert [failure.row.key for failure in review.failures] == [("toy", 0, "a")]
    assert "<failure" in review.text("junit")
    assert certbench.compare(tmp_path / "unknown", tmp_path / "unsat")


def test_loading_a_partial_run_warns(tmp_path):
    with open_run(tmp_path) as writer:
        writer.begin({}, {("toy", 1, "a"): ""}, [])
        writer.add(make_row())
    with pytest.warns(UserWarning, match="1 job still"):
        assert len(certbench.load(tmp_path)) == 1
