"""Runs one job in the calling process, where a debugger can reach it."""

from contextlib import ExitStack
from pathlib import Path

from certbench.adapters.contract import Deadline
from certbench.adapters.external.scratch import scratch_folder
from certbench.adapters.external.tool import Tool
from certbench.formats.loading import SourceFinder
from certbench.problem.answer import Answer
from certbench.running.job import Job
from certbench.running.process.catalogue import Catalogue
from certbench.running.process.messages import Solve, checked_answer, checked_prepared
from certbench.running.process.steps import prepare, solve


def run_in_foreground(job: Job, device: str = "cpu") -> Answer:
    """Prepare and solve, with exceptions left to the caller.

    The verifier is told the instance's time limit, so that it plans as it would in a run, but no
    limit is enforced. An external tool still runs in its sandbox.
    """
    verifier = Catalogue().configure(job.entry.use, job.entry.settings, job.entry.folder)
    sources, paths = SourceFinder().of(job.instance), job.instance.networks
    arrays = {
        source: checked_prepared(prepare(verifier, paths[source.file], "", source.view))
        for source in dict.fromkeys(sources.values())
    }
    prepared = {name: arrays[source] for name, source in sources.items()}
    with ExitStack() as cleanup:
        if isinstance(verifier, Tool):
            verifier.work_in(Path(cleanup.enter_context(scratch_folder())), hidden=job.hidden)
            cleanup.callback(verifier.close)
        request = Solve(job, device, prepared)
        return checked_answer(solve(verifier, request, Deadline.after, _check))


def _check(answer: Answer) -> None:
    """Nothing is killed here, so no report is kept. A malformed one fails as it would in a run."""
    checked_answer(answer)
