import json
import re
import tomllib

import pytest

from certbench.cli.new_adapter import new_adapter
from certbench.errors import InputError
from tests.manual import blocks


def examples(language):
    return [block.text for block in blocks("docs/adding-a-verifier.md", language)]


def test_the_new_adapter_is_short_and_passes_the_check(workspace, certbench):
    certbench("new-adapter mine")
    assert len((workspace / "mine.py").read_text().splitlines()) < 50
    assert re.search(r"mine passed. It decided [1-9]\d* of 35", certbench("check mine.py")[0])
    assert certbench("debug iris -v mine.py --index 6")[0] == "sat\nThe witness replays.\n"


def test_the_manuals_suite(workspace, certbench):
    new_adapter(str(workspace / "toy" / "mine"))
    benchmark = '[[benchmark]]\nname = "iris"\ninstances = "instances.csv"\n'
    (workspace / "toy/s.toml").write_text(benchmark + examples("toml")[0])
    certbench("run toy/s.toml --out out")
    rows = map(json.loads, certbench("export out")[0].splitlines())
    assert [row["verdict"] for row in rows] == ["sat", "unknown", "sat"]


def test_the_manuals_adapter_as_an_installed_package(workspace, certbench, monkeypatch):
    [(group, points)] = tomllib.loads(examples("toml")[1])["project"]["entry-points"].items()
    record = workspace / "site" / "corners-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: corners\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[{group}]\ncorners = {points['corners']}\n")
    (record.parent / "corners.py").write_text(examples("python")[0], encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(record.parent))
    stdout, _ = certbench("check corners")
    assert "corners passed" in stdout
    assert re.search(r"linf-holds .* answered unknown", stdout)
    assert re.search(r"l2-holds .* answered unsupported", stdout)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine.py").write_text("precious")
    with pytest.raises(InputError, match="exists already"):
        new_adapter(str(tmp_path / "mine.py"))
    assert (tmp_path / "mine.py").read_text() == "precious"


@pytest.mark.parametrize("name", ["", "2fast", 'a"b', "a b", "a.b", "missing/a"])
def test_bad_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        new_adapter(name)
    assert not list(tmp_path.iterdir())
