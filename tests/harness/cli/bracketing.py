"""For the identity network on (0.75, 0.25), whose l∞ radius is 0.25. It does as it is told."""

import os
import time

import numpy as np

from certbench.sdk import Answer, Verdict, Verifier


class Bracketing(Verifier):
    name = "bracketing"
    answers_radii = True

    does: str = "finish"
    lower: float = 0.125
    shift: float = 0.375

    def solve(self, task, deadline, report):
        def moved(shift):
            return np.array([0.75 - shift, 0.25 + shift])

        report(Answer(Verdict.BOUNDED, moved(self.shift), radius_lower=self.lower))
        report(Answer(Verdict.BOUNDED, moved(0.01), radius_lower=0.01))  # no violation
        report(Answer(Verdict.BOUNDED, moved(0.7)))
        if self.does == "hang":
            time.sleep(60)
        if self.does == "crash":
            os._exit(3)
        if self.does == "raise":
            raise RuntimeError("broken")
        if self.does == "swell":
            self.__dict__["held"] = np.ones(50_000_000)
            time.sleep(60)
        bad = {"negative": -1.0, "nan": np.nan, "text": "0.1"}
        return Answer(Verdict.UNKNOWN, radius_lower=bad.get(self.does))
