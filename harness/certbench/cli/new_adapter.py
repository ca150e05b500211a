"""`certbench new-adapter`."""

import re
import shlex
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from certbench.errors import InputError
from certbench.text import printable

_ADAPTER = Template('''\
import numpy as np

from certbench.sdk import And, Answer, InputBounds, Or, Property, Runtime, Verdict, Verifier, replay


class $title(Verifier):
    """Tries random inputs. Put your own method in `solve`."""

    name = "$name"
    version = "1"
    samples: int = 200
    """How many inputs to try. Every annotated field is a setting."""

    def solve(self, task, deadline, report):
        runtimes = {name: Runtime(network) for name, network in task.networks.items()}
        random = np.random.default_rng(task.seed)
        for _ in range(task.budget or self.samples):
            if deadline.expired:
                break
            if not isinstance(task.question, Property):
                lower, upper = task.question.box()
            else:
                upper = np.full(task.question.input_size, np.inf)
                lower = -upper
                narrow(task.question.formula, lower, upper, random)
            if not np.isfinite([lower, upper]).all():
                return Answer(Verdict.UNSUPPORTED, reason="an input has no finite bounds")
            point = lower + (upper - lower) * random.random(lower.size)
            if replay(runtimes, task.question, point).valid:
                return Answer(Verdict.SAT, witness=point)
        # Finding nothing proves nothing. Answer Verdict.UNSAT only with a proof.
        return Answer(Verdict.UNKNOWN)


def narrow(formula, lower, upper, random):
    """Apply the formula's bounds on inputs, taking one random branch of each `or`."""
    if isinstance(formula, InputBounds):
        np.maximum.at(lower, formula.variables, formula.lower)
        np.minimum.at(upper, formula.variables, formula.upper)
    elif isinstance(formula, And):
        for part in formula.parts:
            narrow(part, lower, upper, random)
    elif isinstance(formula, Or) and formula.parts:
        narrow(formula.parts[random.integers(len(formula.parts))], lower, upper, random)
''')


def new_adapter(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The verifier's name, or a path that ends in it.")
    ],
) -> None:
    """Write NAME.py, a small verifier to start from."""
    path = Path(f"{name.removesuffix('.py')}.py")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", path.stem):
        raise InputError(f"{name!r}: a name is a letter, then up to 63 letters, digits, - and _")
    title = re.sub(r"[-_]", "", path.stem.title()) + "Verifier"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_ADAPTER.substitute(name=path.stem, title=title))
    except FileExistsError:
        raise InputError(f"{path} exists already; choose another name") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    quoted = printable(shlex.quote(str(path)))
    print(f"Wrote {quoted}. Try it:\n  certbench check {quoted}\n  certbench run iris -v {quoted}")
