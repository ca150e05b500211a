import pytest
from scipy.stats import binomtest

from certbench.reporting.tables.rates import Rate
from certbench.text import percent


@pytest.mark.parametrize("total", [1, 2, 7, 100, 12345])
def test_the_interval_is_scipys(total):
    for count in {0, 1, total // 3, total - 1, total}:
        expected = binomtest(count, total).proportion_ci(method="wilson")
        assert Rate(count, total).interval == pytest.approx(tuple(expected), abs=1e-12)


def test_only_all_and_none_reach_the_ends():
    assert str(Rate(0, 20)) == "0.0% (0/20) [0.0, 16.1]"
    assert str(Rate(9999, 10000)) == ">99.9% (9999/10000) [>99.9, >99.9]"
    assert str(Rate(0, 0)) == "-"


def test_a_sliver_is_not_rounded_up_to_a_figure():
    shares = (0, 1e-16, 0.001, 0.999, 1 - 1e-16, 1)
    assert list(map(percent, shares)) == ["0.0%", "<0.1%", "0.1%", "99.9%", ">99.9%", "100.0%"]
