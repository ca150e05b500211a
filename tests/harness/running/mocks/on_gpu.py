"""A verifier that occupies its GPU."""

import time

import torch

from certbench.sdk import Answer, Verdict, Verifier


class OnGpu(Verifier):
    """Allocates device memory, and says what it found there."""

    name = "on_gpu"
    gibibytes: int = 2
    hang: bool = False

    def solve(self, task, deadline, report):
        statistics = {"devices": torch.cuda.device_count(), "free": torch.cuda.mem_get_info()[0]}
        block = torch.ones(self.gibibytes << 30, dtype=torch.uint8, device=task.device)
        answer = Answer(Verdict.UNKNOWN, statistics=statistics | {"last": int(block[-1])})
        report(answer)
        while self.hang:
            block.add_(1)
        time.sleep(0.5)
        return answer
