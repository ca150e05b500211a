"""Refuses a run that would replace results only because a verifier's file has gone."""

from collections.abc import Collection
from pathlib import Path

from certbench.errors import InputError
from certbench.problem.verdict import Verdict
from certbench.running.planning.plan import Variants
from certbench.store.reading import Results
from certbench.store.setups import configuration


def refuse_lost_files(variants: Variants, stored: Results, rerun: Collection[str]) -> None:
    """Only a file that was there for a stored result counts: a tool may create the others."""
    answered = (row for row in stored.rows if row.verdict is not Verdict.ERROR)
    for invocation, name, benchmark in {(r.invocation, r.verifier, r.benchmark) for r in answered}:
        now = next((one for one in variants.get(benchmark, ()) if one.entry.name == name), None)
        then = configuration(stored, invocation, name, benchmark)[0]
        if now is None or name in rerun or then.get("settings") != now.info.settings:
            continue
        files = then.get("named_files", {})
        if now.info.named_files.items() < files.items():  # an edit may have made a file needless
            for file in sorted(files.keys() - now.info.named_files.keys()):
                if not (path := Path(now.entry.folder, file)).exists():
                    raise InputError(
                        f"{path}: verifier {name!r} had this file for its stored results, and it "
                        f"has gone; put it back, or replace the results with --rerun {name}"
                    )
