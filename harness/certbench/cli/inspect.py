"""`certbench inspect`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from certbench.cli.shared import Settings, parse_settings, show
from certbench.cli.verify import parse_networks
from certbench.errors import InputError
from certbench.text import grouped

if TYPE_CHECKING:
    from certbench.onboarding.trials import Finding, Questions


def inspect(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A network (.onnx) or a property (.vnnlib).")
    ],
    networks: Annotated[
        list[str] | None,
        typer.Option(
            "--network",
            metavar="[NAME=]NET",
            help="The property's network. Default: a linear stand-in.",
        ),
    ] = None,
    verifiers: Annotated[
        list[str] | None,
        typer.Option(
            "--verifier",
            "-v",
            metavar="NAME",
            help="An installed verifier or a Python file. Repeatable. Default: all that need no "
            "settings.",
        ),
    ] = None,
    settings: Settings = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Wall-clock limit of each trial.")
    ] = 3,
) -> None:
    """Describe a network or a property, and say which verifiers support it, or why not."""
    from certbench.adapters.discovery import registered
    from certbench.running.options import Options
    from certbench.running.planning.choosing import choose_verifiers
    from certbench.running.process.executor import Executor

    Options(timeout=timeout)  # which checks it
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    if suffix not in (".onnx", ".vnnlib"):
        raise InputError(f"{file}: expected a network (.onnx) or a property (.vnnlib)")
    if networks and suffix == ".onnx":
        raise InputError(f"--network is for a property, and {file} is a network")
    entries = choose_verifiers(verifiers or registered(), {}, parse_settings(settings))
    # Preparing includes reading the network, and happens once for each verifier.
    with Executor(entries, prepare_timeout=10 * timeout) as executor, TemporaryDirectory() as name:
        from certbench.onboarding.trials import Trials

        folder = Path(name)
        if suffix == ".onnx":
            paths, questions = _network(file, folder)
        else:
            paths, questions = _property(file, parse_networks(networks or []), folder)
        trials = Trials(
            paths, questions, timeout, folder / "log", suffix != ".onnx" and not networks
        )
        for entry in entries:
            try:
                schema = executor.introduce(entry.use).schema
                if verifiers or entry.settings or not any(s.required for s in schema.values()):
                    _show_findings(entry.name, list(trials.of(entry, executor)))
            except InputError as error:
                if verifiers:
                    raise
                show(f"{entry.name}: {error}", 2)  # a broken plug-in does not hide the rest


def _network(file: Path, folder: Path) -> tuple[Mapping[str, Path], Questions]:
    from certbench.formats.loading import read_classifier
    from certbench.formats.onnx_file import read_network
    from certbench.onboarding.description import describe_network
    from certbench.onboarding.trials import labelled_questions, vnnlib_question

    network = read_network(file)
    _show_facts(describe_network(network))
    questions: Questions = {}
    try:
        questions = labelled_questions(read_classifier(file))
    except InputError as error:
        show(f"No balls, radii or geometric questions: {error}", 0)
    questions = {"VNN-LIB": vnnlib_question(network, folder), **questions}
    print("\nVerifiers")
    return {"": file.absolute()}, questions


def _property(
    file: Path, networks: Mapping[str, Path], folder: Path
) -> tuple[Mapping[str, Path], Questions]:
    from certbench.formats.loading import load_question
    from certbench.formats.vnnlib import read_property
    from certbench.onboarding.description import describe_property
    from certbench.onboarding.trials import stand_in
    from certbench.problem.suite import Instance

    question = read_property(file)
    _show_facts(describe_property(question))
    paths = {name: path.absolute() for name, path in networks.items()} or {
        declaration.name: stand_in(declaration, folder / f"{number}.onnx")
        for number, declaration in enumerate(question.declarations)
        if declaration.equal_to is None
    }
    if networks:  # a mismatch is the user's to mend, and not a verifier's failure
        load_question(Instance("inspect", 0, file.name, paths, file, 1))
    print("\nVerifiers" + ("" if networks else ", on a linear stand-in for --network"))
    return paths, {"this property": file.absolute()}


def _show_facts(facts: Iterable[tuple[str, str]]) -> None:
    for heading, text in facts:
        show(f"{heading + ':':12} {text}", 0, hanging=13)


def _show_findings(name: str, findings: Sequence[Finding]) -> None:
    """Kinds of question with the same finding share a line."""
    from certbench.onboarding.trials import Support

    findings = sorted(findings, key=lambda finding: list(Support).index(finding.support))
    heading = name
    for alike in grouped(findings, lambda one: f"{one.support} {one.remark}").values():
        kinds, first = ", ".join(finding.kind for finding in alike), alike[0]
        remark = f" ({first.remark})" if first.remark else ""
        show(f"{heading:10} {first.support}: {kinds}{remark}", 2, hanging=13)
        heading = ""
