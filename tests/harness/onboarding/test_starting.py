import csv
import tomllib

import numpy as np
import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

from certbench.cli import app
from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from certbench.problem.geometric import Geometric
from certbench.problem.radius import Radius
from tests.verifiers.models import Model


def classifier(path, shape=(1, 1, 4, 4), threshold=0.5):
    """The second class wins where the mean input is above the threshold."""
    model = Model(shape)
    mean = model.ReduceMean(model.Flatten("x"), [1])
    model.Gemm(mean, [[0.0, 1.0]], [threshold, 0.0])
    model.save(path)


def pictures(root, dark="dark", light="light", side=4):
    for name, shade in ((dark, 60), (light, 190)):
        (root / name).mkdir(parents=True)
        for number in range(6):
            Image.new("L", (side, side), shade + number).save(root / name / f"{number}.png")


def init(*arguments):
    return CliRunner().invoke(app, ["init", *arguments], catch_exceptions=False).output


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The trial starts a verifier, which takes seconds. test_support.py has it.
    monkeypatch.setattr("certbench.onboarding.starting.support_remarks", lambda *_: [])
    classifier(tmp_path / "net.onnx")
    return tmp_path


def test_a_suite_elsewhere_finds_files_with_awkward_names(folder):
    pictures(folder / 'mes "données"', 'a "dark"', "b\x1b[31m")
    (folder / "out").mkdir()
    said = init("net.onnx", 'mes "données"', "--out", "out/s.toml")
    assert "Clean accuracy: 100.0%, 12 of 12" in said
    assert "normalize is not set" in said
    instances = read_suite(folder / "out/s.toml").instances
    assert [one.question.sample.label for one in instances] == [0] * 6 + [1] * 6
    assert instances[0].question.ranges == [(-10, 10)]


@pytest.mark.parametrize("key", ["ball", "radius"])
def test_each_commented_question_works(folder, key):
    pictures(folder / "data")
    init("net.onnx", "data")
    text = (suite := folder / "suite.toml").read_text()
    suite.write_text(text.replace("\ntransform", "\n# transform").replace(f"# {key} =", f"{key} ="))
    assert type(read_suite(suite).instances[0].question).__name__.lower() == key


def test_nothing_is_overwritten(folder):
    pictures(folder / "data")
    (folder / "suite.toml").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        init("net.onnx", "data")
    assert (folder / "suite.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("threshold", "names", "key"),
    [(127.0, ("dark", "light"), "normalize"), (0.5, ("night", "day"), "classes")],
)
def test_the_advice_mends_a_low_accuracy(folder, threshold, names, key):
    classifier(folder / "net.onnx", threshold=threshold)
    pictures(folder / "data", *names)
    said = init("net.onnx", "data")
    assert f"Clean accuracy: {'50.0' if key == 'normalize' else '0.0'}%" in said
    [advice] = [line.strip() for line in said.splitlines() if line.startswith("  ")]
    assert advice.startswith(key)
    written = tomllib.loads((folder / "suite.toml").read_text())["benchmark"][0]
    assert written.get(key) != tomllib.loads(advice)[key]  # a guess is not applied
    assert "accuracy: 100.0%" in init("net.onnx", "data", "--set", advice, "--out", "b.toml")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("timeout=5", "set resize"),
        ("resze=4", "resize"),
        ("resize", "KEY=VALUE"),
        ("transform=Q(3)", "Q"),
        ("network=other.onnx", "arguments"),
    ],
)
def test_a_suite_that_would_not_run_is_not_left_behind(folder, setting, cause):
    pictures(folder / "data", side=8)
    with pytest.raises(InputError, match=cause):
        init("net.onnx", "data", "--set", setting)
    assert not (folder / "suite.toml").exists()
    assert "accuracy: 100.0%" in init("net.onnx", "data", "--set", "resize=4")


@pytest.mark.parametrize(
    ("shape", "cause"), [((8, 1, 4, 4), "batches of 8"), (("n", 1, "h", "w"), "height and width")]
)
def test_a_usual_slip_in_exporting_is_named(folder, shape, cause):
    classifier(folder / "net.onnx", shape)
    pictures(folder / "data")
    with pytest.raises(InputError, match=cause):
        init("net.onnx", "data")


def test_inputs_that_tf2onnx_leaves_unread_are_no_obstacle(folder):
    model = onnx.load(folder / "net.onnx")
    model.graph.input.append(onnx.helper.make_tensor_value_info("normalization/Sub/y:0", 1, [1]))
    onnx.save(model, folder / "net.onnx")
    pictures(folder / "data")
    with pytest.raises(InputError, match="takes one tensor"):
        init("net.onnx", "data")
    model.producer_name = "tf2onnx"
    onnx.save(model, folder / "net.onnx")
    assert "accuracy: 100.0%" in init("net.onnx", "data")


def test_an_unreadable_picture_is_reported(folder):
    pictures(folder / "data")
    (folder / "data/dark/0.png").write_bytes(b"")
    said = init("net.onnx", "data")
    assert "1 input cannot be read" in said
    assert "11 of 11" in said


def test_a_large_file_whose_classes_take_turns_is_sampled_from_all(folder):
    labels = np.arange(400) % 2
    np.savez("data.npz", images=np.ones((400, 4, 4)) * labels[:, None, None], labels=labels)
    init("net.onnx", "data.npz")
    questions = [one.question for one in read_suite(folder / "suite.toml").instances]
    assert 50 < len(questions) <= 100
    assert {(type(one), one.sample.label) for one in questions} == {(Geometric, 0), (Geometric, 1)}


def test_a_table_is_asked_for_radii(folder):
    classifier(folder / "net.onnx", (1, 2))
    (folder / "data.csv").write_text("a,b,label\n-3.5,0.1,0\n2.5,7.5,1\n0.1,0.2,1\n")
    assert "66.7%, 2 of 3" in init("net.onnx", "data.csv")
    question = read_suite(folder / "suite.toml").instances[0].question
    assert isinstance(question, Radius)
    assert not question.clip


def samples_of(suite):
    found = (one.question.sample for one in read_suite(suite).instances)
    return [(sample.values.ravel().tolist(), sample.label) for sample in found]


@pytest.mark.parametrize(
    ("shape", "header", "settings"),
    [
        ((1, 4), ["a", "b", "c", "d", "label"], []),
        ((1, 4), ["x", "X", 'é "1"', "long " * 30 + "name", "kind"], ["--set", "label_column=-1"]),
        ((1, 1, 2, 2), ["p0", "p1", "p2", "p3", "digit"], ["--set", "label_column=4"]),
    ],
)
def test_reordered_columns_give_the_same_samples(folder, shape, header, settings):
    classifier(folder / "net.onnx", shape)
    rows = [header, [0.1, 0.2, 0.3, 0.4, 0], [0.9, 0.8, 0.7, 0.6, 1]]

    def write(order):
        with (folder / "data.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([row[at] for at in order] for row in rows)

    write(range(5))
    assert "by position" not in init("net.onnx", "data.csv", *settings)
    write([4, 2, 0, 3, 1])
    assert samples_of(folder / "suite.toml") == [(row[:4], row[4]) for row in rows[1:]]
    rows[0] = ["other", *header[1:]]
    rows[0][2] = "renamed"
    write(range(5))
    with pytest.raises(InputError, match="must name one column"):
        read_suite(folder / "suite.toml")


def test_row_numbers_are_not_pinned(folder):
    classifier(folder / "net.onnx", (1, 2))
    (folder / "data.csv").write_text(",a,b,label\n0,-3.5,0.1,0\n1,2.5,7.5,1\n")
    init("net.onnx", "data.csv")
    assert samples_of(folder / "suite.toml") == [([-3.5, 0.1], 0), ([2.5, 7.5], 1)]


@pytest.mark.parametrize("header", ["", "a,a,label\n"])
def test_columns_without_names_of_their_own_are_pointed_out(folder, header):
    classifier(folder / "net.onnx", (1, 2))
    (folder / "data.csv").write_text(f"{header}-3.5,0.1,0\n2.5,7.5,1\n")
    assert "by position" in init("net.onnx", "data.csv")


def test_classes_are_pinned_though_a_folder_is_empty(folder):
    pictures(folder / "data")
    for file in (folder / "data/dark").iterdir():
        file.unlink()
    init("net.onnx", "data")
    (folder / "data/dark").rename(folder / "data/night")
    assert {label for _, label in samples_of(folder / "suite.toml")} == {1}
