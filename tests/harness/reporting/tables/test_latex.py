import shutil
import string
import subprocess

import pytest

from certbench.formats.vnncomp.rules import read_rules
from certbench.reporting.tables.latex import latex, write_latex
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.store.reading import Results
from tests.harness.toy import make_row

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
NAMES = [
    *(f"{mark}a{mark}" for mark in string.punctuation),
    *(" [1]", r"\end{document}", "^^M", "a\n\nb\x1b", "αβ-CROWN", "Günnemann çå", "验证 🙂"),
    "long" * 100,
]


def write(path, board):
    with path.open("w", encoding="ascii") as file:
        write_latex(board, file)
    return path


def compiled(path):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    done = subprocess.run([*command, path.name], cwd=path.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in path.with_suffix(".log").read_text()
    return done.stdout


def test_text_stays_text():
    assert latex(r"[a]_50% \b") == r"{}[a]\_50\% \textbackslash{}b"
    assert latex("--x ü 验") == r"-{}-x \"{u} (U+9A8C)"


@needs_latex
def test_any_names_compile_inside_a_paper(tmp_path):
    rows = [make_row(0, name, "error", name, reason=name) for name in NAMES]
    rows += [make_row(0, name) for name in NAMES]
    rows += [make_row(0, name, "bounded", "r_&", radius_norm="l2") for name in NAMES]
    write(tmp_path / "counts.tex", build_leaderboard(Results(rows), NAMES[0]))
    write(tmp_path / "scores.tex", build_scoreboard(Results(rows), read_rules("vnncomp2026")))
    paper = tmp_path / "paper.tex"
    paper.write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\input{counts}\clearpage\input{scores}\typeout{The paper goes on}\end{document}"
    )
    assert "The paper goes on" in compiled(paper)


@needs_latex
@pytest.mark.parametrize("verifiers", [0, 60])
def test_it_compiles_alone_and_fits_the_page(tmp_path, verifiers):
    rows = [
        make_row(index, f"verifier-{n}", labelled=True, classified=True)
        for n in range(verifiers)
        for index in range(100)
    ]
    said = compiled(write(tmp_path / "alone.tex", build_leaderboard(Results(rows))))
    assert "Output written" in said
    assert "Overfull" not in said
    assert "too large" not in said
