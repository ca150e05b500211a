"""A verifier for geometric questions that does as it is told."""

import time

import numpy as np

from certbench.sdk import Answer, Verdict, Verifier


class Turning(Verifier):
    name = "turning"

    does: str = "answer"
    share: float = 1.0
    marks: list[int] | None = None

    def solve(self, task, deadline, report):
        lower, upper = task.question.box()
        if self.does == "answer":
            statistics = {"approximation_error": self.share / 4, "proved_share": 1.0}
            return Answer(Verdict.SAT, upper * self.share, statistics=statistics)
        boxes = np.array([[lower, upper]]) / 2
        report(Answer(Verdict.UNKNOWN, statistics={"proved_share": 0.5}, unproved=boxes))
        if self.does == "hang":
            time.sleep(60)
        return Answer(Verdict.TIMEOUT)
