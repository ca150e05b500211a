import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from certbench.cli.importing import import_results
from certbench.cli.results import ExportFormat, TableFormat, export, leaderboard
from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from certbench.formats.vnncomp.archive import witness_names
from certbench.judging.referee import Referee
from certbench.problem.verdict import Verdict
from certbench.store.reading import read_run, read_witnesses
from certbench.store.writing import open_run
from tests.harness.toy import make_row

LINES = "b,n.onnx,p.vnnlib,.5,sat,2.5\nb,n.onnx,q.vnnlib,.5,prepare_instance_error_1,-1\n"


def table(folder, text=LINES, name="tool.csv"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace(",", ";").replace(".5", ",5"),
        "Results\nbenchmark,network,property,prepare,result,run\n" + LINES,
        "b,test/test_nano.onnx,t.vnnlib,1,unsat,1\n" + LINES.replace("sat", " VIOLATED"),
    ],
)
def test_results_as_people_save_them(tmp_path, text):
    import_results([table(tmp_path, text, "T/results.csv").parent], tmp_path / "out")
    rows = read_run(tmp_path / "out").rows
    assert [(*row.key, row.verdict, row.seconds, row.imported) for row in rows] == [
        ("b", 0, "T", "sat", 2.5, True),
        ("b", 1, "T", "unknown", 0, True),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "b,n.onnx,p.vnnlib,1,maybe,1",
        "b,n.onnx,p.vnnlib,1,sat,nan",
        "b",
        "B,n.onnx,p.vnnlib,1,sat,1",
        "Mean,,,1,,2",
    ],
)
def test_a_bad_line_stores_nothing(tmp_path, line):
    with pytest.raises(InputError, match=r"tool\.csv, line 3"):
        import_results([table(tmp_path, LINES + line)], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_importing_again_keeps_verdicts_and_drops_only_stale_rows(tmp_path):
    out = tmp_path / "out"
    verdicts = table(tmp_path, "benchmark,index,rejected_tools\nb,0,other;tool\n", "v.txt")
    import_results([table(tmp_path)], out, verdicts)
    before = read_run(out)
    assert before.rows[0].verdict == "rejected"
    import_results([table(tmp_path)], out, verdicts)
    import_results([table(tmp_path)], out)
    assert read_run(out) == before
    import_results([table(tmp_path, "b,n.onnx,p.vnnlib,1,unsat,1")], out)
    assert [row.verdict for row in read_run(out).rows] == ["unsat"]


def test_rows_that_were_run_are_never_replaced(tmp_path):
    with open_run(tmp_path / "out") as writer:
        writer.add(make_row(0, "tool", benchmark="b"))
    with pytest.raises(InputError, match="holds a run of tool"):
        import_results([table(tmp_path)], tmp_path / "out")
    assert read_run(tmp_path / "out").rows == [make_row(0, "tool", benchmark="b")]


def test_an_export_comes_back_with_its_gaps_and_witnesses(workspace, capsys):
    instances, tool = read_suite(workspace / "toy").instances, "../A b"
    with open_run(workspace / "run") as writer:
        for index, verdict, x, seconds in [(0, "timeout", 0.625, 61.0), (2, "rejected", 0.25, 1.0)]:
            measured, witness = Referee().check(instances[index], np.array([x]), np.array([0.5]))
            files = {"networks": {"": "net.onnx"}, "property_file": f"{index}.vnnlib"}
            row = make_row(index, tool, verdict, claim=Verdict.SAT, seconds=seconds, **files)
            writer.add(replace(row, replay=measured), witness)
            writer.add(replace(row, verifier="z", verdict=Verdict.UNSAT, claim=Verdict.UNSAT))
    archive = workspace / "archive"
    export(workspace / "run", ExportFormat.VNNCOMP, out=archive, rules="vnncomp2026")
    stored = archive / "%2E.%2FA b" / "2026_toy" / "net_0.counterexample.gz"
    assert gzip.decompress(stored.read_bytes()).split() == [b"((X_0", b"0.625)", b"(Y_0", b"0.5))"]
    with pytest.raises(InputError, match="not empty"):
        export(workspace / "run", ExportFormat.VNNCOMP, out=archive)

    import_results([archive], workspace / "plain")
    rows = [(r.index, r.verdict) for r in read_run(workspace / "plain").rows if r.verifier == tool]
    assert rows == [(0, "sat"), (2, "rejected")]

    import_results([archive], workspace / "replayed", suite=str(workspace / "toy"))
    assert [row.verdict for row in read_run(workspace / "replayed").rows] == [
        *("timeout", "timeout", "rejected", "unsat")
    ]
    assert list(read_witnesses(workspace / "replayed")["toy", 0, tool].claimed) == [0.5]

    leaderboard([workspace / "run", workspace / "plain"], TableFormat.JSON)
    board = json.loads(capsys.readouterr().out)
    [wrong] = board["wrong"]
    assert wrong["contradiction"] == {"witness_inputs": [0.625], "witness_outputs": [0.625]}
    assert "inputs [0.625] give outputs [0.625]" in board["notes"][0]
    assert "not replayed by certbench" in board["notes"][1]


def test_a_sat_needs_its_own_witness_in_an_archive_that_has_some(workspace):
    for tool in ("honest", "idle"):
        table(workspace, "toy,net.onnx,0.vnnlib,0,sat,1", f"{tool}/results.csv")
    table(workspace / "honest", "sat\n((X_0 0.75) (Y_0 0.75))", "2025_toy/net_0.counterexample")
    tools = [workspace / "honest", workspace / "idle"]
    import_results(tools, workspace / "out", suite=str(workspace / "toy"))
    assert [row.verdict for row in read_run(workspace / "out").rows] == ["sat", "rejected"]


def test_a_witness_is_exported_in_its_propertys_version(workspace):
    [instance, *_] = read_suite(workspace / "toy").instances
    instance.question.write_text(
        "(vnnlib-version <2.0>) (declare-network n (declare-input a float32 [1,1]) "
        "(declare-output b float32 [1,1])) (assert (>= b[0,0] 0.5))"
    )
    measured, witness = Referee().check(instance, np.array([0.75]))
    row = make_row(0, "a", "sat", replay=measured, networks={"": "n"}, property_file="p")
    with open_run(workspace / "run") as writer:
        writer.add(row, witness)
    export(workspace / "run", ExportFormat.VNNCOMP)
    [stored] = workspace.glob("run/vnncomp/a/*_toy/n_p.counterexample.gz")
    assert gzip.decompress(stored.read_bytes()) == b"a float32 [1,1]\n0.75\nb float32 [1,1]\n0.75\n"


def test_several_networks_come_back(tmp_path):
    text = "b,\"[('f', 'a.onnx'), ('g', 'b.onnx')]\",p.vnnlib,1.0,unsat,2.0\n"
    import_results([table(tmp_path, text)], tmp_path / "out")
    export(tmp_path / "out", ExportFormat.VNNCOMP)
    assert (tmp_path / "out/vnncomp/tool/results.csv").read_text() == text
    assert [*witness_names(read_run(tmp_path / "out").rows).values()] == ["f_g_p.counterexample.gz"]


def test_witnesses_never_share_a_file():
    rows = [
        make_row(index, networks={"": f"onnx/{part}/n.onnx"}, property_file=f"{part}/p.vnnlib")
        for index, part in enumerate(["medical", "robot", "robot"])
    ]
    stems = [name.partition(".")[0] for name in witness_names(rows).values()]
    assert stems == ["medical_n_p", "robot_n_p", "robot_n_p_2"]
