"""The report on VNN-COMP 2025's results: writing it, and opening it in Chromium."""

import os
import subprocess
import sys

import pytest

from certbench.cli.importing import import_results
from tests.browser import chromium, opened, wait_for_plots
from tests.locations import REFERENCE_DATA, needs_reference_data

pytestmark = needs_reference_data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, published = tmp_path_factory.mktemp("2025"), REFERENCE_DATA / "published"
    verdicts = published / "2025_counterexample_verdicts.csv"
    import_results([published / "2025" / "results"], folder, verdicts)
    return folder


def report(folder, cache):
    command = [sys.executable, "-m", "certbench", "report", folder, "--out", folder / "report.html"]
    subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": str(cache)})


@pytest.mark.parametrize("first", [True, False], ids=["first-report", "later-report"])
def test_writing_takes_under_ten_seconds(benchmark, folder, tmp_path, first):
    benchmark.pedantic(report, (folder, tmp_path), warmup_rounds=0 if first else 1)
    benchmark.extra_info["bytes"] = (folder / "report.html").stat().st_size
    assert benchmark.stats["max"] < 10


def test_opening_it_and_drawing_its_plots_takes_under_two_seconds(benchmark, folder, tmp_path):
    if not (folder / "report.html").exists():
        report(folder, tmp_path)

    def look(browser):
        with opened(browser, folder / "report.html") as page:
            wait_for_plots(page)
            return page.inner_text("#count")

    with chromium() as browser:
        count = benchmark.pedantic(look, (browser,), rounds=3)
    assert int(count.rpartition(" ")[2].replace(",", "")) > 10_000
    assert benchmark.stats["median"] < 2
