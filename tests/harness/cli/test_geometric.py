import json
import shutil
from pathlib import Path

import pytest

from tests.harness.images import write_pixel_suite

GRID = """transform = "T(1,0)"
fill = 0.25
[verifier.grid]
use = "turning.py"
share = [0.25, 1.0, 2.0]
marks = [1, 2]
[verifier.slow]
use = "turning.py"
does = ["hang", "stop"]
"""


@pytest.fixture(autouse=True)
def suite(workspace):
    shutil.copy(Path(__file__).with_name("turning.py"), workspace)
    write_pixel_suite(workspace, GRID)


def exported(certbench):
    rows = map(json.loads, certbench("export out --witnesses")[0].splitlines())
    return {(row["verifier"], row["index"]): row for row in rows}


def test_a_grid_is_run_replayed_and_reported(certbench):
    table, _ = certbench("run suite.toml -v grid --out out")
    assert "T(1,0) with bilinear interpolation, fill 0.25 and noise 0" in table
    assert "attacked" in table
    rows = exported(certbench)
    assert len(rows) == 6
    found = rows["grid[share=1.0]", 0]
    assert (found["verdict"], found["transform"], found["fill"]) == ("sat", "T(1,0)", 0.25)
    assert found["witness_parameters"] == {"translation.right": 1, "translation.down": 0}
    assert found["witness_outputs"] == [0.25, 1, 0.25, 0]
    # A quarter of the way, the lit pixel has 3/4 + 1/16 and its neighbour 1/4.
    assert "misses the violation by 0.562" in rows["grid[share=0.25]", 0]["reason"]
    assert "1 outside the transform's range" in rows["grid[share=2.0]", 0]["reason"]
    assert rows["grid[share=1.0]", 1]["verdict"] == "misclassified"
    best = json.loads(certbench("leaderboard out --format json")[0])["standings"][0]
    assert (best["accuracy"], best["attacked"], best["certified_accuracy"]) == (0.5, 0.5, 0)
    assert (best["approximation_error"], best["proved_share"]) == (0.25, None)
    assert "6 jobs" in certbench("run suite.toml -v grid --out out --rerun grid --dry-run")[0]


def test_a_timeout_keeps_what_was_reported(certbench):
    table, _ = certbench("run suite.toml -v slow --timeout 1 --select 0 --out out")
    assert {"proved", "share", "50.0%"} <= set(table.split())
    rows = exported(certbench)
    assert len(rows) == 2
    for row in rows.values():
        assert (row["verdict"], row["statistics.proved_share"]) == ("timeout", 0.5)
        assert row["unproved"] == [[[-0.5, 0], [0.5, 0]]]


def test_accuracy_near_chance_is_explained(certbench, workspace):
    for labels, explained in (((0, 1, 2, 3, 1, 2), True), ((0, 0, 0, 1, 2, 3), False)):
        write_pixel_suite(workspace, labels=labels)
        table, _ = certbench("run suite.toml -v turning.py --out out")
        assert ("normalisation" in table) == explained


def test_debug_names_the_parameters(certbench):
    printed, _ = certbench("debug suite.toml -v grid --set grid.share=1 --index 0 --no-pdb")
    assert "translation.right = 1.0" in printed


def test_external_tools_are_not_asked(certbench, workspace):
    write_pixel_suite(
        workspace, 'transform = "R(5)"\n[verifier.command]\ncommand = ["echo", "unsat"]'
    )
    certbench("run suite.toml --out out")
    assert exported(certbench)["command", 0]["verdict"] == "unsupported"


def test_deepgs_config_runs(certbench, workspace):
    (workspace / "config.txt").write_text("spatial_transform Rotation(-1,1)\n")
    assert "give --network and --images" in certbench("run config.txt", status=2)[1]
    arguments = "config.txt --network pixels.onnx --images images.npz -v turning.py"
    assert "are [1, 2, 2], not [1, 28, 28]" in certbench(f"run {arguments}", status=2)[1]
