"""Refuses a run that would replace results only because a verifier's file has gone."""

from pathlib import Path

from certbench.errors import InputError
from certbench.problem.verdict import Verdict
from certbench.running.planning.request import Describe, Request
from certbench.store.reading import Results
from certbench.store.setups import configuration


def refuse_lost_files(request: Request, stored: Results, describe: Describe) -> None:
    """Only a file that was there for a stored result counts: a tool may create the others."""
    running = {entry.name: entry for entry in request.entries if entry.name not in request.rerun}
    answered = (row for row in stored.rows if row.verdict is not Verdict.ERROR)
    for invocation, name, benchmark in {(r.invocation, r.verifier, r.benchmark) for r in answered}:
        if name not in running or benchmark not in request.benchmarks:
            continue
        now = describe(running[name].on(benchmark))
        then = configuration(stored, invocation, name, benchmark)[0]
        if then.get("settings") != now.settings:
            continue
        files = then.get("named_files", {})
        if now.named_files.items() < files.items():  # an edit may have made a file needless
            for file in sorted(files.keys() - now.named_files.keys()):
                if not (path := Path(running[name].folder, file)).exists():
                    raise InputError(
                        f"{path}: verifier {name!r} had this file for its stored results, and it "
                        f"has gone; put it back, or replace the results with --rerun {name}"
                    )
