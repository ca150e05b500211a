"""Results stay true of the files that they name, whatever happens to those files."""

import csv
import io
import json
import random
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from certbench.store.reading import is_run, read_run, read_witnesses
from tests.harness.cli.pacing import wait_for
from tests.harness.toy import threshold_property

RUN = "run bench -v shifting.py --out out"
COUNT = 4
SAFE, UNSAFE = 0.0, 100.0  # shifts, under which every property holds or none does


def write_network(path, shift):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1]) for name in "xy")
    weight = numpy_helper.from_array(np.full((1, 1), shift, np.float32), "shift")
    graph = helper.make_graph([helper.make_node("Add", ["x", "shift"], ["y"])], "g", [x], [y])
    graph.initializer.append(weight)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def list_instances(folder, numbers):
    (folder / "instances.csv").write_text("".join(f"net.onnx,{n}.vnnlib,60\n" for n in numbers))


def write_benchmark(folder, shift=SAFE):
    folder.mkdir(parents=True)
    write_network(folder / "net.onnx", shift)
    for number in range(COUNT):
        threshold_property(folder / f"{number}.vnnlib", 2 + number)
    list_instances(folder, range(COUNT))
    return folder


def write_suite(folder, *benchmarks):
    tables = (
        f'[[benchmark]]\nname = "{name}"\ninstances = "instances.csv"\n' for name in benchmarks
    )
    (folder / "suite.toml").write_text("".join(tables))


@pytest.fixture
def bench(workspace):
    shutil.copy(Path(__file__).with_name("shifting.py"), workspace)
    return write_benchmark(workspace / "bench")


@pytest.fixture
def board(certbench):
    def board(folder="out"):
        """Each benchmark's instances, certificates and counterexamples."""
        lines = csv.DictReader(io.StringIO(certbench(f"leaderboard {folder} --format csv")[0]))
        counts = ("instances", "certified", "falsified")
        return {
            one["benchmark"]: tuple(int(one[count]) for count in counts)
            for one in lines
            if one["benchmark"]
        }

    return board


def exported(certbench):
    return [json.loads(line) for line in certbench("export out")[0].splitlines()]


@pytest.mark.parametrize("swapped", ["net.onnx", "2.vnnlib"])
def test_a_file_swapped_during_a_run_leaves_no_row_under_its_old_digest(
    bench, start, certbench, board, swapped
):
    write_network(bench / "net.onnx", UNSAFE)
    original = (bench / swapped).read_bytes()
    (bench / "1.vnnlib.stall").touch()
    process = start(RUN)
    wait_for((bench / "1.vnnlib.waiting").exists)
    if swapped == "net.onnx":
        write_network(bench / swapped, SAFE)
    else:
        threshold_property(bench / swapped, 1000)
    (bench / "1.vnnlib.stall").unlink()
    stderr = process.communicate(timeout=120)[1]
    (bench / swapped).write_bytes(original)
    certbench(RUN)
    assert [row["verdict"] for row in exported(certbench)] == ["sat"] * COUNT
    assert process.returncode == 2
    assert f"{swapped} changed while it was in use" in stderr


def test_a_swap_that_is_undone_within_a_job_is_noticed(bench, start, certbench):
    write_network(bench / "net.onnx", UNSAFE)
    for gate in ("stall", "linger"):
        (bench / f"0.vnnlib.{gate}").touch()
    process = start(f"{RUN} --set shifting.by_path=true")
    for reached, shift, gate in (("waiting", SAFE, "stall"), ("read", UNSAFE, "linger")):
        wait_for((bench / f"0.vnnlib.{reached}").exists)
        write_network(bench / "net.onnx", shift)
        (bench / f"0.vnnlib.{gate}").unlink()
    assert process.wait(120) == 0
    assert [row["claim"] for row in exported(certbench)] == ["sat"] * COUNT


def test_a_verifiers_file_that_changes_during_a_run_leaves_no_row(workspace, bench, start):
    (workspace / "notes.txt").write_text("before")
    (bench / "1.vnnlib.stall").touch()
    process = start(f"{RUN} --set shifting.notes=notes.txt")
    wait_for((bench / "1.vnnlib.waiting").exists)
    (workspace / "notes.txt").write_text("after")
    (bench / "1.vnnlib.stall").unlink()
    assert "notes.txt changed while it was in use" in process.communicate(timeout=120)[1]
    assert [row.index for row in read_run(workspace / "out").rows] == [0]


@pytest.mark.parametrize(
    ("name", "contents", "lost", "counted"),
    [
        ("net.onnx", None, COUNT, COUNT),
        ("1.vnnlib", None, 1, COUNT),
        ("net.onnx", b"\x08", COUNT, 0),
        ("1.vnnlib", b"(declare-const X_0", 1, COUNT - 1),
    ],
)
def test_a_file_that_cannot_be_read_replaces_no_result(
    workspace, bench, certbench, name, contents, lost, counted
):
    certbench(RUN)
    before, original = read_run(workspace / "out").rows, (bench / name).read_bytes()
    (bench / name).unlink()
    if contents:
        (bench / name).write_bytes(contents)
    stderr = certbench(RUN, status=2)[1]
    assert name in stderr
    assert f"{lost} job" in stderr
    assert [row["verdict"] for row in exported(certbench)] == ["unsat"] * COUNT
    assert len(read_run(workspace / "out").rows) == counted
    (bench / name).write_bytes(original)
    assert certbench(RUN)[1].startswith(f"0 jobs to run; {COUNT} already done")
    assert read_run(workspace / "out").rows == before
    assert "solving 1.vnnlib" in (workspace / "out" / before[1].log).read_text()


def test_a_missing_network_does_not_shelter_an_edited_property(workspace, bench, certbench):
    certbench(RUN)
    (bench / "net.onnx").unlink()
    threshold_property(bench / "2.vnnlib", 0.5)
    certbench(RUN, status=2)
    assert [row.index for row in read_run(workspace / "out").outdated] == [2]


@pytest.mark.parametrize("cut", [False, True])
def test_outdated_rows_are_kept_and_not_counted(bench, certbench, board, cut):
    certbench(RUN)
    write_network(bench / "net.onnx", UNSAFE)
    if cut:
        list_instances(bench, [0])
    certbench(RUN if cut else f"{RUN} --select 0:1")
    assert board() == {"bench": (1, 0, 1)}
    assert [row.get("departed") for row in exported(certbench)] == [None, *[cut] * (COUNT - 1)]
    write_network(bench / "net.onnx", SAFE)
    list_instances(bench, range(COUNT))
    assert certbench(RUN)[1].startswith("1 job to run")
    assert board() == {"bench": (COUNT, COUNT, 0)}


def test_an_instance_that_has_left_the_suite_does_not_count_against_a_floor(bench, certbench):
    certbench(RUN)
    list_instances(bench, [1, 2])
    certbench(RUN)
    certbench("compare base.jsonl out --update")
    assert "100.0% (2/2)" in certbench("compare base.jsonl out --min-certified 100")[0]


def test_rows_of_an_edited_verifier_are_outdated_but_those_of_another_limit_are_not(
    workspace, bench, certbench, board
):
    certbench(RUN)
    certbench(f"{RUN} --select 0 --timeout 30")
    assert board() == {"bench": (COUNT, COUNT, 0)}
    adapter = workspace / "shifting.py"
    adapter.write_text(adapter.read_text().replace("PRIDE = 1", "PRIDE = 0"))
    certbench(f"{RUN} --select 0")
    assert board() == {"bench": (1, 0, 0)}


def test_rows_follow_their_instances_with_their_witnesses_and_logs(workspace, bench, certbench):
    write_network(bench / "net.onnx", 2.5)
    certbench(RUN)
    threshold_property(bench / "new.vnnlib", 50)
    for order, jobs in (([3], 0), ([3, 2, 1, 0], 0), (["new", 0, 1, 2, 3], 1)):
        list_instances(bench, order)
        assert certbench(RUN)[1].startswith(f"{jobs} job")
        rows = read_run(workspace / "out").rows
        assert [row.verdict for row in rows] == ["sat" if n in (0, 1) else "unsat" for n in order]
        logs = [(workspace / "out" / row.log).read_text() for row in rows]
        assert logs == [f"solving {n}.vnnlib\n" for n in order]
        assert [row.property_file for row in rows] == [f"{n}.vnnlib" for n in order]
    assert sorted(index for _, index, _ in read_witnesses(workspace / "out")) == [1, 2]


def test_a_benchmark_that_leaves_its_suite_is_not_counted_but_another_suites_is(
    bench, certbench, board
):
    certbench(RUN)
    for names in (["first", "second"], ["second"]):
        write_suite(bench, *names)
        certbench("run bench/suite.toml -v shifting.py --out out")
        assert list(board()) == ["bench", *names]


def test_a_verifier_that_has_changed_or_gone_is_not_counted_though_it_is_not_run(
    workspace, bench, certbench
):
    def counted(arguments="", **tables):
        write_suite(bench, "first", "second")
        with (bench / "suite.toml").open("a") as suite:
            suite.writelines(f'[verifier.{n}]\nuse = "../{n}.py"\n{x}\n' for n, x in tables.items())
        certbench(f"run bench/suite.toml --out out {arguments}")
        return sorted(
            {f"{row.verifier} {row.benchmark}" for row in read_run(workspace / "out").rows}
        )

    for name in "xyz":
        shutil.copy(workspace / "shifting.py", workspace / f"{name}.py")
    assert len(counted(x="", y="", z="")) == 6
    (workspace / "y.py").write_text((workspace / "y.py").read_text() + "# edited\n")
    assert counted("-v x", x="", y="") == ["x first", "x second"]
    assert counted("--benchmark first --set x.seconds=0.01", x="") == ["x first", "x second"]
    assert counted("--benchmark first", x="by_path = true") == ["x first"]


def test_shards_that_ran_on_other_files_or_share_rows_count_each_instance_once(
    bench, certbench, board
):
    def run_shards(*numbers):
        for number in numbers:
            certbench(f"run bench -v shifting.py --shard {number}/2")
        return board("results/runs/bench-1-of-2 results/runs/bench-2-of-2")

    assert run_shards(1, 2) == {"bench": (4, 4, 0)}
    threshold_property(bench / "new.vnnlib", 50)
    list_instances(bench, ["new", *range(COUNT)])
    assert run_shards(1, 2) == {"bench": (5, 5, 0)}
    write_network(bench / "net.onnx", UNSAFE)
    assert run_shards(1) == {"bench": (3, 0, 3)}


def test_suites_of_one_name_get_a_folder_each(workspace, bench, certbench, board):
    for name, shift in (("a", SAFE), ("b", UNSAFE)):
        write_suite(write_benchmark(workspace / name, shift), "net")
    for again in (False, True):
        for name, folder in (("a", "suite"), ("b", "b-suite")):
            stderr = certbench(f"run {name}/suite.toml -v shifting.py")[1]
            assert f"Results are in results/runs/{folder}\n" in stderr
            assert stderr.startswith("0 jobs") == again
    assert board("results/runs/suite") == {"net": (COUNT, COUNT, 0)}
    assert board("results/runs/b-suite") == {"net": (COUNT, 0, COUNT)}

    (workspace / "a").rename(workspace / "moved")
    write_suite(write_benchmark(workspace / "c"), "net")
    threshold_property(workspace / "c/other.vnnlib", 50)
    list_instances(workspace / "c", ["other"])
    assert "runs/c-suite\n" in certbench("run c/suite.toml -v shifting.py")[1]
    assert certbench("run moved/suite.toml -v shifting.py")[1].startswith("0 jobs")


def test_a_folder_that_names_its_suite_only_in_the_command_line_keeps_it(
    workspace, bench, certbench
):
    for name in "ab":
        write_suite(write_benchmark(workspace / name), "net")
    certbench("run -v shifting.py a/suite.toml")
    with closing(sqlite3.connect(workspace / "results/runs/suite/results.sqlite")) as database:
        database.execute("UPDATE invocations SET record = json_remove(record, '$.suite')")
        database.commit()
    assert "runs/b-suite\n" in certbench("run b/suite.toml -v shifting.py")[1]
    assert "runs/suite\n" in certbench("run a/suite.toml -v shifting.py")[1]


class Tinkerer:
    """Edits a benchmark at random, and remembers enough to work out every answer by hand."""

    def __init__(self, bench, seed):
        self.bench, self.chance = bench, random.Random(seed)
        self.shift, self.order = SAFE, list(range(COUNT))
        self.thresholds = {number: 2 + number for number in range(COUNT + 2)}
        self.mend()

    def mend(self):
        write_network(self.bench / "net.onnx", self.shift)
        for number, threshold in self.thresholds.items():
            threshold_property(self.bench / f"{number}.vnnlib", threshold)
        list_instances(self.bench, self.order)

    def edit(self):
        chance = self.chance
        file = self.bench / chance.choice(["net.onnx", f"{chance.choice(self.order)}.vnnlib"])
        match chance.randrange(6):
            case 0:
                return file.unlink(missing_ok=True)
            case 1:
                return file.write_bytes(b"(")
            case 2:
                self.order = chance.sample(list(self.thresholds), chance.randint(2, COUNT + 2))
            case 3:
                self.thresholds[chance.choice(self.order)] = chance.choice([2, 4, 6])
            case _:
                self.shift = chance.choice([SAFE, 2.5, UNSAFE])
        return self.mend()

    def answers(self):
        return ["sat" if 1 + self.shift >= self.thresholds[n] else "unsat" for n in self.order]


@pytest.mark.parametrize("seed", range(3))
def test_edits_removals_kills_and_resumes_end_as_a_fresh_run(
    workspace, bench, start, certbench, seed
):
    tinkerer, command = Tinkerer(bench, seed), f"{RUN} --set shifting.seconds=0.03"
    chance, verdicts = tinkerer.chance, {}
    for _ in range(8):
        tinkerer.edit()
        process = start(command + chance.choice(["", "", " --select 0:2", " --rerun unsat"]))
        assert "to run" in process.stderr.readline()
        for _ in range(chance.randrange(3)):
            time.sleep(chance.uniform(0, 0.1))
            tinkerer.edit()
        if chance.random() < 0.4:
            process.kill()
        assert "Traceback" not in process.communicate(timeout=120)[1]
        assert is_run(workspace / "out")
        for row in read_run(workspace / "out").rows:  # the same contents never get two answers
            if row.verdict != "error":
                assert verdicts.setdefault(row.contents, row.verdict) == row.verdict
    tinkerer.mend()
    certbench(command)
    certbench(command.replace("--out out", "--out fresh"))

    def standings(folder):
        table = certbench(f"leaderboard {folder} --format csv")[0]
        lines = csv.DictReader(io.StringIO(table))
        return [{key: cell for key, cell in one.items() if "seconds" not in key} for one in lines]

    assert standings("out") == standings("fresh")
    resumed, fresh = read_run(workspace / "out"), read_run(workspace / "fresh")
    assert [row.verdict for row in resumed.rows] == tinkerer.answers()
    assert [row.contents for row in resumed.rows] == [row.contents for row in fresh.rows]
    assert not resumed.pending
