"""A solver with the command line of the VNN-LIB 2.0 standard."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from pydantic import Field

from certbench.adapters.external.exchange import Files, read_answer
from certbench.adapters.external.sandbox import Exit, Sandbox
from certbench.adapters.external.scratch import scratch_folder
from certbench.adapters.external.templates import check_placeholders, fill
from certbench.adapters.external.tool import Tool, failure
from certbench.adapters.external.variables import blank_quotes, secrets
from certbench.problem.answer import Answer
from certbench.problem.verdict import Verdict

_VERSION_SECONDS = 60.0
_SIGNALLED = 128  # a shell adds the signal's number to it


class VnnLib(Tool):
    """A solver with the VNN-LIB 2.0 command line."""

    name = "vnnlib"

    command: list[str] = Field(min_length=1)
    """The solver, and any arguments that come before `verify`."""
    options: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """Arguments that come after the standard ones."""

    def check(self) -> None:
        super().check()
        for word in (*self.command, *self.options):
            check_placeholders(word, self.places)

    def commands(self) -> tuple[Sequence[str], Sequence[str]]:
        return [], [*self.command, "verify", "{property}", "--timeout", "{timeout}"]

    def named(self) -> list[Sequence[str]]:
        return [[*self.command, *self.options]]

    def arguments(self, files: Files) -> list[str]:
        # The standard makes it an error to give a model for a network that is `equal-to` another.
        names = [network.name for network in files.declarations if network.equal_to is None]
        models = [
            word for name in names for word in ("--network", f"{name}={files.networks[name]}")
        ]
        return models + [fill(word, self.places) for word in self.options]

    def language(self) -> str:
        return "2.0"

    def interpret(self, ended: Exit, files: Files) -> Answer:
        """The standard gives exit codes no meaning, so only a signal discards an answer."""
        answer = read_answer(ended.stdout, files, anywhere=False, patterns={})
        signalled = not 0 <= ended.status <= _SIGNALLED
        if signalled or (ended.status and answer.claim is Verdict.ERROR):
            return failure(ended)
        return answer

    def stated_version(self) -> str:
        command = self.command_line([*self.command, "--version"], self.places)
        with (
            scratch_folder() as scratch,
            closing(Sandbox(self.access(), Path(scratch), secrets(self.environment))) as sandbox,
            suppress(TimeoutError),
        ):
            ended = sandbox.run(
                command, self.variables(), capture=True, timeout=_VERSION_SECONDS, quiet=True
            )
            if ended.status == 0:
                said = blank_quotes(
                    ended.stdout.decode(errors="replace"), secrets(self.environment)
                )
                return said.strip().partition("\n")[0][:100]
        return ""
