"""Gathers the tables and plots of a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from certbench.judging.rules import Rules
from certbench.problem.row import Place, Row
from certbench.problem.verdict import Verdict
from certbench.reporting.history import Trend
from certbench.reporting.html.jobs import Job, describe_jobs
from certbench.reporting.leaderboard import build_leaderboard
from certbench.reporting.plots.curves import accuracy_plots, cactus, history_plot
from certbench.reporting.plots.scatter import Scatter, scatters
from certbench.reporting.plots.style import Plot
from certbench.reporting.portfolio import Portfolio, build_portfolio, conflicts
from certbench.reporting.scoreboard import build_scoreboard
from certbench.reporting.sheets import Column, Table, lay_out
from certbench.reporting.text import duration, grouped
from certbench.store.merging import Part, merge_parts
from certbench.store.reading import Results

_IN_GALLERY = 6  # of each kind of picture


@dataclass(frozen=True)
class Contents:
    results: Results
    jobs: Sequence[Job]
    notes: Sequence[str]
    standings: Sequence[Table]  # the overall ones first
    conflicts: Mapping[Place, Sequence[Row]]
    portfolio: Portfolio
    cacti: Sequence[tuple[Plot, Sequence[Column]]]  # each with the virtual best's table
    scatters: Sequence[Scatter]
    accuracies: Sequence[Plot]
    history: Sequence[tuple[Plot, Sequence[Column]]]

    def gallery(self, kind: str) -> list[int]:
        """Jobs with this kind of picture: one an instance, from each benchmark in turn."""
        rows = self.results.rows
        having = [at for at, job in enumerate(self.jobs) if kind in job]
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


def gather(parts: Sequence[Part], trends: Sequence[Trend], rules: Rules | None) -> Contents:
    results = merge_parts(parts)
    board = build_leaderboard(results)
    sheet = lay_out(board)
    standings, notes = list(sheet.tables), sheet.notes
    if (count := len(board.benchmarks)) > 1:
        standings.insert(0, standings.pop(count))
    if rules:
        scores = build_scoreboard(results, rules)
        tables, count = lay_out(scores).tables, sum(bool(track.totals) for track in scores.tracks)
        standings = [*tables[len(tables) - count :], *standings, *tables[: len(tables) - count]]
        notes = list(dict.fromkeys([*notes, *scores.notes]))
    groups = (board.overall, *board.radii.values(), *(trend.readings for trend in trends))
    verifiers = list(dict.fromkeys(name for group in groups for name in group))
    decisions = [row for row in results.rows if not row.radius_norm]
    overall = build_portfolio(decisions)
    portfolios = [
        (f"cactus-{name}", name, build_portfolio(rows))
        for name, rows in grouped(decisions, lambda row: row.benchmark).items()
    ]
    if len(portfolios) > 1:
        portfolios.insert(0, ("cactus", "Overall", overall))
    return Contents(
        results,
        list(describe_jobs(parts, results)),
        notes,
        standings,
        conflicts(decisions),
        overall,
        [(cactus(*entry, verifiers), _contributions(entry[2])) for entry in portfolios],
        scatters(results.rows, verifiers),
        list(accuracy_plots(results, verifiers)),
        [(history_plot(trend, verifiers), trend.columns()) for trend in trends],
    )


def _contributions(portfolio: Portfolio) -> list[Column]:
    solved = portfolio.solved
    names = sorted(solved, key=lambda name: (-len(solved[name]), name))
    groups = [portfolio.best, *(solved[name] for name in names)]
    fastest = grouped(portfolio.best, lambda row: row.verifier)
    return [
        ["verifier", "virtual best", *names],
        ["solved", *(f"{len(rows):,}" for rows in groups)],
        ["alone", "-", *(f"{len(portfolio.alone[name]):,}" for name in names)],
        ["fastest", "-", *(f"{len(fastest.get(name, ())):,}" for name in names)],
        ["time", *(duration(sum(row.seconds for row in rows)) for rows in groups)],
    ]
