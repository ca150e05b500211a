import pytest

from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from tests.harness.toy import identity_network

NAMED = 'classes = ["yes", "no"]\n'
FEATURES = 'features = ["a x", "b"]\n'


def read(folder, text, keys="", question='radius = "L2"'):
    identity_network(folder / "n.onnx", 2)
    (folder / "t.csv").write_bytes(text.encode())
    head = '[[benchmark]]\nname = "t"\nnetwork = "n.onnx"\ntable = "t.csv"\n'
    (folder / "s.toml").write_text(f"{head}{keys}\n{question}")
    return [instance.question for instance in read_suite(folder / "s.toml").instances]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("a,b,label\n1.5,-2,1\n3,4.5,0\n", ""),
        ("1.5,-2,1\n3,4.5,0", ""),
        ("Flowers\n\n# a;b;label\n1.5;-2;1\n3;4.5;0", ""),
        ("1.0,1.5,-2\n0.0,3,4.5", ""),
        ("\ufeff# note\r\na;Class;b;\r\n\r\n1,5; 1 ;-2;\r\n3;0;4,5;\r\n;;;\r\n", ""),
        ('"",a,b,kind\n0,1.5,-2,"No"\n1,3,4.5,yes \n', NAMED),
        ("1.5\t-2\tno\n3\t4.5\tyes\n", NAMED),
        ("0,1,label\n1.5,-2,1\n3,4.5,0\n", ""),
        ("0,1,2\n1.5,-2,2\n3,4.5,1\n", "header = true\nclasses = [1, 2]\nlabel_column = -1"),
        ("```csv\n# a,b,label\n1.5,−2,1\n３,4.5,0\nTotal,4.5\n```", ""),
        ("sep=;\nIris, cleaned;;\n1,5;-2;1\n3;4,5;0", ""),
        ('"length\n(cm)",b,label\n1.5,-2,1\n3,4.5,0', ""),
        ("Id,b,kind,A x,note\n7,-2,1,1.5,\n8,4.5,0,3,odd", FEATURES + 'label_column = "Kind"'),
        ("b,a x,y\n-2,1.5,no\n4.5,3,yes", FEATURES + NAMED),
        ("1.5,-2,CAFE\u0301\n3,4.5,thé", 'classes = ["thé", "café"]'),
        ("label,y,b\n1.5,1,-2\n3,0,4.5\n", 'label_column = "Y"'),
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, text, keys):
    read_back = [(q.sample.values.tolist(), q.sample.label) for q in read(tmp_path, text, keys)]
    assert read_back == [([1.5, -2], 1), ([3, 4.5], 0)]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("1,0.5,1\n0,0.5,0\n", "", "set label_column"),
        ("1.5,2.5,no\n", "", "line 1: .*set classes"),
        ("1.5,2.5,1\n1.5,2.5,2\n", "", "line 2: .*set classes"),
        ("1.5,2.5,no\n", 'classes = ["no", "No"]', "2 different labels"),
        ("0,1,2\n1.5,2.5,1\n", "", "set header"),
        ("1.5,2.S,1\n1.5,2.5,0\n", "", "line 1: '2.S' is not a number"),
        ("a,b,label\n1.5,,1\n", "", "line 2: '' is not a number"),
        ('a,b,label\n"1,200",2,1\n', "", "line 2: the number '1,200' is ambiguous"),
        ("1.5,2.5,3.5,1\n", "", "needs 2 features and a label"),
        ("a,b,label\n#N/A,2,1\n1.5,2,0", "", "line 2: '#N/A' is not a number"),
        ("1.800;2,5;1\n", "", "'1.800' is ambiguous"),
        ("a\tb\tlabel\n1,800\t2.5\t1\n", "", "'1,800' is ambiguous"),
        ("1.5,2.5,yess\n", NAMED, "did you mean 'yes'"),
        ("1.5,2.5,cta\n", 'classes = ["CAT", "DOG"]', "did you mean 'CAT'"),
        ("class,b,target\n1,2.5,1\n", "", "several columns"),
        ("a x,bb,label\n1,2.5,1\n", FEATURES, "did you mean 'bb'"),
        ("a x,b,label\n1,2.5,1\n", FEATURES + "label_column = 0", "both the label and"),
        ('a,b,label\n1,2.5,1\n"1,2.5,1\n', "", "line 3: a quotation mark is never closed"),
        ("a,b,label\n", "", "no samples"),
        ("a,b,c\n1.5,2.5,1\n", 'label_column = "d"', "must name one column"),
        ("1.5,2.5,1\n", "label_column = 3", "0 to 2"),
        ("1.5,2.5,1\n", "pixel_max = 255", "table cannot be combined"),
        ("1.5,2.5,1\n", 'expected = "t.csv"', "radius cannot be combined"),
    ],
)
def test_an_ambiguous_or_bad_table_is_refused(tmp_path, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, keys)


@pytest.mark.parametrize("question", ['radius = "l2"', 'ball = { norm = "l2", epsilon = 1 }'])
def test_tables_are_not_clipped_unless_asked(tmp_path, question):
    assert not read(tmp_path, "0.5,0.25,1", "", question)[0].clip
    assert read(tmp_path, "0.5,0.25,1", "clip = true", question)[0].clip


@pytest.mark.parametrize(("name", "count"), [("tabular", 132), ("l2", 80), ("linf", 80)])
def test_the_bundled_radius_suites_load(name, count):
    assert len(read_suite(f"qprel-{name}").instances) == count
