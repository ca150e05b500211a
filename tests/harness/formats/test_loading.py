import csv

import numpy as np
import onnx
import pytest
from onnx import helper

from certbench.errors import InputError, UnsupportedError
from certbench.formats.loading import load_question
from certbench.formats.suites.reading import read_suite
from certbench.problem.ball import Ball
from certbench.problem.sample import Sample
from certbench.problem.suite import Broken, Instance
from tests.harness.formats.builders import linear, model, write
from tests.locations import CASES, REFERENCE_DATA, needs_reference_data


def load(networks, question):
    return load_question(Instance("b", 0, "the image", networks, question, 1.0))


def declare(name, inputs="[1,2]", link=""):
    return (
        f"(declare-network {name} {link} (declare-input x{name} real {inputs})"
        f" (declare-output y{name} real [2]))"
    )


@pytest.fixture
def query(tmp_path):
    return lambda *networks: write(
        tmp_path / "p.vnnlib", f"(vnnlib-version <2.0>){''.join(networks)}(assert (< yf[0] 0))"
    )


@pytest.fixture
def files(tmp_path):
    return [write(tmp_path / f"{scale}.onnx", linear(scale * np.eye(2))) for scale in (1, 2)]


def test_exactly_the_bad_cases_are_refused():
    for case in csv.DictReader((CASES / "expected.csv").read_text().splitlines()):
        arguments = {"": CASES / case["onnx"]}, CASES / case["vnnlib"]
        if case["expected"] == "error":
            with pytest.raises(InputError, match=arguments[1].stem):
                load(*arguments)
        else:
            networks, question = load(*arguments)
            assert [each.input_size for each in networks.values()] == [question.input_size]


def test_networks_bind_by_name_in_declaration_order(query, files):
    assert list(load({"": files[0]}, query(declare("f")))[0]) == ["f"]
    pair = query(declare("f"), declare("g", link="(isomorphic-to f)"))
    networks, _ = load({"g": files[0], "f": files[1]}, pair)
    assert [(name, each.path) for name, each in networks.items()] == [
        ("f", files[1]),
        ("g", files[0]),
    ]
    for names in ([""], ["f"], ["f", "h"], ["f", "g", "h"]):
        with pytest.raises(InputError, match=r"needs networks \[f, g\]"):
            load(dict.fromkeys(names, files[0]), pair)


def test_an_equal_network_reuses_its_twin(query, files):
    pair = query(declare("f"), declare("g", link="(equal-to f)"))
    for names in ([""], ["f"], ["f", "g"]):
        networks, _ = load(dict.fromkeys(names, files[0]), pair)
        assert networks["g"] is networks["f"]
    with pytest.raises(InputError, match="differs"):
        load({"f": files[0], "g": files[1]}, pair)


def test_transposed_axes_do_not_fit(query, tmp_path):
    networks = {"": write(tmp_path / "n.onnx", linear(np.ones((6, 2)), (1, 2, 3)))}
    assert load(networks, query(declare("f", "[6]")))[1].input_size == 6
    with pytest.raises(InputError, match=r"'xf' \[1, 3, 2\], but .* 'x' \[1, 2, 3\]"):
        load(networks, query(declare("f", "[1,3,2]")))


def test_a_ball_of_integers_is_unsupported(tmp_path):
    network = model([helper.make_node("Neg", "x", "y")], {}, element_type=onnx.TensorProto.INT32)
    with pytest.raises(UnsupportedError, match="int32"):
        load({"": write(tmp_path / "n.onnx", network)}, Ball(Sample(np.zeros(2), 0), "l2", 1, True))


def test_a_tensor_that_is_declared_whole_must_be_so(query, files):
    with pytest.raises(InputError, match=r"xf as int64, but 'x' of .* is float32"):
        load({"": files[0]}, query(declare("f").replace("real", "int64", 1)))


@pytest.mark.parametrize(
    ("values", "label", "cause"),
    [
        ([0, 0, 0], 0, r"shape \[3\]"),
        ([0, 0], 2, "label 2"),
        ([0, 0], -1, "label -1"),
        ([0, 1.5], 0, "clipping range"),
        ([0, np.nan], 0, "not finite"),
    ],
)
def test_balls_that_do_not_fit(files, values, label, cause):
    with pytest.raises(InputError, match=cause):
        load({"": files[0]}, Ball(Sample(np.array(values, float), label), "l2", 0.1, True))


def test_a_broken_row_gives_its_reason():
    with pytest.raises(InputError, match="line 3"):
        load({}, Broken("line 3"))


@needs_reference_data
def test_competition_benchmarks_load():
    tables = sorted(REFERENCE_DATA.glob("vnncomp/*/instances.csv"))
    assert tables
    for table in tables:
        instances = read_suite(table.parent).instances
        assert len(instances) == len(table.read_text().strip().splitlines())
        for instance in instances[::10]:
            networks, question = load_question(instance)
            assert sum(each.output_size for each in networks.values()) == question.output_size
