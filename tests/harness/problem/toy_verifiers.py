"""A verifier that takes the toy kinds."""

from certbench.sdk import Answer, Ball, Runtime, Verdict, Verifier, replay
from tests.harness.problem.toy_kinds import Above, Dim


class Lowest(Verifier):
    """Tries the lowest witness, which decides where the outputs grow with it."""

    name = "lowest"
    question_kinds = (Ball, Dim)
    requirement_kinds = (*Verifier.requirement_kinds, Above)

    lies: bool = False

    def solve(self, task, deadline, report):
        point = task.question.box()[0]
        if not self.lies and replay({"": Runtime(task.networks[""])}, task.question, point).valid:
            return Answer(Verdict.SAT, point)
        return Answer(Verdict.UNSAT)
