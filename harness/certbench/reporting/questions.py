"""States what rows were asked, of which network, and what a certificate then means."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from certbench.problem.row import Row
from certbench.text import abridged, grouped

FIELDS = ("networks", "question", "unsat_means", "ball_norm", "epsilon", "clip", "mean", "std")
_FILES_NAMED = 3
_VALUES_SHOWN = 4
_LEVELS = 255
_EXACTLY = "in real arithmetic"
_HOLDS = "the label outscores every other class"


@dataclass(frozen=True)
class Question:
    """What the instances of one benchmark ask."""

    networks: str
    asked: str
    meanings: Sequence[str]  # of `unsat`; one, unless the instances are of several kinds
    shared: dict[str, object]  # the exported fields of the question, where all instances agree

    def __str__(self) -> str:
        return f"{self.networks or 'network not recorded'}; {self.asked}."

    def fields(self) -> dict[str, object]:
        words = {"question": self.asked, "unsat_means": "; ".join(self.meanings)}
        return {"networks": self.networks or None, **words, **self.shared}


def questions_of(rows: Iterable[Row]) -> dict[str, Question]:
    """By benchmark."""
    benchmarks = grouped(rows, lambda row: row.benchmark)
    return {name: _question(own) for name, own in benchmarks.items()}


def stated(questions: Mapping[str, Question]) -> list[str]:
    """A sentence for each benchmark, and then what a certificate means."""
    meanings = dict.fromkeys(one for asked in questions.values() for one in asked.meanings)
    return [
        *(f"{benchmark}: {question}" for benchmark, question in questions.items()),
        *(f"Certified (unsat) means that {meaning}." for meaning in meanings),
    ]


def _question(rows: Sequence[Row]) -> Question:
    # An imported row names the files as its tool saw them, so a run's own row speaks first.
    rows = list({row.index: row for row in sorted(rows, key=lambda r: not r.imported)}.values())
    labelled = [row for row in rows if row.labelled or row.radius_norm]
    asked = list(dict.fromkeys(map(question_text, labelled)))
    if files := [row.property_file for row in rows if row.property_file]:
        asked.append(
            f"VNN-LIB {'property' if len(set(files)) == 1 else 'properties'} {_files(files)}"
        )
    networks = [file for row in rows for file in row.networks.values()]
    values = [region_fields(row) for row in labelled or rows[:1]]
    return Question(
        _files(networks),
        "; or ".join(asked) or "question not recorded",
        list(dict.fromkeys(map(unsat_means, labelled or rows[:1]))),
        {
            name: value if all(other[name] == value for other in values) else None
            for name, value in values[0].items()
        },
    )


def _files(files: Sequence[str]) -> str:
    """Without their folders, unless it takes those to tell them apart."""
    paths = list(dict.fromkeys(files))
    names = list(dict.fromkeys(path.rpartition("/")[2] for path in paths))
    if len(names) < len(paths):
        names = paths
    if len(names) > _FILES_NAMED:
        return f"{names[0]} and {len(names) - 1:,} more"
    return ", ".join(names)


def region_fields(row: Row) -> dict[str, object]:
    return {
        "ball_norm": row.ball_norm or None,
        "epsilon": row.epsilon,
        "clip": row.clip,
        "mean": row.mean or None,
        "std": row.std or None,
    }


def question_text(row: Row) -> str:
    if shape := row.geometry:
        text = (
            f"{shape.transform} with {shape.interpolation} interpolation, "
            f"fill {_exact(shape.fill)} and noise {_exact(shape.noise)}"
        )
    elif row.radius_norm:
        text = f"the largest {row.radius_norm} ball around the input"
    elif row.epsilon is not None:
        text = f"{row.ball_norm} ball of ε = {_exact(row.epsilon)} around the input"
    elif row.labelled:
        text = "a region around the input, whose norm and ε were not recorded"
    else:
        return f"VNN-LIB property {row.property_file}" if row.property_file else ""
    if row.clip is not None:
        text += ", clipped to [0, 1]" if row.clip else ", not clipped"
    if row.mean:
        mean, std = (abridged(values, _VALUES_SHOWN, "g") for values in (row.mean, row.std))
        text += f", then normalised with mean ({mean}) and std ({std})"
    return text


def unsat_means(row: Row) -> str:
    if row.radius_norm:
        return f"{_HOLDS} at every point nearer than the lower bound, {_EXACTLY}"
    if row.geometry:
        return f"{_HOLDS} under every transformation in the range, {_EXACTLY}"
    if row.labelled:
        return f"{_HOLDS} at every point of the ball, {_EXACTLY}"
    return f"no input gives the violation that the VNN-LIB file asserts, {_EXACTLY}"


def _exact(value: float) -> str:
    """Never rounded, since a certificate for one ε says nothing of a larger one."""
    if float(short := f"{value:g}") == value:
        return short
    levels = round(value * _LEVELS, 0)
    return f"{levels:.0f}/{_LEVELS}" if levels / _LEVELS == value else repr(value)
