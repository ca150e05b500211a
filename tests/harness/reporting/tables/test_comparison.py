import io
from xml.etree import ElementTree

from certbench.regression import compare_results
from certbench.reporting.tables.comparison import WRITERS
from certbench.store.reading import Results
from tests.harness.toy import make_row

AWKWARD = "<b>|[x](y)\x1b[2J\x00\n::error::é@team\uffff"


def written(form, old, new):
    text = io.StringIO()
    WRITERS[form](compare_results(Results(old), Results(new)), text)
    return text.getvalue()


def awkward(form):
    old = [make_row(i, AWKWARD, benchmark=AWKWARD, seconds=9, timeout=10) for i in range(3)]
    new = [
        make_row(i, AWKWARD, verdict, AWKWARD, reason=AWKWARD, timeout=10)
        for i, verdict in enumerate(["error", "timeout", "unsat"])
    ]
    return written(form, old, new)


def test_the_terminal_gets_no_control_characters():
    lines = awkward("table").splitlines()
    assert all(line.isprintable() and not line.lstrip().startswith("::") for line in lines)
    assert lines[-1] == "Failed. Of 3 results: 1 regressed, 1 inconclusive, 1 unchanged."


def test_markdown_keeps_names_as_text():
    text = awkward("markdown")
    assert not any(active in text for active in ("<b>", "[x](y)", "\x1b", "é@team"))
    rows = [line for line in text.splitlines() if line.startswith("|")]
    assert [row.replace("\\|", "").count("|") for row in rows] == [6] * 6


def test_markdown_fits_a_pull_requests_comment():
    old, new = ([make_row(i, verdict=v) for i in range(2000)] for v in ("unsat", "unknown"))
    text = written("markdown", old, new)
    assert len(text) < 65_536
    assert f"And {2000 - text.count('lost certificate'):,} more" in text


def test_junit_parses_and_has_a_case_for_each_result():
    root = ElementTree.fromstring(awkward("junit"))
    assert [root.get(name) for name in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    cases = root.findall("testsuite/testcase")
    assert [[child.tag for child in case] for case in cases] == [["failure"], ["skipped"], []]
    assert cases[0].get("name") == "0 (instance 0)"
    assert cases[0].get("classname").startswith("<b>|[x](y)")
