from pathlib import Path

import numpy as np

from certbench.formats.vnnlib.witness import format_witness
from certbench.problem.formula import And, Declaration, Property
from certbench.problem.network import Port
from certbench.problem.row import Witness


def test_version_1_lists_flat_pairs_without_losing_a_digit():
    witness = Witness(np.array([0.1 + 0.2, -1e-7]), np.array([2.0]))
    text = format_witness(Property(Path(), "1.0", (), And(())), witness)
    assert text == "((X_0 0.30000000000000004)\n (X_1 -0.0000001)\n (Y_0 2.0))"


def test_version_2_lists_tensors_in_declaration_order():
    declarations = (
        Declaration("f", (Port("a", (1, 2), "float32"),), (Port("b", (1,), "float32"),)),
        Declaration("g", (Port("c", (1,), "real"),), (Port("d", (1,), "real"),)),
    )
    witness = Witness(np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0]))
    text = format_witness(Property(Path(), "2.0", declarations, And(())), witness)
    assert text.split("\n") == [
        *("a float32 [1,2]", "1.0", "2.0", "b float32 [1]", "4.0"),
        *("c real [1]", "3.0", "d real [1]", "5.0"),
    ]
