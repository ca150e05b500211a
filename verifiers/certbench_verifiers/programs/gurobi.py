"""Starts Gurobi, an extra whose licence may limit a program's size. No proof rests on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from certbench.sdk import UnsupportedError


@contextmanager
def gurobi_session() -> Iterator[tuple[Any, Any]]:
    """The `gurobipy` module, and a quiet environment on one thread. Solve inside the block."""
    try:
        import gurobipy
    except ImportError:
        raise UnsupportedError(
            "solver = \"gurobi\" needs the gurobi extra: pip install 'certbench[gurobi]'"
        ) from None
    try:
        environment = gurobipy.Env(params={"OutputFlag": 0, "Threads": 1})
    except gurobipy.GurobiError as error:
        raise UnsupportedError(f"Gurobi did not start: {error}") from None
    with environment:
        try:
            yield gurobipy, environment
        except gurobipy.GurobiError as error:
            if error.errno != gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED:
                raise
            raise UnsupportedError(
                "the program is too large for this Gurobi licence (the one that comes with gurobipy"
                " takes 2,000 variables and 2,000 constraints, or 200 variables with a quadratic"
                " term): install a full licence, or use the default solver"
            ) from None
