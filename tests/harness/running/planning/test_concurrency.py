import pytest

from certbench.running.options import Options
from certbench.running.planning import concurrency
from certbench.running.planning.concurrency import default_jobs
from tests.harness.toy import ball_instance, threshold_instance

GIB = 2**30


@pytest.fixture(autouse=True)
def eight_cores_with_hyperthreads(monkeypatch):
    monkeypatch.setattr(concurrency, "usable_cores", lambda: [(n, n + 8) for n in range(8)])
    monkeypatch.setattr(concurrency, "default_memory", lambda _: 64 * GIB)


@pytest.mark.parametrize(
    ("count", "options", "jobs"),
    [
        (100, {}, 8),
        (3, {}, 3),
        (100, {"memory": 20 * GIB}, 3),
        (100, {"memory": 70 * GIB}, 1),
        (100, {"device": "cuda"}, 1),
        (100, {"scheduler": "tcp://127.0.0.1:1"}, 1),
    ],
)
def test_small_classifiers_get_a_job_a_core_as_far_as_they_fit(tmp_path, count, options, jobs):
    assert default_jobs([ball_instance(tmp_path, [0.5, 0.0])] * count, Options(**options)) == jobs


def test_each_job_keeps_four_gibibytes(tmp_path, monkeypatch):
    monkeypatch.setattr(concurrency, "default_memory", lambda _: 9 * GIB)
    assert default_jobs([ball_instance(tmp_path, [0.5, 0.0])] * 100, Options()) == 2


def test_a_property_or_a_large_input_gets_the_whole_machine(tmp_path):
    balls = [ball_instance(tmp_path, [0.5, 0.0])] * 100
    assert default_jobs([*balls, threshold_instance(tmp_path)], Options()) == 1
    assert default_jobs([ball_instance(tmp_path, [0.5] * 5000)] * 100, Options()) == 1
