import pytest

from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from tests.harness.formats.builders import write
from tests.locations import REFERENCE_DATA, ROOT, needs_reference_data

IRIS = ROOT / "instances" / "iris"


def expected(folder, file, instances=IRIS / "instances.csv", name="iris", select="3:6"):
    keys = {"name": name, "instances": instances, "expected": file, "select": select}
    text = "[[benchmark]]\n" + "".join(f"{key} = '{value}'\n" for key, value in keys.items())
    return [one.expected for one in read_suite(write(folder / "s.toml", text)).instances]


def test_the_bundled_file(tmp_path):
    assert expected(tmp_path, IRIS / "expected.csv") == ["unsat", "sat", "sat"]


@needs_reference_data
def test_one_file_for_several_benchmarks(tmp_path):
    data = REFERENCE_DATA / "vnncomp"
    [table] = (data / "acasxu_2021").glob("*instances.csv")
    verdicts = expected(tmp_path, data / "truth.csv", table, "acasxu_2021", ":")
    assert (len(verdicts), verdicts.count(None), verdicts[0]) == (186, 1, "unsat")


@pytest.mark.parametrize(
    "text",
    [
        "index,verdict\n3,unsat\n5,sat",
        "\ufeffTitle\r\n\r\nVerdict; Index\r\nSAT;5,0\r\n;\r\nholds;3\r\nunknown;4\r\nTotal;3\r\n",
        "benchmark\tindex\tverdict\nother\t4\tsat\niris\t3\tunsat\n# note\niris\t5\tviolated",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert expected(tmp_path, write(tmp_path / "e.csv", text)) == ["unsat", None, "sat"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3,sat", "needs a header"),
        ("index,verdict\n3,unsta", "did you mean 'unsat'"),
        ("benchmrk,index,verdict\nother,3,sat", "is 'benchmrk' meant to be 'benchmark'"),
        ("index,verdict\n#REF!,sat", "line 2: the index '#REF!'"),
        ("index,verdict\n3,sat,unsat", "more cells than the header"),
        ("index,verdict", "no rows"),
        ("index,verdict\n14,sat", "line 2: the index '14' is not from 0 to 13"),
        ("index,verdict\n3,safe", "line 2: the verdict 'safe'"),
        ("index,verdict\n3", "line 2: the row has no verdict"),
        ("index,verdict\n3,sat\n3,unsat", "line 3: an earlier row"),
        ("index,verdict,verdict\n3,sat,unsat", "two columns"),
        ("benchmark,index,verdict\nirises,3,sat", "did you mean 'irises'"),
        ("benchmark,index,verdict\niris,3,sat\n,4,sat", "line 3: the row has no benchmark"),
        ("benchmark,index,verdict\niris,3,sat\nIris,4,sat", "line 3: is 'Iris' meant to be"),
        ("index,property,verdict\n3,other.vnnlib,sat", "not other.vnnlib"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        expected(tmp_path, write(tmp_path / "e.csv", text))


@pytest.mark.parametrize(
    ("columns", "cells", "message"),
    [
        ("network,property", "a.onnx,p.vnnlib", "has the network b.onnx, not a.onnx"),
        ("property", "benchmarks/x/p.vnnlib", "has the property y/p.vnnlib"),
        ("instance", '"a.onnx, x/p.vnnlib"', "has the network b.onnx"),
    ],
)
def test_a_table_that_names_files_notices_reordered_instances(tmp_path, columns, cells, message):
    lines = ["a.onnx,x/p.vnnlib,5\n", "b.onnx,y/p.vnnlib,5\n"]
    for name in ("a.onnx", "b.onnx", "x/p.vnnlib", "y/p.vnnlib"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    table = write(tmp_path / "e.csv", f"index,verdict,{columns}\n0,sat,{cells}\n")
    instances = write(tmp_path / "instances.csv", "".join(lines))
    assert expected(tmp_path, table, instances, select=":") == ["sat", None]
    write(instances, "".join(reversed(lines)))
    with pytest.raises(InputError, match=message):
        expected(tmp_path, table, instances, select=":")
