"""How a row counts where no competition's rules apply."""

from collections import Counter
from collections.abc import Iterable

from certbench.problem.row import Row
from certbench.problem.verdict import Verdict


def rounded_away(row: Row) -> bool:
    """Whether rounding alone keeps this proof from counting."""
    return bool(row.rounding_conflict) and not row.wrong


def count_verdicts(rows: Iterable[Row]) -> Counter[Verdict]:
    """Wrong answers are left out. A proof that rounding breaks decides nothing."""
    return Counter(
        Verdict.UNKNOWN if row.rounding_conflict else row.verdict for row in rows if not row.wrong
    )
