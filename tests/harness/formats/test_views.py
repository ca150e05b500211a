"""Files as exporters write them. In every network here, the hidden z is x₀ − x₁."""

import tomllib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from typer.testing import CliRunner

import certbench
from certbench.adapters.external.exchange import write_files
from certbench.cli import app
from certbench.errors import InputError
from certbench.formats.loading import load_question, read_classifier
from certbench.formats.onnx_file import read_network
from certbench.formats.suites.reading import read_suite
from certbench.formats.vnnlib import read_property
from certbench.network.runtime import Runtime, evaluate
from certbench.problem.ball import Ball
from certbench.problem.sample import Sample
from certbench.problem.suite import Instance
from certbench.problem.task import Task
from tests.harness.formats.builders import model, write

POINT = np.array([3.0, 1.0])
SIGMOID = 1 / (1 + np.exp(-2))


def node(operator, inputs, outputs, **attributes):
    domain = "ai.onnx.ml" if onnx.defs.has(operator, "ai.onnx.ml") else ""
    return helper.make_node(operator, inputs.split(), outputs.split(), domain=domain, **attributes)


def network(*nodes, outputs=(None, 1)):
    weights = {"w": [[1], [-1]], "one": 1, "two": 2}
    made = model([node("MatMul", "x w", "z"), *nodes], weights, (None, 2), outputs)
    made.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return made


def scikit_learn(classes, zipped=True):
    """As skl2onnx writes an MLPClassifier of two classes."""
    is_text = isinstance(classes[0], str)
    kind = TensorProto.STRING if is_text else TensorProto.INT64
    made = network(
        node("Sigmoid", "z", "p"),
        node("Sub", "one p", "q"),
        node("Concat", "q p", "y", axis=1),
        node("ArgMax", "y", "best", axis=1),
        node("ArrayFeatureExtractor", "classes best", "chosen"),
        node("Reshape", "chosen flat", "label"),
        outputs=(None, 2),
    )
    made.producer_name, graph = "skl2onnx", made.graph
    graph.initializer.append(helper.make_tensor("classes", kind, [2], classes))
    graph.initializer.append(numpy_helper.from_array(np.array([-1]), "flat"))
    graph.output.insert(0, helper.make_tensor_value_info("label", kind, [None]))
    if zipped:
        names = {"classlabels_strings" if is_text else "classlabels_int64s": classes}
        graph.node.append(node("ZipMap", "y", "named", **names))
        pairs = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(1, []))
        graph.output[1].CopyFrom(
            helper.make_value_info("named", helper.make_sequence_type_proto(pairs))
        )
    return made


def two_heads():
    made = network(node("Neg", "z", "y"), node("Relu", "z", "other"))
    made.graph.output.append(helper.make_tensor_value_info("other", 1, [None, 1]))
    return made


def scalars(outputs):
    names = ["X_0", "X_1", *(f"Y_{index}" for index in range(outputs))]
    return "".join(f"(declare-const {name} Real)" for name in names) + "(assert true)"


def tensors(declarations, shape="[1,2]", assertion="true"):
    declared = f"(declare-network f (declare-input X real {shape}) {declarations})"
    return f"(vnnlib-version <2.0>){declared}(assert {assertion})"


@pytest.fixture
def load(tmp_path):
    def loaded(made, question):
        if isinstance(question, str):
            question = write(tmp_path / "p.vnnlib", question)
        paths = {"": write(tmp_path / "n.onnx", made)}
        return load_question(Instance("b", 0, "n", paths, question, 1))

    return loaded


@pytest.fixture
def outputs(load):
    def computed(made, question, point=POINT):
        networks, _ = load(made, question)
        return evaluate({name: Runtime(one) for name, one in networks.items()}, point).tolist()

    return computed


@pytest.mark.parametrize("zipped", [False, True])
def test_a_label_beside_the_probabilities(outputs, zipped):
    scores = pytest.approx([1 - SIGMOID, SIGMOID], abs=1e-6)
    numbered, named = scikit_learn([4, 7], zipped), scikit_learn(["no", "yes"], zipped)
    label, *rest = outputs(numbered, scalars(3))
    assert (label, rest) == (7, scores)
    for made in (numbered, named):
        assert outputs(made, scalars(2)) == scores
        assert outputs(made, tensors("(declare-output Y float32 [1,2])")) == scores
        assert outputs(made, Ball(Sample(POINT, 1), "linf", 1, clip=False)) == scores


@pytest.mark.parametrize("classes", [["yes", "no"], [7, 4]])
def test_init_takes_the_classes_from_the_network(tmp_path, monkeypatch, classes):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("certbench.onboarding.starting.support_remarks", lambda *_: [])
    write(tmp_path / "n.onnx", scikit_learn(classes))
    write(tmp_path / "d.csv", "a,b,label\n0.5,1.5,{}\n2.5,1.5,{}\n".format(*classes))
    said = CliRunner().invoke(app, ["init", "n.onnx", "d.csv"], catch_exceptions=False).output
    assert "Clean accuracy: 100.0%" in said
    assert "classes" not in tomllib.loads((tmp_path / "suite.toml").read_text())["benchmark"][0]
    instances = read_suite(tmp_path / "suite.toml").instances
    assert [one.question.sample.label for one in instances] == [0, 1]


@pytest.mark.parametrize(
    ("nodes", "shape", "scores"),
    [
        ([node("Identity", "z", "y")], (1, 1), [0, 2]),
        ([node("Div", "z two", "h"), node("Squeeze", "h", "y")], (), [0, 1]),
        ([node("Sigmoid", "z", "p"), node("Squeeze", "p", "y")], (), [1 - SIGMOID, SIGMOID]),
        ([node("Relu", "z", "y")], (1, 1), None),
        ([node("Div", "one z", "y")], (1, 1), None),
        ([node("Sigmoid", "z", "p"), node("Sub", "one p", "y")], (1, 1), None),
        ([node("Sigmoid", "z", "p"), node("Add", "p z", "y")], (1, 1), None),
    ],
)
def test_a_lone_output_is_a_logit_or_a_probability_or_refused(tmp_path, nodes, shape, scores):
    path = write(tmp_path / "n.onnx", network(*nodes, outputs=shape))
    if scores is None:
        with pytest.raises(InputError, match="could be a logit or a probability"):
            read_classifier(path)
    else:
        assert Runtime(read_classifier(path))(POINT) == pytest.approx(scores, abs=1e-6)


@pytest.mark.parametrize(
    ("first", "order", "scores"),
    [
        ("two p", "q p", [2 - SIGMOID, SIGMOID]),
        ("one z", "q p", [-1, SIGMOID]),
        ("one p", "p q", [SIGMOID, 1 - SIGMOID]),
    ],
)
def test_other_pairs_of_scores_stay_as_they_are(tmp_path, first, order, scores):
    nodes = node("Sigmoid", "z", "p"), node("Sub", first, "q"), node("Concat", order, "y", axis=1)
    path = write(tmp_path / "n.onnx", network(*nodes, outputs=(1, 2)))
    assert Runtime(read_classifier(path))(POINT) == pytest.approx(scores, abs=1e-6)


def test_a_binary_ridge_classifier_declares_a_score_too_many(tmp_path):
    scores = {"coefficients": [-1.0, 1.0, 1.0, -1.0], "intercepts": [0.0, 0.0]}
    made = network(
        node("LinearClassifier", "x", "label both", classlabels_ints=[0, 1], **scores),
        node("ArrayFeatureExtractor", "both second", "y"),
        outputs=(None, 2),
    )
    made.producer_name = "skl2onnx"
    made.graph.initializer.append(numpy_helper.from_array(np.array(1), "second"))
    assert Runtime(read_classifier(write(tmp_path / "n.onnx", made)))(POINT).tolist() == [0, 2]


def test_an_imputer_may_look_for_nan(outputs):
    imputer = node("Imputer", "z", "y", replaced_value_float=np.nan, imputed_value_floats=[7.0])
    assert outputs(network(imputer), scalars(1)) == [2]


def test_outputs_are_left_out_only_if_it_is_clear_which(outputs):
    assert outputs(two_heads(), scalars(2)) == [-2, 2]
    assert outputs(two_heads(), tensors("(declare-output other real [1])")) == [2]
    for question in (scalars(1), tensors("(declare-output Y real [1])")):
        with pytest.raises(InputError, match=r"could be 'y' \[1, 1\] or 'other'"):
            outputs(two_heads(), question)
    with pytest.raises(InputError, match="declares 1 outputs"):
        outputs(scikit_learn(["no", "yes"]), scalars(1))


def test_the_name_of_one_output_never_stands_for_another(outputs):
    made = two_heads()
    made.graph.node.append(node("ArgMax", "z", "label", axis=1))
    made.graph.output.append(helper.make_tensor_value_info("label", TensorProto.INT64, [None, 1]))
    other, y, rest = (f"(declare-output {name} float32 [1])" for name in ("other", "y", "Z"))
    assert outputs(made, tensors(rest + other)) == [-2, 2]
    for declared in (other + y, rest + "(declare-output label float32 [1])"):
        with pytest.raises(InputError, match="declares the outputs"):
            outputs(made, tensors(declared))


def test_an_input_takes_no_values_beyond_its_declared_type(load):
    made = network(node("Neg", "z", "y"))
    made.graph.input[0].name = "whole"
    made.graph.input[0].type.tensor_type.elem_type = TensorProto.INT32
    made.graph.node.insert(0, node("Cast", "whole", "x", to=TensorProto.FLOAT))
    question = tensors("(declare-output Y real [1])")
    for kind in ("real", "int32", "int64"):
        assert load(made, question.replace("X real", f"X {kind}"))[1].input_size == 2
    for kind in ("bool", "int8", "uint64"):
        with pytest.raises(InputError, match=f"declares X as {kind}, but 'whole' .* is int32"):
            load(made, question.replace("X real", f"X {kind}"))


def hidden(*names, shape="[1,1]"):
    lines = (f'(declare-hidden H{at} real {shape} "{name}")' for at, name in enumerate(names))
    return f"{''.join(lines)}(declare-output Y real {shape})"


def test_hidden_tensors_lead_the_outputs(outputs):
    made = network(node("Neg", "z", "a;(b"), node("Mul", "a;(b two", "y"))
    assert outputs(made, tensors(hidden("a;(b", "z", "y", "z"))) == [-2, 2, -4, 2, -4]
    ports = "(declare-input U real [1,2]) (declare-output V real [1,1])"
    twin = f"(declare-network g (equal-to f) {ports})"
    pair = tensors(hidden("z")).replace("(assert", f"{twin}(assert")
    assert outputs(made, pair, np.array([3.0, 1, 0, 1])) == [2, -4, 2]
    with pytest.raises(InputError, match=r"no node .* 'a;b'.*did you mean 'a;\(b'"):
        outputs(made, tensors(hidden("a;b")))
    with pytest.raises(InputError, match=r"declares the outputs 'H0' \[2\]"):
        outputs(made, tensors(hidden("z").replace("[1,1]", "[2]", 1)))


def test_a_query_fixes_dynamic_dimensions(outputs):
    made, batch = network(node("Neg", "z", "y")), np.array([3.0, 1, 0, 5, 1, 1])
    assert outputs(made, tensors(hidden(shape="[3,1]"), "[3,2]"), batch) == [-2, 5, 0]
    assert outputs(made, tensors(hidden("z", shape="[3]"), "[3,2]"), batch) == [2, -5, 0, -2, 5, 0]
    for declared, cause in (("[2,3]", "inputs"), ("[3,2]", "outputs"), ("[99999999,2]", "limit")):
        with pytest.raises(InputError, match=cause):
            outputs(made, tensors(hidden(), declared))


def test_nodes_are_put_in_order(tmp_path):
    made = network(node("Identity", "p", "y"), node("Sigmoid", "z", "p"))
    made.graph.node.reverse()
    path = write(tmp_path / "n.onnx", made)
    assert [one.output[0] for one in read_network(path).model.graph.node] == ["z", "p", "y"]
    with pytest.raises(InputError, match="depends on its own result"):
        read_network(write(path, network(node("Neg", "y", "a"), node("Neg", "a", "y"))))


def test_a_tool_gets_files_that_fit_each_other(load, tmp_path):
    made = network(node("Identity", "z", "y"))
    ball = Ball(Sample(POINT, 1), "linf", 0.5, clip=False)
    for at, (question, given) in enumerate([(ball, [0, 2]), (tensors(hidden("z")), [2])]):
        files = write_files(Task(*load(made, question)), tmp_path / str(at), "2.0")
        (path,) = files.networks.values()
        onnx.checker.check_model(onnx.load(path), full_check=True)
        assert Runtime(read_network(path))(POINT).tolist() == given
        assert read_property(files.property).output_size == 2


def test_a_tool_gets_a_hidden_tensor_that_no_declared_output_needs(load, tmp_path):
    question = tensors('(declare-hidden H real [1] "other") (declare-output y real [1])')
    files = write_files(Task(*load(two_heads(), question)), tmp_path / "tool", "2.0")
    graph = onnx.load(files.networks["f"]).graph
    assert [value.name for value in graph.output] == ["y"]
    assert ["other"] in [one.output for one in graph.node]


def test_a_verifier_prepares_the_network_that_it_is_asked_about(tmp_path):
    script = """
import numpy as np
from certbench.sdk import Answer, Verdict, Verifier

class Sizes(Verifier):
    name, version = "sizes", "1"
    def prepare(self, network):
        return {"sizes": np.array([network.input_size, network.output_size])}
    def solve(self, task, deadline, report):
        sizes = [arrays["sizes"].tolist() for arrays in task.prepared.values()]
        return Answer(Verdict.UNKNOWN, reason=str(sizes))
"""
    path = write(tmp_path / "n.onnx", network(node("Identity", "z", "y")))
    texts = scalars(1), tensors(hidden("z", shape="[3]"), "[3,2]")
    questions = [write(tmp_path / f"{at}.vnnlib", text) for at, text in enumerate(texts)]
    with certbench.Engine(write(tmp_path / "sizes.py", script)) as engine:
        results = [engine.verify(path, one) for one in (*questions, certbench.ball(POINT, 1, 0.1))]
    assert [result.reason for result in results] == ["[[2, 1]]", "[[6, 6]]", "[[2, 2]]"]


def test_verdicts_on_a_probability_and_on_a_hidden_tensor(tmp_path):
    path = write(tmp_path / "n.onnx", network(node("Sigmoid", "z", "y")))
    with certbench.Engine(timeout=60) as engine:
        for epsilon, verdict in ((0.99, "unsat"), (1.01, "sat")):
            assert engine.verify(path, certbench.ball(POINT, 1, epsilon)).verdict == verdict
        for limit, verdict in ((1.01, "unsat"), (0.99, "sat")):
            condition = f"(and (<= 0 X[0,0] 1) (<= 0 X[0,1] 1) (> H0[0,0] {limit}))"
            query = write(tmp_path / "p.vnnlib", tensors(hidden("z"), assertion=condition))
            assert engine.verify(path, query).verdict == verdict
