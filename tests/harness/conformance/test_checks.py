from certbench.conformance.cases import generate
from certbench.conformance.checks import Examiner
from certbench.problem.suite import VerifierEntry
from certbench.running.options import Options
from certbench.running.process.executor import Executor

# Tried in full, the hidden cases would keep `auto` and `attack` busy until the limit.
BUDGETS = {"interval": None, "polyhedra": None, "crown": 2, "attack": 5, "auto": 60}
SAMPLE = ["plain-violated", "conv-holds", "spike-2d", "cancelling-hidden", "l2-hidden"]


def test_the_built_in_verifiers_pass(tmp_path):
    entries = [VerifierEntry(name, name) for name in BUDGETS]
    with Executor(entries) as executor:
        for entry in entries:
            (folder := tmp_path / entry.name).mkdir()
            options = Options(timeout=30, budget=BUDGETS[entry.name])
            cases = generate(0, () if entry.name == "auto" else SAMPLE)
            findings = list(Examiner(entry, options, executor, "").examine(cases, folder))
            assert [(one.name, one.faults) for one in findings if one.faults] == []
            assert {one.verdict for one in findings} & {"sat", "unsat"}
