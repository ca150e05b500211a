"""Writes a leaderboard as LaTeX that needs no package but booktabs, and holds only ASCII."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TextIO

from certbench.reporting.tables.sheets import Board, Column, Table, lay_out, take_fitting
from certbench.text import printable

# In characters and lines, what fits a page of the article class.
_WIDTH = 76
_HEIGHT = 48
# LaTeX can hold back only 18 floats in some versions.
_FLOATS_AT_ONCE = 16

# \begin{document} makes \@nodocument mean \relax, which tells the two uses apart.
_OPENING = r"""% Compile this file, or \input it in a document that has \usepackage{booktabs}.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\certbenchstart{}\def\certbenchend{}\else
\def\certbenchstart{\documentclass{article}\usepackage{booktabs}\begin{document}}
\def\certbenchend{\end{document}}\fi
\certbenchstart"""
_CLOSING = r"\certbenchend"

_SPELLINGS = {
    **{c: f"\\{c}" for c in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "ε": r"$\varepsilon$",
    "∞": r"$\infty$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "°": r"$^\circ$",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def write_latex(board: Board, to: TextIO) -> None:
    sheet = lay_out(board)
    blocks = [_OPENING]
    # A float is read, and copied, apart from the text, so each says what it is about.
    floats = (
        block
        for table in sheet.tables
        for block in _floats(table, [*sheet.warnings, *sheet.caption(table)])
    )
    for place, block in enumerate(floats):
        if place and not place % _FLOATS_AT_ONCE:
            blocks.append(r"\clearpage")
        blocks.append(block)
    blocks += [rf"{{\noindent\footnotesize {latex(note)}\par}}" for note in sheet.notes]
    to.write("\n\n".join([*blocks, _CLOSING]) + "\n")


def latex(text: str) -> str:
    spelt = "".join(map(_spelt, printable(unicodedata.normalize("NFC", text))))
    # At the start of a row, [ and * would be options. The pairs would form ligatures.
    return re.sub(r"^ *(?=[\[*])|([-'`,])(?=\1)|[!?](?=`)", r"\g<0>{}", spelt)


def _spelt(character: str) -> str:
    if character.isascii() or character in _SPELLINGS:
        return _SPELLINGS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # the standard fonts lack it


def _floats(table: Table, remarks: Sequence[str]) -> Iterator[str]:
    """A table too wide for the page goes on below, and one too long in another float."""
    names, *columns = table.columns
    parts = []
    while columns:
        shown, columns = take_fitting(names, columns, _WIDTH, gap=2)
        parts.append(shown)
    remark = " ".join(remarks)
    below = [rf"\par\medskip\raggedright {latex(remark)}"] if remark else []
    step = max((_HEIGHT - math.ceil(len(remark) / _WIDTH)) // len(parts) - 3, 1)
    for start in range(1, len(names), step):
        tabulars = (_tabular([[c[0], *c[start : start + step]] for c in part]) for part in parts)
        yield "\n".join(
            [
                r"\begin{table}[htbp]",
                rf"\caption{{{latex(table.title)}{', continued' if start > 1 else ''}}}",
                r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
                "\n\\par\\medskip\n".join(tabulars),
                *below,
                r"\end{table}",
            ]
        )


def _tabular(columns: Sequence[Column]) -> str:
    heading, *body = (" & ".join(map(_cell, row)) + r" \\" for row in zip(*columns, strict=True))
    opening = rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}"
    return "\n".join(
        [opening, r"\toprule", heading, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def _cell(text: str) -> str:
    return "--" if text == "-" else latex(text)
