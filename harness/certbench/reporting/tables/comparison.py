"""Writes a comparison for a terminal, a pull request or a CI system's test report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TextIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from certbench.regression import Comparison, Finding, Gate, Status
from certbench.text import (
    counted,
    grouped,
    markdown,
    markdown_list,
    markdown_row,
    printable,
)

_SECTIONS = {
    Status.FAILED: "Regressions",
    Status.INCONCLUSIVE: "Inconclusive",
    Status.LISTED: "Lost with the changed network",
    Status.IMPROVED: "Improvements",
}
# GitHub refuses a comment of over 65,536 characters.
_MOST_MARKDOWN = 12_000  # characters in a section
_MOST_DETAIL = 300


class _Line(NamedTuple):
    benchmark: str
    subject: str
    verifier: str
    change: str
    detail: str


def summary(comparison: Comparison) -> str:
    counts = Counter(finding.status for finding in comparison.findings)
    words = {
        Status.FAILED: "regressed",
        Status.INCONCLUSIVE: "inconclusive",
        Status.LISTED: "lost with the changed network",
        Status.IMPROVED: "improved",
        Status.NEW: "not in the baseline",
        Status.PASSED: "unchanged",
    }
    parts = ", ".join(f"{counts[key]:,} {word}" for key, word in words.items() if counts[key])
    verdict = "Passed" if comparison.passed else "Failed"
    worst = Status.FAILED
    if comparison.inconclusive:
        verdict, worst = "Inconclusive", Status.INCONCLUSIVE
    count = sum(gate.status is worst for gate in comparison.gates)
    gates = f" {count} of {counted(len(comparison.gates), 'gate')} {worst}." if count else ""
    advice = " This fails only with --strict." if comparison.inconclusive else ""
    return f"{verdict}.{gates} Of {counted(len(comparison.findings), 'result')}: {parts}.{advice}"


def write_terminal(comparison: Comparison, to: TextIO) -> None:
    """The worst comes last, where the eye rests in a terminal or a log."""
    blocks = [
        [f"{title} ({len(lines):,})", *map(_sentence, lines)]
        for title, lines in reversed(list(_sections(comparison)))
    ]
    blocks.append([*comparison.notes, summary(comparison)])
    to.write("\n\n".join("\n".join(map(printable, block)) for block in blocks) + "\n")


def write_markdown(comparison: Comparison, to: TextIO) -> None:
    blocks = [f"**{summary(comparison)}**"]
    if comparison.notes:
        blocks.append(markdown_list(comparison.notes))
    for title, lines in _sections(comparison):
        table = "| Benchmark | Instance | Verifier | Change | Detail |\n|:--|:--|:--|:--|:--|"
        for shown, line in enumerate(lines):
            if len(table) > _MOST_MARKDOWN:
                table += f"\n\nAnd {len(lines) - shown:,} more, which the other formats list."
                break
            table += "\n" + markdown_row(markdown(cell[:_MOST_DETAIL]) for cell in line)
        blocks.append(f"### {title} ({len(lines):,})\n\n{table}")
    to.write("\n\n".join(blocks) + "\n")


def write_junit(comparison: Comparison, to: TextIO) -> None:
    """A suite for each benchmark, and a case for each result and gate."""
    checks = comparison.checks
    root = Element("testsuites", _totals("certbench compare", checks))
    for benchmark, own in grouped(checks, lambda check: _line(check).benchmark).items():
        suite = SubElement(root, "testsuite", _totals(benchmark, own))
        for check in own:
            line = _line(check)
            # A case keeps its name from build to build, whatever became of it.
            name = line.subject if isinstance(check, Finding) else check.measure
            group = ".".join(filter(None, (benchmark, line.verifier)))
            case = SubElement(suite, "testcase", classname=printable(group), name=printable(name))
            message = printable(f"{line.change}: {line.detail}")
            if check.status is Status.FAILED:
                SubElement(case, "failure", message=message).text = message
            elif check.status is Status.INCONCLUSIVE:
                SubElement(case, "skipped", message=f"inconclusive: {message}")
            elif line.detail:
                SubElement(case, "system-out").text = message
        if comparison.notes:
            SubElement(suite, "system-out").text = "\n".join(map(printable, comparison.notes))
    indent(root)
    # ASCII with character references is the same XML whatever encoding `to` has.
    to.write(tostring(root, "us-ascii", xml_declaration=True).decode() + "\n")


WRITERS: Mapping[str, Callable[[Comparison, TextIO], None]] = {
    "table": write_terminal,
    "markdown": write_markdown,
    "junit": write_junit,
}


def _sections(comparison: Comparison) -> Iterator[tuple[str, list[_Line]]]:
    checks = comparison.checks
    for status, title in _SECTIONS.items():
        if lines := [_line(check) for check in checks if check.status is status]:
            yield title, lines
    if held := [_line(gate) for gate in comparison.gates if gate.status is Status.PASSED]:
        yield "Gates that held", held


def _line(check: Finding | Gate) -> _Line:
    if isinstance(check, Gate):
        return _Line(check.benchmark, "all inputs", check.verifier, check.measure, check.detail)
    row = check.row
    subject = f"{row.index} ({row.instance})"
    return _Line(row.benchmark, subject, row.verifier, check.change.value, check.detail)


def _sentence(line: _Line) -> str:
    by = f", {line.verifier}" if line.verifier else ""
    return f"  {line.benchmark} {line.subject}{by}: {line.change}: {line.detail}"


def _totals(name: str, checks: Sequence[Finding | Gate]) -> dict[str, str]:
    counts = Counter(check.status for check in checks)
    return {
        "name": printable(name),
        "tests": str(len(checks)),
        "failures": str(counts[Status.FAILED]),
        "errors": "0",
        "skipped": str(counts[Status.INCONCLUSIVE]),
    }
