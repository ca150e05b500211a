"""Rows are scored by instance, in whatever order and under whatever paths they are listed."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from certbench.cli.importing import import_results
from certbench.cli.results import ExportFormat, export
from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from certbench.formats.vnncomp.results_csv import read_results
from certbench.formats.vnncomp.rules import read_rules
from certbench.judging.referee import Referee
from certbench.judging.scoring import score
from certbench.problem.row import Replay, Row, Ruling, Witness
from certbench.problem.verdict import Verdict
from certbench.running.planning.plan import Digests
from certbench.store.merging import read_parts, read_runs
from certbench.store.reading import read_run, read_witnesses
from certbench.store.writing import open_run
from tests.harness.toy import identity_network, make_row, threshold_property

# Six instances, two of which differ only in their folder. Tool c is wrong on the last.
FILES = ["a/p", "b/p", "a/q", "a/r", "a/s", "a/t"]
TRUTH = ["sat", "unsat", "unsat", "sat", "unsat", "sat"]
ANSWERS = {"a": TRUTH, "b": TRUTH, "c": [*TRUTH[:5], "unsat"]}
PREFIXES = {"a": "./benchmarks/toy/", "b": "/home/b/2026/toy/2.0/./", "c": "C:\\copy\\"}
POINTS = {"a": 60, "b": 60, "c": -100}
# They reject b's witness on instance 3, and call none strict on instance 5.
VERDICTS = "benchmark,index,rejected_tools,strict\ntoy,0,,yes\ntoy,3,b,yes\ntoy,5,,no\n"
RULED_POINTS = {"a": 60, "b": -100, "c": 60}
WHOLE, MIXED = range(6), [5, 2, 3, 1, 0, 4]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def results(folder, tool, order=WHOLE, answers=None):
    prefix, zipped = PREFIXES[tool], ".gz" * (tool == "b")
    lines = (
        f"toy,{prefix}onnx/n.onnx{zipped},{prefix}vnnlib/{FILES[at]}.vnnlib{zipped},0,"
        f"{(answers or ANSWERS[tool])[at]},1\n"
        for at in order
    )
    return write(folder / "in" / tool / "results.csv", "".join(lines))


def field(folder, **orders):
    return [results(folder, tool, orders.get(tool, WHOLE)) for tool in ANSWERS]


def points(*folders, rules="vnncomp2026"):
    joined = read_runs(folders)
    totals = score(joined.rows, joined.probes, read_rules(str(rules))).tracks[0].totals
    return {tool: own.points for tool, own in totals.items()}


def benchmark(folder, order=WHOLE, truth=TRUTH, threshold=0.5, expected=""):
    """On the identity, x = 0.75 violates each `sat` property with the usual threshold."""
    lines = "".join(f"onnx/n.onnx,vnnlib/{FILES[at]}.vnnlib,60\n" for at in order)
    identity_network(write(folder / "onnx/n.onnx", ""))
    for at, (name, verdict) in enumerate(zip(FILES, truth, strict=True)):
        least = (threshold if verdict == "sat" else 2) + at / 100
        threshold_property(write(folder / f"vnnlib/{name}.vnnlib", ""), least)
    write(folder / "instances.csv", lines)
    text = '[[benchmark]]\nname = "toy"\ninstances = "instances.csv"\n'
    if expected:
        text += f'expected = "{write(folder / "e.csv", expected).name}"\n'
    return str(write(folder / "suite.toml", text))


def run(folder, suite, verifier="mine"):
    """What a sound and complete verifier stores."""
    with open_run(folder) as writer:
        for instance in read_suite(suite).instances:
            replay, witness = Referee().check(instance, np.array([1.0]))
            network, specification = instance.name.split(", ")
            digests = Digests().of(instance)
            row = Row(
                *("toy", instance.index, instance.name, verifier),
                Verdict.SAT if replay.valid else Verdict.UNSAT,
                replay=replay if replay.valid else None,
                networks={"": network},
                property_file=specification,
                network_digest=digests[0],
                question_digest=digests[1],
            )
            writer.add(row, witness if replay.valid else None)
    return folder


def witness(table, stem, x=0.75):
    write(table.parent / "2025_toy" / f"{stem}.counterexample", f"((X_0 {x}) (Y_0 {x}))")


def excluding(folder, entry):
    text = f'extends = "vnncomp2026"\nexclude.instances.toy = [{json.dumps(entry)}]\n'
    return write(folder / "rules.toml", text)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("way", ["one import", "one folder", "three folders"])
def test_shuffling_and_cutting_change_no_score_on_what_remains(tmp_path, way, seed):
    kept = random.Random(seed).sample(WHOLE, 6 - seed % 4)
    tables = field(tmp_path, a=kept)
    folders = [tmp_path / str(n * (way == "three folders")) for n in range(3)]
    if way == "one import":
        import_results(tables, folders[0])
    else:
        for table, folder in zip(tables, folders, strict=True):
            import_results([table], folder)
    assert points(*folders) == POINTS | {"a": 10 * len(kept)}
    places = {
        (row.index, row.property_file.split("vnnlib/")[1][:3]) for row in read_runs(folders).rows
    }
    assert places == set(enumerate(FILES))


def test_equal_base_names_in_other_folders_are_other_instances(tmp_path):
    import_results([results(tmp_path, "a", [0]), results(tmp_path, "c", [1])], tmp_path / "out")
    assert points(tmp_path / "out") == {"a": 10, "c": 10}


def test_position_separates_only_rows_with_equal_names(tmp_path):
    import_results(field(tmp_path, a=[0, 1, 0], b=[1, 0, 0], c=[0, 1, 0]), tmp_path / "out")
    rows = read_runs([tmp_path / "out"]).rows
    assert [row.verdict for row in rows] == ["sat"] * 3 + ["unsat"] * 3 + ["sat"] * 3
    assert points(tmp_path / "out") == {"a": 30, "b": 30, "c": 30}


def test_a_bare_name_that_fits_two_instances_is_refused(tmp_path):
    bare = write(
        tmp_path / "d.csv", "toy,n.onnx,q.vnnlib,0,unsat,1\n" * 2 + "toy,n.onnx,p.vnnlib,0,sat,1"
    )
    import_results([*field(tmp_path), bare], tmp_path / "out")
    with pytest.raises(InputError, match="fit 2 different instances"):
        read_runs([tmp_path / "out"])


@pytest.mark.parametrize("order", [MIXED, [1, 2, 3, 4, 5]])
@pytest.mark.parametrize("together", [True, False])
def test_witness_verdicts_reach_their_instances(tmp_path, order, together):
    a, b, c = field(tmp_path, b=order)
    for tables in [[b, a, c]] if together else [[a, c], [b]]:
        import_results(tables, tmp_path / "out", write(tmp_path / "v.csv", VERDICTS))
    lost = 10 * (6 - len(order))
    assert points(tmp_path / "out") == RULED_POINTS | {"b": -100 - lost}


def test_witness_verdicts_are_refused_where_the_order_is_unknown(tmp_path):
    verdicts, out = write(tmp_path / "v.csv", VERDICTS), tmp_path / "out"
    with pytest.raises(InputError, match="sorted or cut"):
        import_results([results(tmp_path, "b", MIXED)], out, verdicts)
    swapped = [results(tmp_path, "a"), results(tmp_path, "b", [3, 1, 2, 0, 4, 5])]
    with pytest.raises(InputError, match="ambiguous"):
        import_results(swapped, out, verdicts)
    write(verdicts, "benchmark,index,rejected_tools,network,property\ntoy,3,b,n.onnx,slip.vnnlib")
    with pytest.raises(InputError, match="meant to be"):
        import_results(swapped, out, verdicts)
    assert not out.exists()
    write(verdicts, "benchmark,index,rejected_tools,network,property\ntoy,3,b,n.onnx,a/r.vnnlib")
    import_results(swapped, out, verdicts)
    ruled = [(row.index, row.verifier, row.verdict) for row in read_run(out).rows if row.ruling]
    assert ruled == [(0, "b", "rejected"), (3, "a", "sat")]


def test_a_sorted_file_imported_again_keeps_its_evidence(tmp_path):
    import_results(field(tmp_path), tmp_path / "out", write(tmp_path / "v.csv", VERDICTS))
    import_results([results(tmp_path, "b", MIXED)], tmp_path / "out")
    assert points(tmp_path / "out") == RULED_POINTS


def test_rulings_that_were_stored_by_position_are_mended(tmp_path):
    strict = {0: True, 3: True, 5: False}
    with open_run(tmp_path / "out") as writer:
        writer.begin({}, {}, ())
        for table in field(tmp_path, a=[5, 1, 2, 3, 0, 4]):
            for row in read_results(table, table.parent.name):
                if row.claim == "sat" and row.index in strict:
                    row = replace(row, ruling=Ruling(False, {"strict": strict[row.index]}))
                writer.add(row)
    assert points(tmp_path / "out") == {"a": 60, "b": 60, "c": 60}


def test_an_export_has_one_order_and_verdicts_that_name_their_files(tmp_path):
    import_results(field(tmp_path, b=MIXED), tmp_path / "out", write(tmp_path / "v.csv", VERDICTS))
    export(tmp_path / "out", ExportFormat.VNNCOMP, out=tmp_path / "archive")
    table = tmp_path / "archive/b/results.csv"
    lines = table.read_text().splitlines()
    assert [line.split("vnnlib/")[1][:3] for line in lines] == FILES
    write(table, "\n".join(reversed(lines)))
    import_results([table], tmp_path / "again")
    assert points(tmp_path / "again") == {"b": -100}


def test_an_excluded_index_is_that_of_the_common_order_or_is_refused(tmp_path):
    a, _, c = tables = field(tmp_path, a=MIXED)
    import_results(tables, tmp_path / "three")
    assert points(tmp_path / "three", rules=excluding(tmp_path, 5)) == dict.fromkeys("abc", 50)
    import_results([a, c], tmp_path / "two")
    with pytest.raises(InputError, match="different orders"):
        points(tmp_path / "two", rules=excluding(tmp_path, 5))
    by_name = excluding(tmp_path, "n.onnx, a/t.vnnlib")
    assert points(tmp_path / "two", rules=by_name) == {"a": 50, "c": 50}


def test_a_suite_in_another_order_gives_each_row_its_own_files_and_witness(tmp_path):
    table = results(tmp_path, "a", [5, 3, 0])  # its cut leaves no sign of why `a_` is in front
    for stem in ("a_n_p", "a_n_r", "a_n_t"):
        witness(table, stem)
    witness(table, "b_n_p", 0.125)
    suite = benchmark(tmp_path / "toy", MIXED[::-1])
    import_results([table], tmp_path / "out", suite=suite)
    digests = {one.question.stem: Digests().of(one) for one in read_suite(suite).instances[:2]}
    rows = read_run(tmp_path / "out").rows
    assert [row.replays for row in rows] == [True] * 3
    assert rows[2].contents == digests["p"]


def test_witnesses_named_by_position_follow_the_common_order(tmp_path):
    lines = ["toy,x/n.onnx,p.vnnlib,0,sat,1\n", "toy,y/n.onnx,p.vnnlib,0,sat,1\n"]
    for folder in "xy":
        identity_network(write(tmp_path / f"toy/{folder}/n.onnx", ""))
    threshold_property(tmp_path / "toy/p.vnnlib", 0.5)
    write(tmp_path / "toy/instances.csv", "x/n.onnx,p.vnnlib,9\ny/n.onnx,p.vnnlib,9\n")
    tables = [
        write(tmp_path / t / "results.csv", "".join(lines[::s])) for t, s in [("a", -1), ("b", 1)]
    ]
    for table in tables:
        witness(table, "n_p", 0.625)
        witness(table, "n_p_1", 0.875)
    with pytest.raises(InputError, match="named by position"):
        import_results(tables[:1], tmp_path / "out", suite=str(tmp_path / "toy"))
    import_results(tables, tmp_path / "out", suite=str(tmp_path / "toy"))
    found = read_witnesses(tmp_path / "out")
    assert {
        (row.networks[""], *found[row.key].inputs) for row in read_run(tmp_path / "out").rows
    } == {
        ("x/n.onnx", 0.625),
        ("y/n.onnx", 0.875),
    }


def test_a_suite_with_other_names_is_refused(tmp_path):
    suite = benchmark(tmp_path / "toy", [0, 2])
    with pytest.raises(InputError, match="another year's"):
        import_results([results(tmp_path, "a", [0, 3])], tmp_path / "out", suite=suite)


def test_a_suite_on_which_nobodys_witness_replays_is_refused(tmp_path):
    tables = [results(tmp_path, tool, [3]) for tool in "ab"]
    for table in tables:
        witness(table, "n_r")
    suite, out = benchmark(tmp_path / "toy", threshold=0.9), tmp_path / "out"
    with pytest.raises(InputError, match="different contents"):
        import_results(tables, out, suite=suite)
    accepted = write(tmp_path / "v.csv", "benchmark,index,rejected_tools\ntoy,0,\n")
    with pytest.raises(InputError, match="organisers accepted"):
        import_results(tables[:1], out, accepted, suite)
    assert not out.exists()

    import_results(tables[:1], tmp_path / "alone", suite=suite)
    assert points(tmp_path / "alone") == {"a": -150}
    rejected = write(tmp_path / "v.csv", "benchmark,index,rejected_tools\ntoy,0,a;b\n")
    import_results(tables, tmp_path / "ruled", rejected, suite)
    assert points(tmp_path / "ruled") == {"a": -150, "b": -150}
    witness(tables[1], "n_r", 1.0)
    import_results(tables, out, suite=suite)
    assert points(out) == {"a": -150, "b": 10}


def test_a_run_is_matched_with_imported_rows_by_name(tmp_path):
    import_results(field(tmp_path), tmp_path / "field")
    mine = run(tmp_path / "mine", benchmark(tmp_path / "toy", MIXED))
    assert points(mine, tmp_path / "field") == POINTS | {"mine": 60}
    with pytest.raises(InputError, match="different orders"):
        points(mine, tmp_path / "field", rules=excluding(tmp_path, 5))


@pytest.mark.parametrize("with_suite", [False, True])
def test_a_witness_against_every_imported_tool_shows_other_contents(tmp_path, with_suite):
    changed = [*TRUTH[:2], "sat", *TRUTH[3:]]
    suite = benchmark(tmp_path / "toy", truth=changed)
    mine, tables = run(tmp_path / "mine", suite), field(tmp_path)
    import_results(tables, tmp_path / "field", suite=suite if with_suite else None)
    with pytest.raises(InputError, match=r"different contents.*q\.vnnlib"):
        read_runs([tmp_path / "field", mine])

    import_results(tables[:1], tmp_path / "alone", suite=suite if with_suite else None)
    assert points(tmp_path / "alone", mine) == {"a": -100, "mine": 60}
    stated = benchmark(tmp_path / "toy", truth=changed, expected="index,verdict\n2,sat")
    import_results(tables, tmp_path / "field", suite=stated)
    assert points(tmp_path / "field", mine) == {"a": -100, "b": -100, "c": -260, "mine": 60}


def test_late_answers_show_other_contents_too(tmp_path):
    suite = benchmark(tmp_path / "toy", truth=[*TRUTH[:2], "sat", *TRUTH[3:]])
    tables = [write(one, one.read_text().replace(",1\n", ",61\n")) for one in field(tmp_path)]
    import_results(tables, tmp_path / "field", suite=suite)
    with pytest.raises(InputError, match=r"different contents.*q\.vnnlib"):
        read_runs([tmp_path / "field", run(tmp_path / "mine", suite)])


def test_runs_share_an_index_exactly_when_they_share_an_instance(tmp_path):
    first = run(tmp_path / "first", benchmark(tmp_path / "one"), "one")
    changed = ["unsat", *TRUTH[1:]]
    second = run(tmp_path / "second", benchmark(tmp_path / "two", MIXED, changed), "two")
    rows = read_runs([first, second]).rows
    assert len({row.index for row in rows}) == len({row.contents for row in rows}) == 7
    assert len({(row.index, row.contents) for row in rows}) == 7
    for rules in ("vnncomp2021", "vnncomp2026"):
        scoring = score(rows, (), read_rules(rules))
        assert (len(scoring.correct), len(scoring.penalised)) == (12, 0)
    merged = {row.key: row.contents for row in rows}
    for part in read_parts([first, second]):
        assert all(merged[part.merged_key(r.key)] == r.contents for r in part.results.rows)
    import_results(field(tmp_path), tmp_path / "field")
    with pytest.raises(InputError, match="fit 2 different instances"):
        read_runs([first, second, tmp_path / "field"])


def test_a_suites_repeated_rows_stay_apart_across_shards(tmp_path):
    for shard, indices in {"even": [0, 2], "odd": [1]}.items():
        with open_run(tmp_path / shard) as writer:
            for index in indices:
                writer.add(make_row(index, question_digest="same"))
    with open_run(tmp_path / "late") as writer:
        writer.add(make_row(2, "b", question_digest="same"))
    rows = read_runs([tmp_path / name for name in ("late", "even", "odd")]).rows
    assert [(row.index, row.verifier) for row in rows] == [(0, "a"), (1, "a"), (2, "a"), (2, "b")]


def test_a_witness_through_rounding_reaches_the_other_runs(tmp_path):
    with open_run(tmp_path / "proof") as writer:
        writer.add(make_row(0, "a"))
    with open_run(tmp_path / "found") as writer:
        row = make_row(4, "b", "sat", question_digest="0", replay=Replay(True, rounding_only=True))
        writer.add(row, Witness(np.zeros(1), np.zeros(1)))
    proof, found = read_runs([tmp_path / "proof", tmp_path / "found"]).rows
    assert (proof.index, proof.rounding_conflict, proof.wrong) == (found.index, "b", False)
