import math

from pydantic import NonNegativeInt

from certbench.sdk import (
    Answer,
    Ball,
    Deadline,
    Floats,
    Network,
    Prepared,
    Radius,
    Report,
    Task,
    Verdict,
)
from certbench_verifiers.base import GraphVerifier
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.operations.lowering import lower
from certbench_verifiers.operations.rewriting import with_relus
from certbench_verifiers.programs.quadratic.certification import Certification, Solver
from certbench_verifiers.programs.quadratic.multipliers import checked_layers, find_multipliers
from certbench_verifiers.programs.threads import one_thread

_STEPS = 10
_EXACT_WITHIN = 1e-3


class QPRel(GraphVerifier):
    """Radii from a convex quadratic relaxation (Kuvshinov and Günnemann)."""

    name = "qprel"
    answers_radii = True

    bounds: bool = True
    """Whether to add Wong and Kolter's bounds on the neurons, as the paper's Algorithm 1 does."""
    steps: NonNegativeInt = _STEPS
    """Steps of bisection on the radius within which those bounds hold."""
    solver: Solver = "builtin"
    """`piqp` is the reference, and `gurobi` needs the extra of that name."""

    def supports(self, task: Task) -> str | None:
        if isinstance(task.question, Ball | Radius):
            return None
        return "qprel answers only radii and balls around a labelled input"

    def prepare(self, network: Network) -> Prepared:
        super().prepare(network)
        found = find_multipliers(checked_layers(with_relus(lower(network))), Deadline(math.inf))
        return {"multipliers": found.values, "limits": found.limits}

    @one_thread()
    def solve(self, task: Task, deadline: Deadline, report: Report) -> Answer:
        asked, effort = task.question, Effort(task, deadline)
        assert isinstance(asked, Ball | Radius)
        question = Radius(asked.sample, asked.norm, asked.clip)
        check, centre = WitnessCheck(task), asked.sample.values.ravel()
        if check.confirms(centre):
            if isinstance(asked, Ball):
                return Answer(Verdict.SAT, centre)
            return Answer(Verdict.BOUNDED, centre, statistics={"exact": True}, radius_lower=0.0)
        search = Certification(task, question, effort, bounds=self.bounds, solver=self.solver)
        if isinstance(asked, Ball):
            if search.certifies(asked.epsilon, fully=True):
                return Answer(Verdict.UNSAT)
            if (witness := _witness(search, check)) is not None:
                return Answer(Verdict.SAT, witness, statistics=search.statistics())
            if effort.exhausted:
                return effort.surrender()
            return Answer(Verdict.UNKNOWN, statistics=search.statistics())
        reported = 0.0
        for radius in search.improvements(0.0, self.steps):
            if radius > reported:
                report(Answer(Verdict.BOUNDED, radius_lower=(reported := radius)))
        witness = _witness(search, check)
        upper = math.inf if witness is None else question.distance(witness)
        statistics = {**search.statistics(), "exact": upper <= (1 + _EXACT_WITHIN) * reported}
        return Answer(Verdict.BOUNDED, witness, statistics=statistics, radius_lower=reported)


@one_thread()
def certified_radius(task: Task, effort: Effort, known: float = 0.0) -> float:
    """Algorithm 1's radius for a `Radius` task, or the proved radius `known` if that is larger.

    It returns after one reach if it cannot beat `known` by a thousandth. The multipliers are
    computed here unless `task.prepared` holds what `QPRel.prepare` returns.
    """
    assert isinstance(task.question, Radius)
    search = Certification(task, task.question, effort, bounds=True, solver="builtin")
    return max(search.improvements(known, _STEPS))


def _witness(search: Certification, check: WitnessCheck) -> Floats | None:
    """With no gap, the optimum is on the decision boundary, and a point just past it replays."""
    if search.optimum is None:
        return None
    question = search.objective.question
    centre = question.sample.values.ravel()
    for stretch in (1e-6, 1e-5, 1e-4, _EXACT_WITHIN / 2):
        point = centre + (1 + stretch) * (search.optimum[: len(centre)] - centre)
        point = point.clip(0, 1) if question.clip else point
        if check.confirms(point):
            return point
    return None
