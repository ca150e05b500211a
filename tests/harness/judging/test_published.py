"""The scorer against the tables that VNN-COMP's organisers published."""

import csv
import io
import random

import pytest

from certbench.cli.importing import import_results
from certbench.cli.results import ExportFormat, export
from certbench.formats.vnncomp.rules import read_rules
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.writers import write_standings_csv
from certbench.store.merging import read_runs
from tests.locations import REFERENCE_DATA, needs_reference_data

pytestmark = needs_reference_data
PUBLISHED = REFERENCE_DATA / "published"
OUR_NAMES = {"tool": "verifier", "percent": "score"}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    verdicts = PUBLISHED / "2025_counterexample_verdicts.csv"
    import_results([PUBLISHED / "2021" / "results"], folder / "2021")
    import_results([PUBLISHED / "2025" / "results"], folder / "2025", verdicts)
    return folder


def standings(folder, rules):
    text = io.StringIO()
    write_standings_csv(build_scoreboard(read_runs([folder]), read_rules(str(rules))), text)
    return list(csv.DictReader(io.StringIO(text.getvalue())))


def assert_published(ours, year, variant, track):
    def published(kind):
        path = PUBLISHED / year / f"expected_{kind}_{variant}.csv"
        rows = csv.DictReader(path.read_text().splitlines())
        return [{OUR_NAMES.get(name, name): cell for name, cell in row.items()} for row in rows]

    totals = [row for row in ours if not row["benchmark"] and row["track"] == track]
    assert [{name: row[name] for name in ("rank", "verifier", "score")} for row in totals] == (
        published("overall")
    )
    theirs = published("per_benchmark")
    words = [name for name in theirs[0] if name in ("track", "benchmark", "verifier")]
    numbers = theirs[0].keys() - {*words, "rank"}  # the organisers number tied tools one by one

    def table(rows):
        return {tuple(map(row.get, words)): {n: float(row[n]) for n in numbers} for row in rows}

    assert table(row for row in ours if row["benchmark"]) == table(theirs)


@pytest.mark.parametrize(
    ("year", "rules", "variant", "track"),
    [
        ("2021", "vnncomp2021", "final", "overall"),
        ("2025", "vnncomp2025-zero-tol", "zero_tol", "regular"),
        ("2025", "vnncomp2025-small-tol", "small_tol", "regular"),
    ],
)
def test_totals_and_every_row(imported, year, rules, variant, track):
    assert_published(standings(imported / year, rules), year, variant, track)


def test_a_rules_file_gives_the_variant_with_one_overhead(imported, tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('extends = "vnncomp2021"\ntime.separate_overhead.ERAN = []\n')
    assert_published(standings(imported / "2021", rules), "2021", "single_overhead", "overall")


@pytest.mark.parametrize(
    ("year", "rules"), [("2021", "vnncomp2021"), ("2025", "vnncomp2025-zero-tol")]
)
def test_an_export_scores_the_same(imported, tmp_path, year, rules):
    export(imported / year, ExportFormat.VNNCOMP, out=tmp_path / "archive")
    import_results([tmp_path / "archive"], tmp_path / "again")
    assert standings(tmp_path / "again", rules) == standings(imported / year, rules)


def test_shuffling_a_tools_file_changes_no_published_figure(tmp_path):
    lines = (PUBLISHED / "2025/results/alpha_beta_crown/results.csv").read_text().splitlines()
    random.Random(0).shuffle(lines)
    shuffled = tmp_path / "alpha_beta_crown.csv"
    shuffled.write_text("\n".join(lines))
    others = [one for one in (PUBLISHED / "2025/results").iterdir() if one.name != shuffled.stem]
    verdicts = PUBLISHED / "2025_counterexample_verdicts.csv"
    import_results([shuffled, *others], tmp_path / "out", verdicts)
    ours = standings(tmp_path / "out", "vnncomp2025-zero-tol")
    assert_published(ours, "2025", "zero_tol", "regular")
