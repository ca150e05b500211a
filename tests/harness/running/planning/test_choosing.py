import pytest

from certbench.errors import InputError
from certbench.formats.suites.selection import parse_selection
from certbench.problem.suite import Broken, Instance, Suite, VerifierEntry
from certbench.running.planning.choosing import choose_instances, choose_verifiers

TABLES = {"fine": VerifierEntry("fine", "crown", {"steps": 1, "rate": 2})}
SUITE = Suite(
    "suite",
    tuple(Instance(name, index, "", {}, Broken(""), 1) for name in "ab" for index in range(50)),
    TABLES,
)


def keys(**choices):
    return [(one.benchmark, one.index) for one in choose_instances(SUITE, **choices)]


def test_samples_are_seeded_nested_and_for_each_benchmark():
    assert [name for name, _ in keys(sample=3)] == list("aaabbb")
    assert set(keys(sample=3)) < set(keys(sample=10))
    assert keys(sample=3) != keys(sample=3, seed=1)
    assert keys(sample=3, benchmarks=["b"]) == keys(sample=3)[3:]
    assert keys(sample=3, benchmarks=["b"], selection=parse_selection("4,7")) == [
        ("b", 4),
        ("b", 7),
    ]


@pytest.mark.parametrize("choice", [{"benchmarks": ["c"]}, {"selection": parse_selection("50:")}])
def test_choosing_nothing_is_an_error(choice):
    with pytest.raises(InputError):
        keys(**choice)


def test_verifiers_default_to_the_suites_and_then_to_auto():
    assert choose_verifiers([], {}, {}) == [VerifierEntry("auto", "auto")]
    [entry] = choose_verifiers([], TABLES, {"fine": {"steps": 5}})
    assert entry.settings == {"steps": 5, "rate": 2}
    assert len(choose_verifiers(["crown", "fine", "crown"], TABLES, {})) == 2


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["crwn"], {}, "did you mean 'crown'"),
        (["crown"], {"fine": {}}, "not being run"),
        (["a/x.py", "b/x.py"], {}, "both be called"),
    ],
)
def test_bad_names(names, settings, message):
    with pytest.raises(InputError, match=message):
        choose_verifiers(names, TABLES, settings)


def test_set_wins_over_a_benchmarks_own_settings():
    tables = {"v": VerifierEntry("v", "crown", {"steps": 1}, {"a": {"steps": 2, "rate": 3}})}
    [entry] = choose_verifiers([], tables, {"v": {"steps": 5}})
    assert entry.on("a").settings == {"steps": 5, "rate": 3}
    assert entry.on("b").settings == {"steps": 5}
