"""Runs verifiers in the test's own process."""

from certbench.formats.loading import load_question
from certbench.problem.suite import Instance
from certbench.sdk import Deadline, Runtime, Task, Verdict, replay


def load_task(network, question, **fields):
    networks = network if isinstance(network, dict) else {"": network}
    return Task(*load_question(Instance("test", 0, "test", networks, question, 60.0)), **fields)


def answer_of(verifier, task):
    """The verifier's answer, once its witness, if any, has been replayed."""
    for network in task.networks.values():
        verifier.prepare(network)
    answer = verifier.solve(task, Deadline.after(120), lambda _: None)
    if answer.claim == Verdict.SAT:
        runtimes = {name: Runtime(network) for name, network in task.networks.items()}
        assert replay(runtimes, task.question, answer.witness).valid
    return answer


def write_property(path, lower, upper, outputs, violation):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(lower))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        lines += [f"(assert (>= X_{i} {low}))", f"(assert (<= X_{i} {high}))"]
    path.write_text("\n".join([*lines, f"(assert {violation})"]))
    return path
