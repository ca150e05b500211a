"""How each ONNX operator is written with the graph's primitives.

A module of this package lists its rules in a table `OPERATORS`. The manual shows them under the
module's `HEADING`, or else under its name.
"""

from importlib import import_module
from pkgutil import iter_modules

from certbench.network.operators.call import Rule


def _groups() -> dict[str, dict[str, Rule]]:
    groups: dict[str, dict[str, Rule]] = {}
    for found in iter_modules(__path__):
        module = import_module(f"{__name__}.{found.name}")
        if table := getattr(module, "OPERATORS", None):
            groups.setdefault(getattr(module, "HEADING", found.name.capitalize()), {}).update(table)
    return groups


GROUPS = _groups()
OPERATORS = {name: rule for group in GROUPS.values() for name, rule in group.items()}
