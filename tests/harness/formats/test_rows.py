import csv
import io
import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from certbench.errors import InputError
from certbench.formats.rows import Sheet
from certbench.formats.vnncomp.results_csv import read_results
from certbench.formats.vnncomp.witness_verdicts import read_witness_verdicts
from tests.harness.formats.builders import write


@pytest.mark.parametrize(
    ("cell", "beside", "value"),
    [
        *((cell, "", 1200.5) for cell in ("1,200.5", "1.200,5", "1\xa0200,5", "1'200.5", "1200,5")),
        ("−０．５", "", -0.5),
        ("1,200,000", "", 1.2e6),
        ("0,125", "", 0.125),
        ("1,200", "2,5", 1.2),
        ("1.200", "0.125", 1.2),
    ],
)
def test_numbers(tmp_path, cell, beside, value):
    assert Sheet(write(tmp_path / "t.csv", f"x;{cell};{beside}"), 2).number(cell) == value


@pytest.mark.parametrize("cell", ["", "nan", "inf", "1e999", "1_0", "1,2,3", "1.2.3", "1 2", "(2)"])
def test_other_cells_are_no_numbers(tmp_path, cell):
    assert math.isnan(Sheet(write(tmp_path / "t.csv", f"x;{cell}"), 2).number(cell))


@pytest.mark.parametrize("beside", ["", "1,5", "1.5;2,5", "version 1.5", "2.345"])
@pytest.mark.parametrize("separator", ";\t")
def test_a_mark_before_three_digits_needs_evidence(tmp_path, beside, separator):
    path = write(tmp_path / "t.csv", f"x;1.200;{beside}".replace(";", separator))
    with pytest.raises(InputError, match="ambiguous"):
        Sheet(path, 2).number("1.200")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(-(10**6), 10**6), min_size=3, max_size=3), min_size=1),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t.", ",,"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@example([[0, 0, 0]], "\t,", csv.QUOTE_MINIMAL)
def test_what_a_spreadsheet_writes_reads_back(tmp_path_factory, cents, marks, quoting):
    text = io.StringIO()
    rows = ([f"{cent / 100:.2f}".replace(".", marks[1]) for cent in row] for row in cents)
    csv.writer(text, delimiter=marks[0], quoting=quoting).writerows(rows)
    sheet = Sheet(write(tmp_path_factory.getbasetemp() / "t.csv", text.getvalue()), 3)
    wanted, lines = [[cent / 100 for cent in row] for row in cents], list(sheet.lines())
    assert [[sheet.number(x) for x in line.cells] for line in lines] == wanted
    plain = sheet.plain_numbers(lines[0])
    assert plain is None if '"' in text.getvalue() else plain.tolist() == wanted


@pytest.mark.parametrize(
    "text",
    [
        "total,a.onnx,v/p.vnnlib,0.125,unsat,1200.5",
        "total,\ta.onnx,\tv/p.vnnlib,\t0.125,\tunsat,\t1200.5\t\t",
        "Run, 3\r\n\r\ntotal;a.onnx;v\\p.vnnlib;0,125;UNSAT;1.200,5\r\nTotal;;;0,125;;1.200,5",
    ],
)
def test_results_as_people_save_them(tmp_path, text):
    [row] = read_results(write(tmp_path / "r.csv", text), "tool")
    assert (row.benchmark, row.property_file, row.verdict) == ("total", "v/p.vnnlib", "unsat")
    assert (row.prepare_seconds, row.seconds) == (0.125, 1200.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("b;a.onnx;p.vnnlib;0,5;unsat;1.800", "line 1: the number '1.800' is ambiguous"),
        ("b\ta.onnx\tp.vnnlib\t0.5\tunsat\t1,800", "line 1: the number '1,800' is ambiguous"),
        ("name,net,spec,run,result,Prepare\nb,a.onnx,p.vnnlib,1,sat,2", "fourth column"),
        ("b,a.onnx,p.vnnlib,1,sat,2\n#N/A,,,,,", "line 2: expected 6 cells"),
    ],
)
def test_results_that_could_be_misread(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_results(write(tmp_path / "r.csv", text), "tool")


def test_a_list_inside_a_cell_is_not_split(tmp_path):
    text = "Benchmark,Index,Rejected tools\nb,1,s;t;u;v;w\n\nb,2,s;t;u;v;w\nb,3"
    found = read_witness_verdicts(write(tmp_path / "w.csv", text), ["b"])
    assert [one.rejected_tools for one in found.values()] == [set("stuvw"), set("stuvw"), set()]


def test_a_finding_for_a_benchmark_in_another_spelling(tmp_path):
    path = write(tmp_path / "w.csv", "benchmark,index,rejected_tools\nother,0,t\nACAS,1,t")
    with pytest.raises(InputError, match="line 3: is 'ACAS' meant to be 'acas'"):
        read_witness_verdicts(path, ["acas"])


@pytest.mark.parametrize("mark", ",;\t|")
def test_a_cell_may_wrap_whatever_the_separator(tmp_path, mark):
    sheet = Sheet(write(tmp_path / "t.csv", f'a{mark}"petal\nwidth"{mark}label\n'), 3)
    assert [line.cells for line in sheet.lines(samples=True)] == [["a", "petal width", "label"]]


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("[('f', 'a.onnx'), ('g', 'b.onnx')];p.vnnlib;1,5", ";"),
        ("Networks, properties, limits\na.onnx;p.vnnlib;5", ";"),
        ("Networks; properties; limits\na.onnx,p.vnnlib,5", ","),
        ("a.onnx,\tp.vnnlib,\t5\t", ","),
        ("a, b.onnx | p.vnnlib | 1,5", "|"),
        ("1.5,2.5,a;b;c;d", ","),
        ("1,200,000;2,5;a, b, c", ";"),
        ("a.onnx,p.vnnlib,5\n" * 2 + "a.onnx;p.vnnlib;5", ","),
        ("1;2;3\n" + "# a, b, c\n;;\n" * 20, ";"),
        ("#1;2;3\n", ";"),
        ("Too narrow\n1,5;2\n", ";"),
    ],
)
def test_the_separator_of_a_file(tmp_path, text, separator):
    assert Sheet(write(tmp_path / "t.csv", text), 3).separator == separator


@pytest.mark.parametrize("odd", ["1;2;0", "a;b;label", "# a;b;label"])
def test_a_row_with_another_separator_is_no_title(tmp_path, odd):
    sheet = Sheet(write(tmp_path / "t.csv", f"{odd}\n3,4,1\n5,6,0"), 3)
    with pytest.raises(InputError, match=r"line 1: it has ';' between .* other rows have ','"):
        list(sheet.lines(samples=True))


def test_a_header_of_too_many_columns_is_refused(tmp_path):
    sheet = Sheet(write(tmp_path / "t.csv", "index" + ",x" * 1000), 1)
    with pytest.raises(InputError, match="line 1: it passes the limit of 1,000 columns"):
        list(sheet.records(["index"]))
