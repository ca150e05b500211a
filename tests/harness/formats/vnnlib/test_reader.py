import contextlib
import itertools
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from certbench.errors import InputError, UnsupportedError
from certbench.formats.vnnlib import census, read_property
from certbench.problem.formula import Inequality
from tests.fuzz import naive
from tests.harness.formats.builders import SCALARS, write
from tests.locations import CASES

TENSORS = """(vnnlib-version <2.0>)
(declare-network f (declare-input a float32 [2, 3]) (declare-input b real [])
  (declare-output c float32 [2]))
"""


@pytest.fixture
def read(tmp_path):
    return lambda text: read_property(write(tmp_path / "p.vnnlib", text))


def random_term(chance, names, depth):
    """Its text, and a function that evaluates it without the reader."""
    kind = chance.randrange(4 if depth else 2)
    if kind == 0:
        index = chance.randrange(3)
        return names[index], lambda point: point[index]
    if kind == 1:
        text = chance.choice(["0", "-0.5", "1.", ".5", "5e-1", "-1", "+1.0E0"])
        return text, lambda point: float(text)
    symbol, apply = chance.choice([("+", operator.add), ("-", operator.sub), ("*", operator.mul)])
    (a, left), (b, right) = (random_term(chance, names, depth - 1) for _ in range(2))
    return f"({symbol} {a} {b})", lambda point: apply(left(point), right(point))


def random_formula(chance, names, depth):
    if depth and chance.random() < 0.7:
        symbol, join = chance.choice([("and", all), ("or", any)])
        parts = [random_formula(chance, names, depth - 1) for _ in range(chance.randint(1, 3))]
        text = " ".join(text for text, _ in parts)
        return f"({symbol} {text})", lambda point: join(holds(point) for _, holds in parts)
    symbol = chance.choice([*naive.COMPARISONS, *["<=", ">="] * 4])
    (a, left), (b, right) = (random_term(chance, names, chance.choice([0, 0, 2])) for _ in range(2))
    return f"({symbol} {a} {b})", lambda point: naive.COMPARISONS[symbol](left(point), right(point))


@pytest.mark.parametrize(
    ("header", "names", "numbers"),
    [(SCALARS, ["X_0", "X_1", "Y_0"], [0, 1, 2]), (TENSORS, ["a[1,0]", "b", "c[1]"], [3, 6, 8])],
    ids=["1.0", "2.0"],
)
def test_random_formulas_keep_their_meaning(read, header, names, numbers):
    chance = random.Random(0)
    for _ in range(150):
        parts = [random_formula(chance, names, chance.randrange(4)) for _ in range(2)]
        formula = read(header + "".join(f"(assert {text})" for text, _ in parts)).formula
        for point in itertools.product([-0.5, 0.0, 0.5, 1.0], repeat=3):
            values = np.full(9, 7.0)
            values[numbers] = point
            assert formula.holds(values) == all(holds(point) for _, holds in parts)


@pytest.mark.parametrize("forms", [["(and {} {} {})"], ["{}"], ["(and {})", "{}", "(and{}\n{})"]])
def test_long_runs_of_disjuncts_keep_their_meaning(read, forms):
    chance = random.Random(0)
    names = ["a[1,0]", "b", "c[1]"]

    def plain():
        side, other = chance.choice("<>"), chance.choice([*names, "0.5", "-1", "1e0", "+0."])
        return f"({side}= {chance.choice(names)} {other})"

    disjuncts = [chance.choice(forms).format(plain(), plain(), plain()) for _ in range(500)]
    text = f"{TENSORS}(assert (or {(' ' * 200).join(disjuncts)}))"
    parts, trees = read(text).formula.parts, naive.parse(" ".join(disjuncts))
    header = naive.parse(TENSORS)
    for part, tree in zip(parts, trees, strict=True):
        for _ in range(3):
            values = np.array(chance.choices([-1, 0, 0.5, 1.0], k=9))
            assert part.holds(values) == naive.holds([*header, ["assert", tree]], values)


@pytest.mark.parametrize("wrong", ["(and (<= X_0 1)\n(>= Y_0 Y_1))", "\n(>= Y_1 1)"])
def test_a_fault_in_a_run_of_disjuncts_has_its_line(read, wrong):
    with pytest.raises(InputError, match="line 5: 'Y_1'"):
        read(f"{SCALARS}(assert (or (and (<= X_0 1))\n(and (<= X_0 2))\n{wrong}\n(<= X_0 3)))")


def test_disjuncts_are_counted_at_every_depth(read, monkeypatch):
    less = "(<= (+ X_0 (- 1)) 1)"
    text = f"{SCALARS}(assert (or {less} (and {less} ( or{less} {less}))))(assert (or {less}))"
    monkeypatch.setattr(census, "MAX_DISJUNCTS", 5)
    assert read(text).input_size == 2
    monkeypatch.setattr(census, "MAX_DISJUNCTS", 4)
    with pytest.raises(InputError, match="it has 5 disjuncts, and the limit is 4"):
        read(text)


def test_counts_past_the_limits_are_refused_before_anything_is_read(read):
    with pytest.raises(InputError, match="2,000,001 disjuncts, and the limit is 2,000,000"):
        read(f"{SCALARS}(assert (or {'(?)' * 2_000_001}))")
    with pytest.raises(InputError, match=r"50,000,001 expressions.* limit is 50,000,000"):
        read("(" * 50_000_001)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "p.vnnlib").open("wb") as sparse:
        sparse.truncate(512 * 2**20 + 1)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        read_property(tmp_path / "p.vnnlib")


@pytest.mark.parametrize(("outer", "inner"), [(199, 0), (0, 199), (100, 99)])
def test_the_deepest_nesting_is_read(read, outer, inner):
    def nested(outer):
        term = f"{'(+ ' * inner}Y_0{' 0)' * inner}"
        return f"{SCALARS}(assert {'(or ' * outer}(< {term} 1){')' * outer})"

    formula = read(nested(outer)).formula
    assert [formula.holds(np.full(3, value)) for value in (0.5, 1.0)] == [True, False]
    with pytest.raises(InputError, match="200 levels"):
        read(nested(outer + 1))


@pytest.mark.parametrize(
    "bound", ["(<= X_1 -0.1)", "(>= -1e-1 X_1)", "(<= X_1 (- 0.1))", "(and (<=\xa0X_1 -.1))"]
)
def test_spellings_of_a_bound(read, bound):
    bounds = read(f"{SCALARS}(assert (>= X_0 0))(assert {bound})").formula
    assert bounds.variables.tolist() == [0, 1]
    assert bounds.lower.tolist() == [0, -np.inf]
    assert bounds.upper.tolist() == [np.inf, -0.1]


@pytest.mark.parametrize(
    ("text", "terms", "limit", "strict"),
    [
        ("(>= X_0 1e-400)", {(0,): -1}, -Fraction(1, 10**400), False),
        ("(>= X_0 1e400)", {(0,): -1}, -(10**400), False),
        ("(< X_0 0.1)", {(0,): 1}, Fraction(1, 10), True),
        ("(>= Y_0 0.1)", {(2,): -1}, Fraction(-1, 10), False),
        ("(<= (- (/ Y_0 3) X_1 1) (* X_0 X_0))", {(0, 0): -1, (1,): -1, (2,): "1/3"}, 1, False),
    ],
)
def test_what_is_no_plain_bound_is_exact(read, text, terms, limit, strict):
    exact = tuple((monomial, Fraction(number)) for monomial, number in terms.items())
    assert read(f"{SCALARS}(assert {text})").formula == Inequality(exact, limit, strict)


def test_long_runs_in_any_order_of_declaration(read):
    text = "(declare-const Y_0 Real)(assert (<= Y_0 1))"
    text += "".join(f"(declare-const X_{index} Real)\n" for index in reversed(range(5000)))
    text += "".join(f"(assert (<= X_{index} {index}.5))\n" for index in range(5000))
    bounds, output = read(text).formula.parts
    assert output.terms == (((5000,), 1),)
    assert np.array_equal(bounds.variables, np.arange(5000))
    assert np.array_equal(bounds.upper, np.arange(5000) + 0.5)
    with pytest.raises(InputError, match="line 9001: 'X_5000'"):
        read(text.replace("<= X_4000", "<= X_5000"))


@pytest.mark.parametrize("padding", [0, 1000])
def test_elements_are_numbered_row_major_in_short_and_long_files(read, padding):
    bounds = "".join(f"(assert (<= {name} 1))" for name in ("a[0,2]", "a[1,0]", "a[01,2]", "b"))
    assert read(TENSORS + bounds + " " * padding).formula.variables.tolist() == [2, 3, 5, 6]


def test_all_inputs_come_before_all_outputs(read):
    second = "(declare-network g (declare-input d real [1]) (declare-output e real [1]))"
    assert read(f"{TENSORS}{second}(assert (<= (+ d[0] c[0]) e [ 0 ]))").formula.terms == (
        ((7,), 1),
        ((8,), 1),
        ((10,), -1),
    )


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_marks_line_endings_and_comments_change_nothing(read, ending):
    text = f"; caf\xe9\n{SCALARS}; (\n(assert (<= X_0 2))".replace("\n", ending)
    assert read(b"\xef\xbb\xbf" + text.encode("latin-1")).formula.upper.tolist() == [2]


BAD = {
    "empty": "; nothing",
    "no assertion": SCALARS,
    "UTF-8": SCALARS.encode("utf-16"),
    "line 2: the file ends": SCALARS + "(assert (or (<= X_0 1)\n\n",
    "line 2: expected '\\('": SCALARS + "(assert (<= X_0 1)))",
    "line 2: expected '\\)'": SCALARS + "(assert (<= X_0 1) (<= X_1 1))",
    "line 3: 'nan' is not a number": SCALARS + "\n(assert (<= X_0 nan))",
    "'1,5' is not a number": SCALARS + "(assert (<= X_0 1,5))",
    "found 'nor'": SCALARS + "(assert (nor (<= X_0 1)))",
    "two operands": SCALARS + "(assert (<= X_0))",
    "no operands": SCALARS + "(assert (or))",
    "divisor": SCALARS + "(assert (<= (/ 1 X_0) 1))",
    "line 2: X_1 is declared twice": SCALARS + "(declare-const X_1 Real)",
    "X_3 is declared but X_2 is not": SCALARS + "(declare-const X_3 Real)",
    "line 2: expected \\(declare-const": SCALARS + "(declare-const X_2 Int)",
    "line 4: 'a\\[0,3\\]' is no element": TENSORS + "(assert (<= a[0,3] 1.0))",
    "'a\\[0\\]' is no element": TENSORS + "(assert (< a[0] 1.0))",
    "a is declared twice": TENSORS.replace(" b ", " a "),
    "not yet declared": TENSORS.replace("f (", "f (equal-to g) ("),
    "vnnlib-version": TENSORS.partition("\n")[2],
    "200 levels": SCALARS + "(assert " + "(or " * 5000,
    "nesting": SCALARS + "(assert (<= " + "(- " * 5000,
    "exponent": SCALARS + "(assert (<= X_0 1e999999999))",
    "bits": SCALARS + f"(assert (<= X_0 (* {'1e999 ' * 99})))",
    "not a number or a declared": TENSORS + f"(assert (< a[{' ' * 200_000}x] 1))",
    "degree": SCALARS + f"(assert (<= 1 (* {'X_0 ' * 99})))",
    "limit on terms": TENSORS + f"(assert (<= 1 (* {'(+ a[0,0] a[0,1] b c[0] c[1] 1) ' * 40})))",
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_are_refused(read, cause):
    with pytest.raises(InputError, match=rf"p\.vnnlib.*{cause}"):
        read(BAD[cause])


@pytest.mark.parametrize(
    ("old", "new"), [("real []", "real [] initialized"), ("real", "complex64"), ("2.0", "3.0")]
)
def test_unsupported_declarations(read, old, new):
    with pytest.raises(UnsupportedError):
        read(TENSORS.replace(old, new))


def test_damaged_text_gives_a_message_or_a_property(read):
    chance = random.Random(0)
    originals = [path.read_text() for path in sorted(CASES.glob("*.vnnlib"))]
    accepted = 0
    for _ in range(1500):
        text = chance.choice(originals)
        cut = chance.randint(0, len(text))
        damaged = text[:cut] + chance.choice("()[], \n-.e09X;é") + text[cut + chance.randrange(3) :]
        with contextlib.suppress(InputError, UnsupportedError):
            accepted += bool(read(damaged).input_size)
    assert 0 < accepted < 1500


@pytest.mark.parametrize("typed", [str.upper, str.lower, str.title])
def test_letter_case_means_nothing_in_version_one(read, typed):
    text = """(declare-const X_0 Real) (declare-const Y_0 Real)
    (assert (and (>= X_0 -1e-1) (<= X_0 1))) (assert (or (>= Y_0 2) (<= Y_0 X_0)))"""
    formula = read(typed(text)).formula
    points = np.array([(0, 2), (0, 1), (0.5, 0.5), (-0.2, 2)])
    assert [formula.holds(point) for point in points] == [True, False, True, False]
