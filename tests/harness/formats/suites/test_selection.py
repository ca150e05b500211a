import pytest

from certbench.errors import InputError
from certbench.formats.suites.selection import parse_selection


@pytest.mark.parametrize(
    ("text", "chosen"),
    [("0:3", [0, 1, 2]), ("0, 3,6 : 8", [0, 3, 6, 7]), ("::4", [0, 4, 8]), ("8:", [8, 9])],
)
def test_selections(text, chosen):
    assert [index for index in range(10) if index in parse_selection(text)] == chosen


@pytest.mark.parametrize("text", ["", "1,", "-1", "1-5", "1 2", "5:2", "::0", "1:2:3:4", "0:0"])
def test_bad_selections(text):
    with pytest.raises(InputError, match="selection"):
        parse_selection(text)
