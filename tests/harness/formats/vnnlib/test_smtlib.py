import itertools
import random
from fractions import Fraction

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.vnnlib import census, read_property
from certbench.problem.formula import Inequality
from tests.fuzz import naive
from tests.harness.formats.builders import SCALARS, write
from tests.harness.formats.vnnlib.formulas import GRID, random_commands


@pytest.fixture
def read(tmp_path):
    return lambda text: read_property(write(tmp_path / "p.vnnlib", text)).formula


def test_random_files_keep_their_meaning(read):
    chance, points = random.Random(0), list(itertools.product(GRID, repeat=3))
    for _ in range(250):
        text = SCALARS + random_commands(chance, ["X_0", "X_1", "Y_0"])
        formula, commands = read(text), naive.parse(text)
        for point in chance.sample(points, 12):
            assert formula.holds(np.array(point)) == naive.holds(commands, point), text


@pytest.mark.parametrize(
    ("text", "sign", "strict"),
    [
        ("(not (<= Y_0 2))", -1, True),
        ("(not (< Y_0 2))", -1, False),
        ("(not (>= Y_0 2))", 1, True),
        ("(not (> Y_0 2))", 1, False),
        ("(not (not (< Y_0 2)))", 1, True),
        ("(not (=> true (< Y_0 2)))", -1, False),
    ],
)
def test_negation_swaps_strictness(read, text, sign, strict):
    expected = Inequality((((2,), Fraction(sign)),), Fraction(2 * sign), strict)
    assert read(f"{SCALARS}(assert {text})") == expected


@pytest.mark.parametrize("limit", [0.1, 0.3])  # float64 rounds one up and the other down
@pytest.mark.parametrize("side", ["<=", ">="])
def test_a_guard_and_its_negation_split_every_point(read, side, limit):
    guard, point = f"({side} X_0 {limit})", np.array([limit, 0, 0])
    assert not read(f"{SCALARS}(assert (xor {guard} {guard}))").holds(point)
    assert not read(f"{SCALARS}(assert {guard})(assert (not {guard}))").holds(point)
    either = [read(f"{SCALARS}(assert (= (ite {guard} 1 2) {n}))").holds(point) for n in (1, 2)]
    assert sum(either) == 1


def test_a_guard_leaves_an_input_free_to_equal_a_decimal(read):
    formula = read(f"{SCALARS}(assert (= X_0 0.1))(assert (ite (>= X_0 0.5) false true))")
    assert formula.holds(np.array([0.1, 0, 0]))


def test_an_open_setting_hides_no_assertion(read):
    with pytest.raises(InputError, match=r"line 1: a .* is missing"):
        read(f"(set-logic QF_LRA {SCALARS}(assert false))(assert true)")


def test_bounds_through_definitions_are_plain_bounds(read):
    bounds = read(
        f"{SCALARS}(define-fun eps () Real (/ 1 4))"
        "(define-fun near ((x Real) (c Real)) Bool (<= (- c eps) x (+ c eps)))"
        "(assert (near X_1 1))(assert (<= X_0 eps))(assert (not (< X_0 0)))"
    )
    assert bounds.variables.tolist() == [1, 1, 0, 0]
    assert bounds.lower.tolist() == [0.75, -np.inf, -np.inf, 0]
    assert bounds.upper.tolist() == [np.inf, 1.25, 0.25, np.inf]


def test_commands_and_quoted_text_change_nothing(read):
    text = """(set-info :source |one ; (assert false)
    "two|) (set-logic QF_LRA) (set-option :produce-models true) ; it's "odd |
    (set-info :file "c:\\") (declare-fun X_0 () Real) (declare-fun |Y_0|()Real)
    (define-const |my limit| Real 2) (assert (! (<= X_0 |my limit|) :named a))
    (echo "a "")"" b") (check-sat) (get-value (X_0 Y_0)) (get-model) (exit)"""
    assert read(text).upper.tolist() == [2]
    with pytest.raises(InputError, match="line 6: an assertion follows exit"):
        read(f"{text}\n(assert (<= X_0 1))")


def test_names_keep_their_letter_case(read):
    formula = read(f"{SCALARS}(assert (let ((x_0 1) (A 2) (a 3)) (< x_0 X_0 A)))")
    assert [formula.holds(np.array([x, 0, 0])) for x in (1, 1.5, 2.5)] == [False, True, False]


def doubling(first, step):
    return first + "".join(step.format(n + 1, n) for n in range(60))


BAD = {
    "found 'push'": "(push 1)",
    "an assertion follows check-sat": "(assert true)(check-sat)(assert (<= X_0 1))",
    "line 2: a .\\). is missing": "(set-logic QF_LRA (assert true))(assert true)",
    "missing before the next assert": "(define-fun f ((x Real)) Real x (assert false))",
    "line 3: this \\| is never closed": "\n(set-info :source |a)(assert true)",
    "expected a condition, found 'X_0'": "(assert X_0)",
    "'not' takes conditions": "(assert (not X_0))",
    "'\\+' takes numbers": "(assert (< (+ true 1) 1))",
    "not both": "(assert (ite true 1 false))",
    "starts with a condition": "(assert (ite 1 true false))",
    "needs one operand, not 2": "(assert (not true true))",
    "'a' is not a number": "(assert (and (let ((a 1)) true) (< a 1)))",
    "'b' is not a number": "(assert (let ((b 1) (c b)) true))",
    "'c' is not a number": "(define-fun f ((x Real)) Real c)(assert (let ((c 1)) (< (f 1) 1)))",
    "'d' is not a": "(define-fun f ((x Real)) Bool d)(define-const d Bool true)(assert (f 1))",
    "'X_0' is declared twice": "(define-fun X_0 () Real 1)",
    "'e' is declared twice": "(assert (let ((e 1) (e 2)) true))",
    "kept for inputs": "(define-fun Y_7 () Real 1)",
    "earlier define-fun, found 'f'": "(define-fun f ((x Real)) Bool (f x))(assert (f 1))",
    "takes \\(Real Bool\\)": "(define-fun f ((x Real) (p Bool)) Bool p)(assert (f 1 1))",
    "declared sort": "(define-fun a () Bool 1)",
    "expanding let": doubling("(assert (let ((a0 (< Y_0 0)))", "(let ((a{0} (or a{1} a{1})))"),
    "define-fun, ite": doubling(
        "(define-fun f0 ((x Real)) Real 1)",
        "(define-fun f{0} ((x Real)) Real (+ (f{1} 1) (f{1} 1)))",
    )
    + "(assert (< (f60 1) 1))",
    "ite, xor": f"(assert (< 0 (+ {'(ite (< X_0 0) 1 2) ' * 60})))",
    "xor and distinct": f"(assert (xor {'(< X_0 0) ' * 60}))",
    "distinct passes": f"(assert (distinct {'X_0 ' * 5000}))",
    "degree 64": doubling("(define-const a0 Real X_0)", "(define-const a{0} Real (* a{1} a{1}))"),
    "16384 bits": doubling("(define-const a0 Real 3)", "(define-const a{0} Real (* a{1} a{1}))"),
    "200 levels": doubling(
        "(define-const a0 Bool true)", "(define-const a{0} Bool (or (and (or (and a{1})))))"
    )
    + "(assert a60)",
    "nesting": doubling(
        "(define-fun f0 ((x Real)) Real x)",
        "(define-fun f{0} ((x Real)) Real (- (- (- (f{1} x)))))",
    )
    + "(assert (< (f60 1) 1))",
}


@pytest.mark.parametrize("cause", BAD)
def test_faults_and_bombs_are_refused(read, cause):
    with pytest.raises(InputError, match=rf"p\.vnnlib.*{cause}"):
        read(SCALARS + BAD[cause])


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_DISJUNCTS", "50 disjuncts"), ("MAX_EXPRESSIONS", "further parts")]
)
def test_the_limits_hold_after_expansion(read, monkeypatch, limit, cause):
    text = f"{SCALARS}(define-const a Bool (not (<= 0 X_0 X_1 1)))(assert (and {'a ' * 20}))"
    assert len(read(text).parts) == 20
    monkeypatch.setattr(census, limit, 50)
    with pytest.raises(InputError, match=cause):
        read(text)
