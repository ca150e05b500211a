"""A tool as it is submitted to VNN-COMP."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from certbench.adapters.external.exchange import Files, read_answer, read_result
from certbench.adapters.external.sandbox import Exit
from certbench.adapters.external.tool import Tool, failure
from certbench.errors import InputError
from certbench.problem.answer import Answer

_PREPARE, _RUN = "prepare_instance.sh", "run_instance.sh"
_SCRIPT_FOLDERS = (".", "vnncomp_scripts")


class VnnComp(Tool):
    """An unmodified VNN-COMP tool folder."""

    name = "vnncomp"

    folder: Path
    """The tool's folder, in which its scripts start."""
    scripts: str | None = None
    """Where in that folder the scripts are, if neither at its top nor in vnncomp_scripts."""
    vnnlib_version: Literal["1.0", "2.0"] = "1.0"
    """The version in which balls are written. With 2.0, 1.0 properties are translated."""

    def commands(self) -> tuple[Sequence[str], Sequence[str]]:
        arguments = ["v1", "{category}", "{network}", "{property}"]
        return (
            [*self._script(_PREPARE), *arguments],
            [*self._script(_RUN), *arguments, "{result}", "{timeout}"],
        )

    def language(self) -> str:
        return self.vnnlib_version

    def interpret(self, ended: Exit, files: Files) -> Answer:
        if ended.status:
            return failure(ended)
        return read_answer(read_result(files.result), files, anywhere=False, patterns={})

    def _script(self, name: str) -> list[str]:
        folders = [self.scripts] if self.scripts else _SCRIPT_FOLDERS
        for script in (Path(folder, name) for folder in folders):
            if (found := self.start / script).is_file():
                with found.open("rb") as stream:
                    runs = stream.read(2) == b"#!" and os.access(found, os.X_OK)
                # An archive loses the executable bit, and organisers call scripts from bash.
                return [*([] if runs else ["bash"]), f"{{folder}}/{script}"]
        raise InputError(f"{self.start / folders[0]} has no {name}; `scripts` names its subfolder")
