import gzip

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.loading import load_question
from certbench.formats.suites.reading import bundled_suites, read_suite
from certbench.problem.suite import Broken, VerifierEntry
from tests.harness.formats.builders import linear, write

ROWS = '[[benchmark]]\nname = "b"\ninstances = "instances.csv"\n'
BALLS = """[[benchmark]]
name = "b"
network = "n.onnx"
images = "i.npz"
ball = { norm = "L2", epsilon = 1 }
"""
PIXELS = np.arange(180, dtype=np.uint8).reshape(2, 3, 5, 6)


@pytest.fixture
def folder(tmp_path):
    for name in ("n.onnx", "é b/p.vnnlib.gz", "q.vnnlib"):
        write(tmp_path / "acas" / name, "")
    write(tmp_path / "acas" / "instances.csv", "n.onnx,q.vnnlib,5\n" * 4)
    return tmp_path / "acas"


@pytest.mark.parametrize(
    "text",
    [
        "n.onnx,é b/p.vnnlib,1.5\nn.onnx,q.vnnlib,300",
        "\ufeff./n.onnx, é b\\p.vnnlib.gz ,1.5,\r\n\r\n,,\r\nn.onnx,q.vnnlib,300.0\r\n",
        "Table 1\nonnx;vnnlib;timeout\nn.onnx;é b/p.vnnlib;1,5\nn.onnx;q.vnnlib;300\nTotal;;301,5",
        '# n.onnx\n"n.onnx"\t"é b/p.vnnlib"\t1.5\nn.onnx\tq.vnnlib\t3e2',
    ],
)
def test_tables_as_people_save_them(folder, text):
    write(folder / "instances.csv", text)
    first, second = read_suite(folder).instances
    assert (first.benchmark, first.category, first.name) == ("acas", "acas", "n.onnx, é b/p.vnnlib")
    assert (first.networks, first.question) == ({"": folder / "n.onnx"}, folder / "é b/p.vnnlib.gz")
    assert [(each.index, each.timeout) for each in (first, second)] == [(0, 1.5), (1, 300)]


def test_paths_from_a_system_that_ignores_case_and_splits_accents(folder):
    table = write(folder / "instances.csv", "N.ONNX,E\u0301 B\\P.vnnlib,5\nn.onnx,Q.VNNLIB,5")
    write(folder / "Q.vnnlib", "")
    first, second = read_suite(table).instances
    assert (first.networks, first.question) == ({"": folder / "n.onnx"}, folder / "é b/p.vnnlib.gz")
    assert "did you mean 'Q.vnnlib' or 'q.vnnlib'" in second.question.reason


def test_letter_case_in_a_suite(folder):
    (folder / "instances.csv").rename(folder / "INSTANCES.CSV")
    assert len(read_suite(folder).instances) == 4
    text = "[[Benchmark]]\nName = 'b'\nINSTANCES = 'instances.csv'\nTimeout = 7"
    assert read_suite(write(folder / "S.TOML", text)).instances[3].timeout == 7


@pytest.mark.parametrize(
    ("name", "hint"),
    [("instnces.csv", "'instances.csv'"), ("vnncomp21/acasxu", "the public suite 'vnncomp20")],
)
def test_a_mistyped_suite(folder, monkeypatch, name, hint):
    monkeypatch.chdir(folder)
    with pytest.raises(InputError, match=f"did you mean {hint}"):
        read_suite(name)


def test_a_point_between_tabs_may_group_digits(folder):
    table = write(folder / "instances.csv", "n.onnx\tq.vnnlib\t1.200")
    assert "ambiguous" in read_suite(table).instances[0].question.reason


def test_spaces_may_group_digits(folder):
    table = write(folder / "instances.csv", "n.onnx;q.vnnlib;1\xa0200,5")
    assert read_suite(table).instances[0].timeout == 1200.5


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("n.onnx,q.vnnlib", "3 cells"),
        ('"n.onnx,q.vnnlib,5', "3 cells"),
        ("n.onnx,q.vnnlib,nan", "not a positive number"),
        ("n.onnx,q.vnnlib,0", "not a positive number"),
        ('n.onnx,q.vnnlib,"1,200"', "ambiguous"),
        ("n.onnx\tq.vnnlib\t5", "with ',' between them"),
        ("#REF!,q.vnnlib,5", "no such file"),
        ("q.vnnlib,n.onnx,5", "must come before"),
        ("m.onnx,q.vnnlib,5", "m.onnx: no such file"),
        ("\"[('f', 'n.onnx'), ('f', 'n.onnx')]\",q.vnnlib,5", "each name once"),
        ("\"[('f', 1)]\",q.vnnlib,5", "expected networks"),
    ],
)
def test_a_bad_row_leaves_the_rest(folder, row, cause):
    bad, good = read_suite(write(folder / "instances.csv", f"{row}\nn.onnx,q.vnnlib,5")).instances
    assert isinstance(bad.question, Broken)
    assert "line 1" in bad.question.reason
    assert cause in bad.question.reason
    assert (good.index, good.question) == (1, folder / "q.vnnlib")


def test_named_networks_in_a_gzipped_table(folder):
    (folder / "instances.csv").unlink()
    row = b"\"[('g', 'n.onnx'), ('f', './n.onnx')]\",q.vnnlib,5"
    write(folder / "acas_instances.csv.gz", gzip.compress(row))
    assert read_suite(folder).instances[0].networks == dict.fromkeys("gf", folder / "n.onnx")


def test_a_toml_suite(folder):
    extra = 'timeout = 2\nselect = "1::2"\n[verifier.fine]\nuse = "crown"\nsteps = 3\n[verifier.a]'
    suite = read_suite(write(folder / "s.toml", ROWS + extra))
    assert [(each.benchmark, each.index, each.timeout) for each in suite.instances] == [
        ("b", 1, 2),
        ("b", 3, 2),
    ]
    assert list(suite.verifiers.values()) == [
        VerifierEntry("fine", "crown", {"steps": 3}, folder=str(folder)),
        VerifierEntry("a", "a", {}, folder=str(folder)),
    ]
    with pytest.raises(InputError, match="several suites"):
        read_suite(folder)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "benchmark: Field required"),
        (ROWS + "timout = 1", "benchmark 1: unknown key 'timout'; did you mean 'timeout'"),
        (ROWS + "timeout = true", "timeout"),
        (ROWS + "Timeout = 1\ntimeout = 2", "timeout is given twice"),
        (ROWS + "timeout = '5'", "a valid number, not '5'"),
        (ROWS + "timeout = 1,5", "decimal point"),
        (ROWS + "timeout =\xa01", "no-break space"),
        (ROWS + "category = “a”", "straight quotation marks"),
        (ROWS + "category = a", "needs quotation marks"),
        (ROWS + "clip = False", "lower case"),
        (ROWS + "select = 100", '"0:100" for the first 100'),
        (ROWS + r'expected = "C:\Users\e.csv"', "single quotes"),
        (ROWS + r'expected = "data\test.csv"', "single quotes"),
        (ROWS.replace("instances.csv", "instance.csv"), "did you mean 'instances.csv'"),
        (BALLS.replace("L2", "l-inf"), "did you mean 'linf'"),
        (ROWS + "timeout = ", "malformed TOML"),
        (ROWS + "clip = false", "cannot be combined with clip"),
        (ROWS + 'select = "9:"', "past the last"),
        (ROWS * 2, "two benchmarks"),
        (ROWS.replace("instances.csv", "other.csv"), "other.csv: no such file"),
        (BALLS.replace("= 1", "= nan"), "epsilon"),
        (BALLS.replace("epsilon", "epsilom"), "did you mean 'epsilon'"),
        (BALLS + "normalize = { std = 0 }", "std"),
        (BALLS.partition("ball")[0], "ball is missing"),
    ],
)
def test_bad_suites(folder, text, cause):
    with pytest.raises(InputError, match=rf"s\.toml.*{cause}"):
        read_suite(write(folder / "s.toml", text))


@pytest.fixture
def balls(tmp_path):
    def read(pixels, shape, extra="", labels=(0, 1)):
        np.savez(tmp_path / "i.npz", images=pixels, labels=labels)
        write(tmp_path / "n.onnx", linear(np.ones((np.prod(shape), 2)), shape))
        return read_suite(write(tmp_path / "s.toml", BALLS + extra)).instances

    return read


@pytest.mark.parametrize("stored", [PIXELS, np.moveaxis(PIXELS, 1, 3), PIXELS / 255])
@pytest.mark.parametrize(
    ("shape", "extra", "start"),
    [
        ((1, 3, 5, 6), "", [90, 91, 92]),
        ((1, 5, 6, 3), "", [90, 120, 150]),
        ((1, 90), 'network_layout = "channels-last"', [90, 120, 150]),
    ],
)
def test_images_reach_the_network_in_its_order(balls, stored, shape, extra, start):
    instance = balls(stored, shape, extra)[1]
    _, ball = load_question(instance)
    assert (instance.name, instance.timeout, ball.norm, ball.clip) == ("i.npz[1]", 60, "l2", True)
    assert ball.sample.label == 1
    assert ball.sample.network_input(ball.sample.values)[:3].tolist() == [n / 255 for n in start]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((PIXELS, (1, 90)), "set network_layout"),
        ((PIXELS[..., :3], (1, 45)), "set image_layout"),
        ((PIXELS.astype(int), (1, 3, 5, 6)), "set pixel_max"),
        ((PIXELS, (1, 3, 6, 5)), r"shape \[3, 5, 6\], but .* takes \[1, 3, 6, 5\]"),
        ((PIXELS, (1, 3, 5, 6), "normalize = { mean = [0, 0] }"), "2 numbers"),
        ((PIXELS, (1, 3, 5, 6), "", np.eye(2, 3)), "one class number each"),
        ((PIXELS, (1, 3, 5, 6), "", [0.5, 1]), "whole class numbers"),
        ((PIXELS.astype(object), (1, 3, 5, 6)), "never loaded"),
    ],
)
def test_ambiguous_or_bad_images(balls, arguments, cause):
    with pytest.raises(InputError, match=cause):
        balls(*arguments)


def test_an_image_outside_the_clipping_range_spoils_only_its_row(balls):
    good, bad = balls(np.array([[0, 8], [0, 17]]), (1, 2), "pixel_max = 16")
    assert load_question(good)[1].sample.values.tolist() == [0, 0.5]
    with pytest.raises(InputError, match="clipping range"):
        load_question(bad)


def test_bundled_suites_are_found_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert bundled_suites()["demo"].name == "demo.toml"
    assert read_suite("demo").name == "demo"
    with pytest.raises(InputError, match="did you mean the bundled suite 'demo'"):
        read_suite("dmeo")


def test_adapter_files_and_settings_for_one_benchmark(folder):
    tables = '[verifier.v]\nuse = "x/a.py"\nk = 1\nm = 1\n[verifier.v.benchmark.b]\nk = 2'
    entry = read_suite(write(folder / "s.toml", ROWS + tables)).verifiers["v"]
    assert entry.use == str(folder / "x" / "a.py")
    assert (entry.settings, entry.on("b").settings) == ({"k": 1, "m": 1}, {"k": 2, "m": 1})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("[verifier.v.benchmark.B]\nk = 2", "no benchmark 'B': did you mean 'b'"),
        ("[verifier.v.benchmark]\nk = 2", r"\[verifier.v.benchmark.NAME\]"),
        ('[verifier.v]\nbenchmark = "b"', r"\[verifier.v.benchmark.NAME\]"),
        ('[verifier.v.benchmark.b]\nuse = "crown"', "use cannot differ"),
    ],
)
def test_bad_settings_for_one_benchmark(folder, tables, message):
    with pytest.raises(InputError, match=message):
        read_suite(write(folder / "s.toml", ROWS + tables))


def test_a_public_name_is_fetched_unless_it_is_a_local_path(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(
        "certbench.formats.suites.public.fetch_benchmark", lambda *_: folder / "instances.csv"
    )
    assert len(read_suite("vnncomp2021/acasxu").instances) == 4
    write(folder / "vnncomp2021/acasxu/instances.csv", "n.onnx,q.vnnlib,5")
    assert len(read_suite("vnncomp2021/acasxu").instances) == 1
