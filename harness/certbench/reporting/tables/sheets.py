"""Lays out counts or scores as tables for people and as records for programs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from rich.cells import cell_len

from certbench.judging.scoring import Score, Scores
from certbench.reporting.exports.writing import record
from certbench.reporting.questions import FIELDS, Question, questions_of, stated
from certbench.reporting.tables.leaderboard import AVERAGED, Leaderboard, Ranking, Standing
from certbench.reporting.tables.radii import RadiusRanking, RadiusStanding
from certbench.reporting.tables.rates import LEGEND, Rate
from certbench.reporting.tables.scoreboard import Scoreboard
from certbench.text import duration, percent

Board = Leaderboard | Scoreboard
Column = Sequence[str]  # its heading, then its cells
Table = tuple[str, Sequence[Column]]  # a title, and columns with the names first
Record = dict[str, object]
_Own = TypeVar("_Own")


@dataclass(frozen=True)
class Sheet:
    tables: Sequence[Table]
    notes: Sequence[str]  # the board's but for its warnings, and how to read the tables
    fields: Sequence[str]
    records: Sequence[Record]
    questions: Mapping[str, Question]  # by benchmark
    covered: Mapping[str, Sequence[str]]  # the benchmarks of each table, by its title
    warnings: Sequence[str] = ()
    extras: Callable[[], Record] = dict  # what only JSON has room for

    def asked(self, title: str) -> list[str]:
        """What the figures in a table are about."""
        count = len(names := self.covered[title])
        lines = stated({name: self.questions[name] for name in names})
        # After a long list, the meaning of a certificate would be out of sight.
        return lines if count == 1 else [*lines[count:], *lines[:count]]

    def caption(self, title: str) -> list[str]:
        """The same, but for a sum of several benchmarks, whose own tables say it."""
        return self.asked(title) if len(self.covered[title]) == 1 else []


COUNTS: Mapping[str, Callable[[Standing], object]] = {
    "total": lambda own: own.instances,
    "certified": lambda own: own.certified,
    "falsified": lambda own: own.falsified,
    "unknown": lambda own: _unknown(own),
    "timeouts": lambda own: own.timeouts,
    "errors": lambda own: own.errors,
    "wrong": lambda own: own.wrong,
    "rate": lambda own: own.rates["certification_rate"],
    "time": lambda own: duration(own.seconds).replace(" ", ""),
}
_ACCURACIES: Mapping[str, Callable[[Standing], object]] = {
    "misclassified": lambda own: own.misclassified,
    "accuracy": lambda own: own.rates["accuracy"],
    "attacked": lambda own: own.rates["attacked"],
    "certified accuracy": lambda own: own.rates["certified_accuracy"],
}
_RADII: Mapping[str, Callable[[RadiusStanding], object]] = {
    "mean lower": lambda own: _figure(own.mean_lower, 4),
    "mean upper": lambda own: _figure(own.mean_upper, 4),
    "lower/best upper": lambda own: percent(own.lower_over_best_upper),
    "ε at 50%": lambda own: _figure(own.half_certified_epsilon, 4),
    "time": lambda own: duration(own.seconds).replace(" ", ""),
    "total": lambda own: own.instances,
    "bounded": lambda own: own.bounded,
    "unknown": lambda own: _unknown(own),
    "timeouts": lambda own: own.timeouts,
    "errors": lambda own: own.errors,
    "wrong": lambda own: own.wrong,
    "misclassified": lambda own: own.misclassified,
    "witnesses": lambda own: own.witnesses,
}
_SCORES: Mapping[str, Callable[[Score], object]] = {
    "verified": lambda own: own.verified,
    "falsified": lambda own: own.falsified,
    "fastest": lambda own: own.fastest,
    "penalties": lambda own: own.penalties,
    "solved": lambda own: _solved(own),
    "points": lambda own: f"{own.points:.12g}",
    "score": lambda own: f"{own.percent:.1f}",
}


def _unknown(own: Standing | RadiusStanding) -> object:
    return (
        f"{own.unknown} ({own.rounding_conflicts} rounding)"
        if own.rounding_conflicts
        else own.unknown
    )


def lay_out(board: Board) -> Sheet:
    sheet = _counts(board) if isinstance(board, Leaderboard) else _scores(board)
    common = {"outdated": len(board.results.outdated), "warning": " ".join(sheet.warnings) or None}
    asked: Mapping[object, Record] = {name: one.fields() for name, one in sheet.questions.items()}
    blank = dict.fromkeys(FIELDS)
    # Fields keep their places in a CSV file, so later additions go last.
    fields = sorted(sheet.fields, key=lambda name: name == "rounding_conflicts")
    records = [one | asked.get(one["benchmark"], blank) | common for one in sheet.records]
    return replace(sheet, fields=[*fields, *blank, *common], records=records)


def columns_of(
    ranking: Mapping[str, _Own], cells: Mapping[str, Callable[[_Own], object]]
) -> list[Column]:
    return [
        ["verifier", *ranking],
        *([name, *(str(cell(own)) for own in ranking.values())] for name, cell in cells.items()),
    ]


def take_fitting(
    names: Column, columns: Sequence[Column], width: int, gap: int = 1
) -> tuple[list[Column], list[Column]]:
    """The names with as many columns as fit beside them, at least one, and the columns left."""
    used, *widths = (max(map(cell_len, column)) for column in (names, *columns))
    count = 1
    while count < len(columns) and used + sum(widths[: count + 1]) + gap * (count + 1) <= width:
        count += 1
    return [names, *columns[:count]], list(columns[count:])


def rankings(board: Leaderboard) -> list[tuple[str, Ranking]]:
    overall = [("Overall", board.overall)] if len(board.benchmarks) > 1 else []
    return [*board.benchmarks.items(), *overall]


def radius_tables(board: Leaderboard) -> list[Table]:
    tables: list[Table] = []
    for benchmark, radii in board.radii.items():
        first = next(iter(radii.values()))
        against = "" if first.relative_to is None else f", relative to {first.relative_to}"
        tables.append((f"{benchmark} ({first.norm} radius{against})", _radius_columns(radii)))
    return tables


def _counts(board: Leaderboard) -> Sheet:
    tables = [(name, _count_columns(ranking)) for name, ranking in rankings(board)]
    records = [
        _count_record(benchmark, verifier, standing)
        for benchmark, ranking in (*board.benchmarks.items(), (None, board.overall))
        for verifier, standing in ranking.items()
    ]
    fields = _count_record(None, "", Standing()) if records or not board.radii else {}
    for benchmark, radii in board.radii.items():
        records += [
            {"benchmark": benchmark, "verifier": name, **vars(own)} for name, own in radii.items()
        ]
        fields |= records[-1]
    notes = [*board.notes, LEGEND] if tables else board.notes
    radii_tables = radius_tables(board)
    covered = {"Overall": list(board.benchmarks), **{name: [name] for name in board.benchmarks}}
    covered |= {title: [name] for (title, _), name in zip(radii_tables, board.radii, strict=True)}
    questions = questions_of(board.results.rows)
    return Sheet([*tables, *radii_tables], notes, list(fields), records, questions, covered)


def _radius_columns(ranking: RadiusRanking) -> list[Column]:
    standings = ranking.values()
    columns = columns_of(ranking, _RADII)
    if next(iter(standings)).relative_to is not None:
        differences = (own.median_relative_difference for own in standings)
        cells = ("-" if share is None else f"{share:+.1%}" for share in differences)
        columns.insert(list(_RADII).index("time") + 1, ["median difference", *cells])
    return columns


def _count_columns(ranking: Ranking) -> list[Column]:
    labelled = any(standing.labelled for standing in ranking.values())
    shown = {**COUNTS, **_ACCURACIES} if labelled else COUNTS
    return [*columns_of(ranking, shown), *mean_columns(ranking)]


def mean_columns(ranking: Ranking) -> Iterator[Column]:
    for name in AVERAGED:
        means = [own.mean(name) for own in ranking.values()]
        if any(mean is not None for mean in means):
            shown = percent if name == "proved_share" else _figure
            yield [name.replace("_", " "), *map(shown, means)]


def _figure(mean: float | None, digits: int = 3) -> str:
    return "-" if mean is None else f"{mean:.{digits}g}"


def _count_record(benchmark: str | None, verifier: str, standing: Standing) -> Record:
    return {
        "benchmark": benchmark,
        "verifier": verifier,
        **{name: count for name, count in vars(standing).items() if name != "readings"},
        "seconds": round(standing.seconds, 4),
        **{k: v for name, rate in standing.rates.items() for k, v in rate.fields(name).items()},
        **{name: standing.mean(name) for name in AVERAGED},
    }


def _scores(board: Scoreboard) -> Sheet:
    parts = list(_score_tables(board))
    bonus = any(own.fastest for _, _, scores in parts for own in scores.values())
    shown = {name: cell for name, cell in _SCORES.items() if bonus or name != "fastest"}
    tables, records, covered = [], [], {}
    members = {track.name: list(track.benchmarks) for track in board.tracks}
    for track, benchmark, scores in parts:
        # Equal results share a rank.
        merits = [round(own.points if benchmark else own.percent, 9) for own in scores.values()]
        ranks = [merits.index(merit) + 1 for merit in merits]
        columns = columns_of(scores, shown)
        columns.insert(1, ["rank", *map(str, ranks)])
        title = f"{benchmark} ({track})" if benchmark else f"Total ({track}) under {board.rules}"
        tables.append((title, columns))
        covered[title] = [benchmark] if benchmark else members[track]
        records += [
            _score_record(track, benchmark, rank, *entry)
            for rank, entry in zip(ranks, scores.items(), strict=True)
        ]
    notes = [note for note in board.notes if note not in board.warnings]
    scored = {name for names in members.values() for name in names}
    return Sheet(
        tables,
        [*notes, LEGEND] if tables else notes,
        list(_score_record("", None, 0, "", Score())),
        records,
        questions_of(row for row in board.results.rows if row.benchmark in scored),
        covered,
        board.warnings,
        lambda: {"rules": board.rules, "penalised": [record(row) for row in board.penalised]},
    )


def _solved(own: Score) -> Rate:
    return Rate(own.verified + own.falsified, own.instances)


def _score_tables(board: Scoreboard) -> Iterator[tuple[str, str | None, Scores]]:
    for track in board.tracks:
        yield from ((track.name, *table) for table in track.benchmarks.items())
    yield from ((track.name, None, track.totals) for track in board.tracks if track.totals)


def _score_record(track: str, benchmark: str | None, rank: int, tool: str, own: Score) -> Record:
    return {
        "track": track,
        "benchmark": benchmark,
        "rank": rank,
        "verifier": tool,
        "instances": own.instances,
        "verified": own.verified,
        "falsified": own.falsified,
        "fastest": own.fastest,
        "penalties": own.penalties,
        "solved_percent": round(own.solved_percent, 1),
        "points": int(own.points) if own.points.is_integer() else round(own.points, 9),
        "score": round(own.percent, 1),
        **_solved(own).fields("solved"),
    }
