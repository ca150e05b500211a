"""`certbench debug`."""

from typing import TYPE_CHECKING, Annotated

import typer

from certbench.cli.shared import (
    Budget,
    Device,
    Images,
    Network,
    Seed,
    Settings,
    parse_settings,
    tell,
)
from certbench.errors import InputError, UnsupportedError
from certbench.problem.verdict import Verdict
from certbench.text import counted, printable

if TYPE_CHECKING:
    from certbench.problem.answer import Answer
    from certbench.running.job import Job


def debug(
    source: Annotated[str, typer.Argument(metavar="SUITE", help="A suite, as for run.")],
    verifier: Annotated[
        str | None,
        typer.Option("--verifier", "-v", metavar="NAME", help="Needed if the suite has several."),
    ] = None,
    benchmark: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if the suite has several.")
    ] = None,
    index: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="The instance's index, as results show it."),
    ] = None,
    settings: Settings = None,
    network: Network = None,
    images: Images = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The verifier's deadline, in place of the suite's."),
    ] = None,
    seed: Seed = 0,
    budget: Budget = None,
    device: Device = "cpu",
    post_mortem: Annotated[
        bool, typer.Option("--pdb/--no-pdb", help="Open pdb after an exception or Ctrl-C.")
    ] = True,
) -> None:
    """Run one job in this process, under a debugger."""
    from dataclasses import replace

    from certbench.formats.suites.reading import read_suite
    from certbench.formats.suites.selection import parse_selection
    from certbench.running.job import Job
    from certbench.running.options import Options
    from certbench.running.planning.choosing import choose_instances, choose_verifiers

    options = Options(timeout=timeout, device=device)
    suite = read_suite(source, network, images)
    names = [verifier] if verifier else suite.chosen
    entries = choose_verifiers(names, suite.verifiers, parse_settings(settings))
    if len(entries) > 1:
        raise InputError(f"choose one verifier with -v: {', '.join(suite.verifiers)}")
    selection = None if index is None else parse_selection(str(index))
    instances = choose_instances(suite, [benchmark] if benchmark else [], selection)
    if len(benchmarks := dict.fromkeys(instance.benchmark for instance in instances)) > 1:
        raise InputError(f"choose one benchmark with --benchmark: {', '.join(benchmarks)}")
    if len(instances) > 1:
        raise InputError(f"choose one of {counted(len(instances), 'instance')} with --index")
    instance = replace(instances[0], timeout=timeout or instances[0].timeout)
    job = Job(instance, entries[0].on(instance.benchmark), options.memory_limit(), seed, budget)
    job = replace(job, hidden=tuple(str(path.resolve()) for path in suite.answer_files))
    _run(job, device, post_mortem)


def _run(job: "Job", device: str, post_mortem: bool) -> None:
    from certbench.judging.referee import Referee
    from certbench.judging.verdicts import judge, screen
    from certbench.problem.outcome import Ending, Outcome
    from certbench.problem.row import Row
    from certbench.running.planning.statement import stated

    instance, referee = job.instance, Referee()
    if settled := screen(instance, referee, read_files=True):
        if settled[0] is Verdict.ERROR:
            raise InputError(settled[1])
        print(printable(": ".join(filter(None, settled))))
        return
    answer = _answer(job, device, post_mortem)
    place = instance.benchmark, instance.index
    blank = Row(*place, verifier=job.entry.name, verdict=Verdict.UNKNOWN, **stated(instance))
    outcome = Outcome(answer, Ending.FINISHED, timely_answer=answer)
    row, witness = judge(blank, instance, outcome, referee)
    print(printable(": ".join(filter(None, (row.verdict, row.reason)))))
    bounds = {"radius_lower": row.radius_lower, "radius_upper": row.radius_upper}
    known = {name: bound for name, bound in bounds.items() if bound is not None}
    for name, value in (*known.items(), *row.statistics.items()):
        print(printable(f"{name} = {value}"))
    witnessed = row.replay is not None and row.replay.valid
    if witnessed:
        print("The witness replays.")
        for name, value in row.named(witness.inputs).items() if witness else ():
            print(f"{name} = {value}")
    truth = Verdict.SAT if witnessed else instance.expected
    wrong = row.verdict is Verdict.UNSAT and truth is Verdict.SAT
    if wrong:
        print("Wrong: this instance is sat.")
    if row.radius_upper is not None and (row.radius_lower or 0) > row.radius_upper:
        wrong = True
        print("Wrong: the witness is nearer than the lower bound.")
    if wrong or row.verdict in (Verdict.ERROR, Verdict.REJECTED):
        raise typer.Exit(1)


def _answer(job: "Job", device: str, post_mortem: bool) -> "Answer":
    import pdb
    import traceback
    from bdb import BdbQuit

    from certbench.problem.answer import Answer
    from certbench.running.process.foreground import run_in_foreground

    tell(f"{job.entry.name} on {job.instance.benchmark} {job.instance.index}: {job.instance.name}")
    try:
        return run_in_foreground(job, device)
    except UnsupportedError as error:
        return Answer(Verdict.UNSUPPORTED, reason=str(error))
    except InputError:
        raise
    except BdbQuit:
        raise typer.Exit(1) from None
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exc()
        if post_mortem:
            pdb.post_mortem(error.__traceback__)
        raise typer.Exit(1) from None
