import pytest
from typer.testing import CliRunner

from certbench.cli import app
from tests.verifiers.models import Model


@pytest.mark.parametrize(
    ("activation", "warns"), [("Relu", False), ("MeanVarianceNormalization", True)]
)
def test_init_names_what_keeps_every_verifier_from_a_network(
    tmp_path, monkeypatch, activation, warns
):
    monkeypatch.chdir(tmp_path)
    model = Model((1, 2))
    hidden = getattr(model, activation)("x", **({"axes": [1]} if warns else {}))
    model.Gemm(hidden, [[1.0, 0.0], [0.0, 1.0]], [0.0, 0.0])
    model.save(tmp_path / "net.onnx")
    (tmp_path / "data.csv").write_text("a,b,label\n3.5,0.1,0\n2.5,7.5,1\n")
    said = CliRunner().invoke(app, ["init", "net.onnx", "data.csv"], catch_exceptions=False).output
    assert "Clean accuracy: 100.0%" in said
    assert ("no verifier can certify this network" in said) is warns
    assert (activation in said) is warns
    assert ("auto" in said) is warns
