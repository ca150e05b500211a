"""A position in VNN-LIB text, and errors that name its line."""

import re
import reprlib
from pathlib import Path

from certbench.errors import InputError

MAX_DEPTH = 200

# A name and the brackets after it are one token, with or without spaces.
_TOKEN = re.compile(r"\s*+([()]|[^\s()\[]++(?:\s*+\[[^\[\]()]*+\])?|\[|\Z)")


def quote(token: str) -> str:
    """A token as a message shows it: short, and without control characters."""
    return reprlib.repr(token)


class Scanner:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = re.sub(r";.*", "", text)  # line breaks stay, and so do line numbers
        self.position = 0
        self.command_start = 0

    def match(self, pattern: re.Pattern[str], within: int | None = None) -> str:
        """Take what the pattern matches here, if anything, looking `within` characters ahead."""
        found = pattern.match(self.text, self.position, self.position + (within or len(self.text)))
        if not found:
            return ""
        self.position = found.end()
        return found[0]

    def token_or_end(self) -> str:
        found = _TOKEN.match(self.text, self.position)
        assert found  # some alternative matches every character, and the end
        self.position = found.end()
        return found[1]

    def token(self) -> str:
        token = self.token_or_end()
        if not token:
            raise self.error("the file ends before this '(' is closed", self.command_start)
        return token

    def expect(self, wanted: str) -> None:
        if (token := self.token()) != wanted:
            raise self.error(f"expected {wanted!r}, found {quote(token)}")

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(f"the nesting passes the limit of {MAX_DEPTH} levels")

    def place(self, position: int | None = None) -> str:
        line = self.text.count("\n", 0, self.position if position is None else position) + 1
        return f"{self.path}, line {line}"

    def error(self, cause: str, position: int | None = None) -> InputError:
        return InputError(f"{self.place(position)}: {cause}")
