import gzip
from dataclasses import replace

import pytest

from certbench.problem.suite import VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import VerifierInfo
from certbench.running.options import Options
from certbench.running.planning import make_plan
from certbench.store.reading import Results
from tests.harness.toy import ball_instance, identity_network, threshold_instance

INFO = VerifierInfo("a", "1", "", {"steps": 1}, {}, "source")
OPTIONS = Options()


def blanks(instance, stored=(), info=INFO, options=OPTIONS, rerun=(), pending=None):
    verifiers = [(VerifierEntry("a", "a"), info)]
    plan = make_plan([instance], verifiers, options, Results(stored, pending or {}), rerun)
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
