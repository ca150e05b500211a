import gzip
from dataclasses import replace
from pathlib import Path

import pytest

from certbench.errors import InputError
from certbench.formats.digests import Digests
from certbench.formats.vnncomp.instances_csv import read_instances
from certbench.problem.suite import VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import VerifierInfo
from certbench.running.options import Options
from certbench.running.planning.plan import make_plan
from certbench.store.reading import Results
from tests.harness.running.jobs import request_for
from tests.harness.toy import ball_instance, identity_network, threshold_instance

INFO = VerifierInfo("a", "1", "", {"steps": 1}, {}, "source")
OPTIONS = Options()
ENTRY = VerifierEntry("a", "a")


def plan_of(instances, entry, stored, describe=lambda _: INFO, options=OPTIONS, rerun=()):
    request = request_for(instances, [entry], options, Path("out"), rerun)
    request.check(describe)
    return make_plan(request, stored, describe, Digests())


def blanks(instance, stored=(), info=INFO, options=OPTIONS, rerun=(), pending=None):
    results = Results(stored, pending or {})
    plan = plan_of([instance], ENTRY, results, lambda _: info, options, rerun)
    return [assignment.blank for assignment in plan.assignments]


@pytest.mark.parametrize(
    "change",
    [
        {"info": replace(INFO, version="2")},
        {"info": replace(INFO, settings={"steps": 2})},
        {"info": replace(INFO, source_digest="edited")},
        {"options": Options(timeout=1)},
        {"options": Options(memory=10**9)},
        {"options": Options(seed=1)},
        {"options": Options(budget=5)},
        {"options": Options(device="cuda")},
        {"rerun": ["a"]},
        {"rerun": ["toy"]},
        {"rerun": ["unknown"]},
    ],
)
def test_a_change_makes_a_row_stale(tmp_path, change):
    instance = threshold_instance(tmp_path)
    stored = blanks(instance)
    assert not blanks(instance, stored, rerun=["sat", "wrong"])
    assert blanks(instance, stored, **change)


def test_contents_count_and_paths_do_not(tmp_path):
    instance = threshold_instance(tmp_path)
    stored = blanks(instance)
    (tmp_path / "moved.vnnlib.gz").write_bytes(gzip.compress(instance.question.read_bytes()))
    assert not blanks(replace(instance, question=tmp_path / "moved.vnnlib"), stored)
    assert blanks(threshold_instance(tmp_path, threshold=0.6), stored)
    assert not blanks(threshold_instance(tmp_path), stored)
    identity_network(instance.networks[""], size=2)
    assert blanks(instance, stored)


@pytest.mark.parametrize("change", [{"values": [1.0, 0.1]}, {"label": 1}, {"epsilon": 0.5}])
def test_every_part_of_a_ball_counts(tmp_path, change):
    stored = blanks(ball_instance(tmp_path, [1.0, 0.0]))
    assert not blanks(ball_instance(tmp_path, [1.0, 0.0]), stored)
    assert blanks(ball_instance(tmp_path, **{"values": [1.0, 0.0]} | change), stored)


def test_another_default_memory_limit_redoes_only_rows_that_it_could_change(tmp_path):
    instance = threshold_instance(tmp_path)
    [row] = blanks(instance)
    row = replace(row, memory_limit=2 * row.memory_limit, peak_memory=1)
    assert not blanks(instance, [row])
    assert blanks(instance, [replace(row, verdict=Verdict.MEMOUT)])
    assert blanks(instance, [replace(row, peak_memory=row.memory_limit)])


def test_an_interrupted_rerun_resumes_but_an_abandoned_change_does_not(tmp_path):
    instance = threshold_instance(tmp_path)
    [row] = blanks(instance)
    assert blanks(instance, [row], pending={row.key: row.fingerprint})
    assert not blanks(instance, [row], pending={row.key: "with another timeout"})


def describe(entry):
    if entry.settings.get("steps", 1) < 0:
        raise InputError("steps: negative")
    return replace(INFO, settings=dict(entry.settings))


def test_settings_for_one_benchmark_reach_only_its_jobs(tmp_path):
    toy = threshold_instance(tmp_path)
    instances = [toy, replace(toy, benchmark="other")]

    def planned(**overrides):
        entry = VerifierEntry("a", "a", {"steps": 1}, overrides)
        return plan_of(instances, entry, Results(), describe).assignments

    before, after = planned(), planned(other={"steps": 2})
    assert [one.job.entry.settings["steps"] for one in after] == [1, 2]
    assert before[0].blank.fingerprint == after[0].blank.fingerprint
    assert before[1].blank.fingerprint != after[1].blank.fingerprint
    with pytest.raises(InputError, match="a on benchmark 'unselected': steps"):
        planned(unselected={"steps": -1})


def test_an_expected_verdict_reaches_the_row_alone(tmp_path):
    plain = threshold_instance(tmp_path)
    instances = [replace(plain, expected=Verdict.SAT)]
    [one] = plan_of(instances, ENTRY, Results()).assignments
    assert (one.blank.expected, one.job.instance.expected) == (Verdict.SAT, None)
    plan = plan_of(instances, ENTRY, Results(blanks(plain)))
    assert (plan.assignments, plan.restated) == ([], {one.blank.key: one.blank})


def test_rows_name_files_as_the_benchmark_lists_them(tmp_path):
    for name in ("onnx/a.onnx", "x/f.onnx", "y/g.onnx", "a.onnx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        identity_network(tmp_path / name)
    (tmp_path / "vnnlib").mkdir()
    for name in ("vnnlib/p.vnnlib", "q.vnnlib", "p.vnnlib"):
        (tmp_path / name).touch()
    table = tmp_path / "instances.csv"
    table.write_text(
        "./onnx/a.onnx,vnnlib/p.vnnlib,5\n"
        "\"[('f', 'x/f.onnx'), ('g', 'y/g.onnx')]\",q.vnnlib,5\n"
        f"{tmp_path}/a.onnx,{tmp_path}/p.vnnlib,5\n"
    )
    rows = [blanks(instance)[0] for instance in read_instances(table, "toy", "toy")]
    assert [(row.networks, row.property_file) for row in rows] == [
        ({"": "onnx/a.onnx"}, "vnnlib/p.vnnlib"),
        ({"f": "x/f.onnx", "g": "y/g.onnx"}, "q.vnnlib"),
        ({"": "a.onnx"}, "p.vnnlib"),
    ]
