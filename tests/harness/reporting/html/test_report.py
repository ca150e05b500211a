import base64
import io
import shutil
import xml.etree.ElementTree as ET
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from certbench.cli.report import report
from certbench.errors import InputError
from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric, Step
from certbench.problem.radius import Radius
from certbench.problem.row import Geometry, Replay, Witness
from certbench.problem.sample import Sample
from certbench.reporting.exports.writing import export_jsonl
from certbench.reporting.html import write_report
from certbench.store.provenance import provenance
from certbench.store.reading import Results
from certbench.store.writing import open_run
from tests.browser import opened, wait_for_plots
from tests.harness.toy import make_row

MARKUP = "</script><i>'\\\"&{{7*7}}"
DOT = Sample(np.array([[[0, 0, 0], [1, 0, 0], [0, 0, 0]]], float), label=0)
SHIFT = Geometric(DOT, (Step("translation", ((-1, 1), (-1, 1))),))
RANGES = Geometry("T(1,1)", "bilinear", 0, 0, {"right": (-1, 1), "down": (-1, 1)})


def witness(*inputs):
    return Witness(np.array(inputs, float), np.array([0.0, 1.0, 2.0]))


def fill(folder):
    """On toy, a solves 0 to 29 and b solves 20 to 39. a is wrong on the ball."""
    valid = {"replay": Replay(True)}
    with open_run(folder) as writer:
        entry = {"name": "a", "version": "3", "settings": {"steps": 7}, "benchmarks": {}}
        entry["benchmarks"] = {MARKUP: {"settings": {"steps": MARKUP}}}
        command = {"command": ["/bin/certbench", "run", "my suite.toml"]}
        writer.begin(provenance() | command | {"verifiers": {"a": entry}}, {}, ())
        rows = [
            make_row(index, name, "unsat" if index in solved else "timeout", seconds=index + extra)
            for name, solved, extra in (("a", range(30), 0.5), ("b", range(20, 40), 0.25))
            for index in range(41)
        ]
        writer.exchange((), ((row, None) for row in rows))
        (folder / "a.log").write_text("first line\n" + "x" * 9000 + f"\n{MARKUP} \x1b[2Jlast line")
        writer.add(make_row(0, "a", "unsat", MARKUP, log="a.log", reason=MARKUP))
        ball = Ball(DOT, "linf", 0.2, True)
        point = witness(0.2, 0, 0, 0.8, 0, 0, 0, 0, 0)
        writer.add(make_row(0, MARKUP, "sat", MARKUP, **valid), point, None, ball)
        unproved = np.array([[[0.5, -1], [1, 0]]])
        shifted = make_row(0, "a", "sat", "shift", geometry=RANGES, question_digest="s", **valid)
        writer.add(shifted, witness(1, 0), unproved, SHIFT)
        bound = make_row(0, "a", "bounded", "radii", radius_norm="l2", radius_lower=0.125)
        writer.add(bound)
        near = {"radius_upper": 0.3, "replay": Replay(True, distance=0.3), "radius_lower": 0.25}
        writer.add(replace(bound, verifier="b", **near), point, None, Radius(DOT, "l2", True))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    fill(root / "run")
    (root / "history").mkdir()
    for name, certified in (("v9", 1), ("v10", 3)):
        rows = [make_row(at, "a", "unsat" if at < certified else "unknown") for at in range(4)]
        rows.append(make_row(0, "a", "bounded", "r", radius_norm="l2", radius_lower=certified / 8))
        with (root / "history" / f"{name}.jsonl").open("w") as file:
            export_jsonl(Results(rows), file)
    report([root / "run"], root / "report.html", root / "history", root / "plots")
    return root


@pytest.fixture(scope="module")
def shared_page(browser, made):
    with opened(browser, made / "report.html") as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.keyboard.press("Escape")
    shared_page.fill("#search", "")
    for select in shared_page.locator("[data-filter]").all():
        select.select_option("")
    return shared_page


def column(page, field):
    return page.locator(f"#instances td.{field}").all_text_contents()


def cells(page, section):
    lines = page.locator(f"{section} .pane:visible tbody tr").all()
    return [line.locator("th, td").all_text_contents() for line in lines]


def open_job(page, benchmark, verifier):
    page.select_option("[data-filter=benchmark]", benchmark)
    page.select_option("[data-filter=verifier]", verifier)
    page.locator("#instances tbody tr").first.click()
    page.wait_for_selector("dialog[open]")
    return page.locator("dialog")


def pixels(dialog):
    sources = [image.get_attribute("src") for image in dialog.locator("img").all()]
    files = (io.BytesIO(base64.b64decode(source.partition(",")[2])) for source in sources)
    return [np.asarray(Image.open(file)).tolist() for file in files]


def test_every_plot_is_drawn(page):
    drawn = []
    for section in ("#cactus", "#pairs", "#accuracy", "#history"):
        for at, pane in enumerate(page.locator(f"{section} .pane").all()):
            if at:
                page.select_option(f"{section} .chooser", index=at)
            wait_for_plots(page)
            assert pane.locator("svg .role-mark path[d^=M]").count() > 0
            drawn.append(section)
    assert drawn == ["#cactus"] * 4 + ["#pairs"] * 2 + ["#accuracy"] + ["#history"] * 2
    assert page.locator(".gallery img").count() == 9
    assert page.locator(".gallery .mark-rect path").count() == 2


def test_the_scatter_shows_the_chosen_pair(page):
    page.select_option("#pairs .chooser", index=0)
    pane = page.locator("#pairs .pane:visible")
    for other, points in (("b", 41), (MARKUP, 1)):
        pane.locator("[data-param=first]").select_option(label="a")
        pane.locator("[data-param=second]").select_option(label=other)
        pane.get_by_text(f"{other} (seconds)", exact=True).wait_for()
        assert pane.locator(".mark-symbol path").count() == points


def test_the_virtual_best_and_what_each_alone_solves(page):
    page.select_option("#cactus .chooser", label="toy")
    assert [line[:4] for line in cells(page, "#cactus")] == [
        ["virtual best", "40", "-", "-"],
        ["a", "30", "20", "20"],
        ["b", "20", "10", "20"],
    ]
    page.click("[data-show=alone]")
    page.select_option("[data-filter=verifier]", "b")
    assert sorted(map(int, column(page, "index"))) == list(range(30, 40))


def test_the_table_sorts_filters_and_turns_pages(page):
    assert page.inner_text("#count") == "1–25 of 87"
    page.select_option("[data-filter=benchmark]", "toy")
    page.click("[data-sort=seconds]")
    assert column(page, "seconds")[:3] == ["0.250", "0.500", "1.250"]
    page.click("[data-sort=seconds]")
    assert column(page, "seconds")[:3] == ["40.500", "40.250", "39.500"]
    page.click("#next")
    assert (page.inner_text("#count"), column(page, "seconds")[0]) == ("26–50 of 82", "28.250")
    page.select_option("[data-filter=verdict]", "timeout")
    page.fill("#search", "INSTANCE 40")
    assert column(page, "verifier") == ["a", "b"]
    page.fill("#search", "nothing like it")
    assert page.inner_text("#count") == "No result matches."


def test_a_wrong_answer_comes_first_and_leads_to_its_settings_witness_and_log(page):
    first = page.locator("section").first
    assert f"{MARKUP} 0: a says unsat, but a witness from {MARKUP} replays" in first.inner_text()
    first.locator("button").click()
    page.wait_for_selector("dialog[open]")
    dialog = page.locator("dialog")
    assert dialog.locator("dt:text-is('steps') + dd").inner_text() == MARKUP
    assert dialog.locator("dt:text-is('inputs') + dd").inner_text().startswith("0.2, 0.0, 0.0, 0.8")
    log = dialog.locator("pre").inner_text()
    assert log.endswith(f"{MARKUP} \\x1b[2Jlast line")
    assert "first line" not in log
    assert page.locator("i").count() == 0


@pytest.mark.parametrize(
    ("benchmark_name", "verifier", "changed"),
    [
        (MARKUP, MARKUP, [[51, 0, 0], [204, 0, 0], [0, 0, 0]]),
        ("radii", "b", [[51, 0, 0], [204, 0, 0], [0, 0, 0]]),
        ("shift", "a", [[0, 0, 0], [0, 255, 0], [0, 0, 0]]),
    ],
)
def test_a_counterexample_stands_beside_its_original(page, benchmark_name, verifier, changed):
    dialog = open_job(page, benchmark_name, verifier)
    assert pixels(dialog)[:2] == [[[0, 0, 0], [255, 0, 0], [0, 0, 0]], changed]
    captions = dialog.locator("figcaption").all_text_contents()
    assert captions[:2] == ["original\nclass 0", "counterexample\nclass 2"]


def test_the_unproved_box_is_where_the_verifier_left_it(page):
    dialog = open_job(page, "shift", "a")
    wait_for_plots(page)
    whole, box = (part.bounding_box() for part in dialog.locator(".mark-rect path").all())
    left, top = (box["x"] - whole["x"]) / whole["width"], (box["y"] - whole["y"]) / whole["height"]
    assert (left, top) == pytest.approx((0.75, 0.5), abs=0.02)


def test_history_follows_the_names_of_the_exports(page):
    page.select_option("#history .chooser", label="toy")
    assert [(name, cell[:11]) for name, cell in cells(page, "#history")] == [
        ("v9", "25.0% (1/4)"),
        ("v10", "75.0% (3/4)"),
    ]
    page.select_option("#history .chooser", label="r")
    assert cells(page, "#history") == [["v9", "0.125 (n = 1)"], ["v10", "0.375 (n = 1)"]]


def test_the_command_is_ready_to_paste(page):
    assert page.inner_text("#origins pre") == "certbench run 'my suite.toml'"


def test_menus_and_tables_agree_after_back_and_forward(browser, made):
    def agree():
        for section in ("#leaderboard", "#cactus", "#history"):
            chosen = page.locator(f"{section} .chooser").evaluate("menu => menu.selectedIndex")
            assert page.locator(f"{section} .pane").nth(chosen).is_visible()
        verifier = page.input_value("[data-filter=verifier]")
        assert (set(column(page, "verifier")) == {"b"}) == (verifier == "b")
        assert (set(column(page, "index")) == {"40"}) == (page.input_value("#search") == "40")
        wait_for_plots(page)
        second = page.locator("#pairs .pane:visible [data-param=second]").input_value()
        page.locator("#pairs .pane:visible").get_by_text(f"{second} (seconds)").first.wait_for()

    with opened(browser, made / "report.html") as page:
        page.click("nav a[href='#instances']")
        for section in ("#leaderboard", "#cactus", "#history"):
            page.select_option(f"{section} .chooser", index=1)
        page.select_option("#pairs .pane:visible [data-param=second]", index=2)
        page.select_option("[data-filter=verifier]", "b")
        page.fill("#search", "40")
        for move in (page.go_back, page.go_forward):
            move()
            agree()
        page.goto("about:blank")
        page.go_back()
        agree()


def test_a_plot_can_be_saved_from_the_page(page):
    wait_for_plots(page)
    with page.expect_download() as saving:
        page.locator("#accuracy .save").click()
    assert "l2 radius" in "".join(ET.parse(saving.value.path()).getroot().itertext())


def test_plots_are_exported_as_svg_and_pdf(made):
    texts = {
        path.stem: list(ET.parse(path).getroot().itertext())
        for path in (made / "plots").glob("*.svg")
    }
    assert {"cactus", "cactus-toy", "accuracy-radii", "history-l2-r"} <= texts.keys()
    assert {"virtual best", MARKUP} <= set(texts["cactus"])
    assert {"a (certified radius)", "b (certified radius)"} <= set(texts["scatter-radius-b-vs-a"])
    assert "not proved" in texts["range-shift-0-a"]
    for name in texts:
        assert (made / "plots" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_empty_partial_and_running_runs_say_so(browser, tmp_path):
    def banners():
        write_report([tmp_path / "run"], tmp_path / "report.html")
        with opened(browser, tmp_path / "report.html") as page:
            wait_for_plots(page)
            return page.locator(".caution b").all_text_contents()

    with open_run(tmp_path / "run"):
        pass
    assert banners() == ["There are no results."]
    with open_run(tmp_path / "run") as writer:
        writer.begin({}, {("toy", 0, "a"): "x", ("toy", 1, "a"): "y"}, ())
        writer.add(make_row(verdict="timeout"))
        assert banners() == ["Still running.", "Partial run."]
    assert banners() == ["Partial run."]


def test_each_job_of_several_runs_gets_its_own_folders_log_and_no_other_file(
    browser, made, tmp_path
):
    other = shutil.copytree(made / "run", tmp_path / "other")
    (tmp_path / "private").write_text("private words")
    (other / "a.log").unlink()
    (other / "a.log").symlink_to(tmp_path / "private")
    write_report([made / "run", other], tmp_path / "both.html")
    with opened(browser, tmp_path / "both.html") as page:
        assert "last line" in open_job(page, MARKUP, "a (run)").inner_text()
        page.click("#close")
        assert "not in the run's folder" in open_job(page, MARKUP, "a (other)").inner_text()


def test_bad_input_gets_a_message_and_overwrites_nothing(made, tmp_path):
    run, out = made / "run", tmp_path / "report.html"
    out.write_text("the old report")
    with pytest.raises(InputError, match="not a run's folder"):
        write_report([tmp_path], out)
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report([run], run / "results.sqlite")
    with pytest.raises(InputError, match=r"no \.jsonl exports"):
        write_report([run], out, history=tmp_path)
    (tmp_path / "1.jsonl").write_text("{broken")
    with pytest.raises(InputError, match=r"1\.jsonl, line 1"):
        write_report([run], out, history=tmp_path)
    with pytest.raises(InputError, match="cannot write the report"):
        write_report([run], out / "inner.html")
    assert out.read_text() == "the old report"


def test_a_competitions_totals_lead_the_leaderboard(made, tmp_path):
    write_report([made / "run"], tmp_path / "scored.html", rules="vnncomp2025-zero-tol")
    first = (tmp_path / "scored.html").read_text().partition("<option>")[2]
    assert first.startswith("Total (other) under vnncomp2025-zero-tol")
