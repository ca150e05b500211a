"""A position in VNN-LIB text, and errors that name its line."""

import re
import reprlib
from pathlib import Path

from certbench.errors import InputError

MAX_DEPTH = 200

# A name and the brackets after it are one token, with or without spaces.
_TOKEN = re.compile(r"\s*+([()]|[^\s()\[]++(?:\s*+\[[^\[\]()]*+\])?|\[|\Z)")
_VERSIONED = re.compile(r"\(\s*+vnnlib-version\b")
# Only version 2.0 escapes with a backslash. SMT-LIB doubles a quote, which reads as two strings.
_QUOTED = r';.*|"({})("?)|\|([^|]*+)(\|?)'
_PLAIN_STRING, _ESCAPED_STRING = r'[^"]*+', r'[^"\\]*+(?:\\.[^"\\]*+)*'
_COMMANDS = ("assert", "declare-const", "declare-fun", "declare-network", "define-fun")
_ESCAPES = {"n": "\n", "t": "\t"}


def quote(token: str) -> str:
    """A token as a message shows it: short, and without control characters."""
    return reprlib.repr(token)


class Scanner:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = re.sub(r";.*", "", text)  # line breaks stay, and so do line numbers
        self.position = 0
        self.command_start = 0
        self._strings: dict[str, str] = {}
        if '"' in self.text or "|" in self.text:
            self._set_quotes_aside(text)

    def _set_quotes_aside(self, text: str) -> None:
        """Each string or |symbol| becomes one plain word, so that nothing in it reads as syntax."""
        symbols: dict[str, str] = {}

        def word(found: re.Match[str]) -> str:
            string, string_end, symbol, symbol_end = found.groups()
            if string_end:
                name = f'"{len(self._strings)}"'
                self._strings[name] = string
            elif symbol_end and re.fullmatch(r"[A-Za-z_][\w.]*", symbol):
                name = symbol
            elif symbol_end:
                name = symbols.setdefault(symbol, f"|{len(symbols)}|")
            elif found[0][0] == ";":
                return ""
            else:
                line = text.count("\n", 0, found.start()) + 1
                raise InputError(f"{self.path}, line {line}: this {found[0][0]} is never closed")
            return f" {name} " + "\n" * found[0].count("\n")

        string = _ESCAPED_STRING if _VERSIONED.search(self.text) else _PLAIN_STRING
        self.text = re.sub(_QUOTED.format(string), word, text)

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

    def string(self) -> str:
        if (token := self.token()) not in self._strings:
            raise self.error(f"expected a name in double quotes, found {quote(token)}")
        return re.sub(r"\\(.)", lambda at: _ESCAPES.get(at[1], at[1]), self._strings[token])

    def rest(self) -> list[str]:
        """Take the tokens up to the ')' that closes the present expression, and that too."""
        tokens, depth = [], 1
        while depth:
            tokens.append(token := self.token())
            if token in _COMMANDS:  # which would be passed over
                raise self.error(f"a ')' is missing before the next {token}", self.command_start)
            depth += (token == "(") - (token == ")")
        return tokens

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(f"the nesting passes the limit of {MAX_DEPTH} levels")

    def place(self, position: int | None = None) -> str:
        line = self.text.count("\n", 0, self.position if position is None else position) + 1
        return f"{self.path}, line {line}"

    def error(self, cause: str, position: int | None = None) -> InputError:
        return InputError(f"{self.place(position)}: {cause}")
