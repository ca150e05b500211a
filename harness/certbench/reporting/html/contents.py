"""Gathers the tables and plots of a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from certbench.formats.vnncomp.rules import Rules
from certbench.problem.row import Place
from certbench.problem.verdict import Verdict
from certbench.reporting.history import Trend
from certbench.reporting.html.jobs import Job, describe_jobs
from certbench.reporting.html.judgement import Judgement, judge_by_rules, judge_by_witnesses
from certbench.reporting.html.privacy import Censor
from certbench.reporting.plots.curves import accuracy_plots, cactus, history_plot
from certbench.reporting.plots.scatter import Scatter, scatters
from certbench.reporting.plots.style import Plot
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.notes import labelled_notes
from certbench.reporting.tables.portfolio import Portfolio, build_portfolio
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.sheets import Column, Table, lay_out
from certbench.store.merging import Part, merge_parts
from certbench.store.reading import Results
from certbench.text import duration, grouped

_IN_GALLERY = 6  # of each kind of picture


@dataclass(frozen=True)
class Contents:
    results: Results
    jobs: Sequence[Job]
    judgement: Judgement
    rules: str | None
    warnings: Sequence[str]
    notes: Sequence[str]
    standings: Sequence[tuple[Table, Sequence[str]]]  # totals first, each with what was asked
    cacti: Sequence[tuple[Plot, Sequence[Column]]]  # each with the virtual best's table
    scatters: Sequence[Scatter]
    accuracies: Sequence[Plot]
    history: Sequence[tuple[Plot, Sequence[Column]]]

    def gallery(self, kind: str) -> list[int]:
        """Jobs with this kind of picture: one an instance, from each benchmark in turn."""
        rows = self.results.rows
        marks = self.judgement.marks
        having = [at for at, job in enumerate(self.jobs) if kind in job]
        having = [at for at in having if marks.get(rows[at].key) != "excluded"]
        having.sort(key=lambda at: rows[at].verdict is Verdict.UNSAT)  # whole ranges show least
        places: dict[Place, int] = {}
        for at in having:
            places.setdefault(rows[at].place, at)
        groups = grouped(places.values(), lambda at: rows[at].benchmark).values()
        turns = sorted((turn, at) for group in groups for turn, at in enumerate(group))
        return [at for _, at in turns[:_IN_GALLERY]]

    def plots(self) -> Iterator[Plot]:
        yield from (plot for plot, _ in (*self.cacti, *self.history))
        yield from self.accuracies
        yield from (plot for scatter in self.scatters for plot in scatter.pairs())
        for at in self.gallery("range"):
            name = "-".join(map(str, self.results.rows[at].key))
            yield Plot(f"range-{name}", name, self.jobs[at]["range"])


def gather(
    parts: Sequence[Part], trends: Sequence[Trend], rules: Rules | None, censor: Censor
) -> Contents:
    stored = merge_parts(parts)
    results = censor.results(stored)
    if rules:
        scores = build_scoreboard(results, rules)
        judgement = judge_by_rules(results.rows, scores.scoring, rules)
        radii = [row for row in judgement.counted if row.radius_norm]
        board, sheet = build_leaderboard(replace(results, rows=radii)), lay_out(scores)
        tracks = [track for track in scores.tracks if track.totals]
        sums = {f"Total ({track.name})": list(track.benchmarks) for track in tracks}
        sheets = [sheet, lay_out(board)]
        notes = [*sheet.notes, *labelled_notes(judgement.counted)]
        ranked = [name for track in tracks for name in track.totals]
    else:
        judgement, board = judge_by_witnesses(results.rows), build_leaderboard(results)
        sheet, sums = lay_out(board), {"Overall": list(board.benchmarks)}
        sheets, notes, ranked = [sheet], list(sheet.notes), list(board.overall)
    standings = [(table, one.asked(table)) for one in sheets for table in one.tables]
    standings.sort(key=lambda entry: not entry[0].is_total)
    counted = judgement.counted
    groups = (
        *(ranked, *board.radii.values(), (row.verifier for row in counted)),
        *(trend.readings for trend in trends),
    )
    verifiers = list(dict.fromkeys(name for group in groups for name in group))
    # Rules with a bonus for time have their own idea of the fastest.
    timed = not (rules and (rules.points.fastest or rules.points.second_fastest))
    return Contents(
        results,
        list(describe_jobs(parts, stored, results, censor, judgement if rules else None)),
        judgement,
        rules.name if rules else None,
        sheet.warnings,
        notes,
        standings,
        [
            (cactus(name, title, portfolio, verifiers), _contributions(portfolio, timed))
            for name, title, portfolio in _portfolios(judgement, sums)
        ],
        scatters(counted, verifiers, judgement.solved),
        list(accuracy_plots(replace(results, rows=counted), verifiers)),
        [(history_plot(trend, verifiers), trend.columns()) for trend in trends],
    )


def _portfolios(
    judgement: Judgement, sums: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, str, Portfolio]]:
    """The name and title of a plot for each sum of benchmarks, and then for each benchmark."""
    decisions = (row for row in judgement.counted if not row.radius_norm)
    benchmarks = grouped(decisions, lambda row: row.benchmark)
    if len(benchmarks) > 1:
        for at, (title, members) in enumerate(sums.items()):
            rows = [row for name in members for row in benchmarks[name]]
            name = f"cactus-total-{at + 1}" if at else "cactus"
            yield name, title, build_portfolio(rows, judgement.solved)
    for name, rows in benchmarks.items():
        yield f"cactus-{name}", name, build_portfolio(rows, judgement.solved)


def _contributions(portfolio: Portfolio, timed: bool) -> list[Column]:
    solved = portfolio.solved
    names = sorted(solved, key=lambda name: (-len(solved[name]), name))
    groups = [portfolio.best, *(solved[name] for name in names)]
    fastest = grouped(portfolio.best, lambda row: row.verifier)
    wins = ["fastest", "-", *(f"{len(fastest.get(name, ())):,}" for name in names)]
    return [
        ["verifier", "virtual best", *names],
        ["solved", *(f"{len(rows):,}" for rows in groups)],
        ["alone", "-", *(f"{len(portfolio.alone[name]):,}" for name in names)],
        *([wins] if timed else []),
        ["time", *(duration(sum(row.seconds for row in rows)) for rows in groups)],
    ]
