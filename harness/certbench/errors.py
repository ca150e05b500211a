"""The failures that are reported to users as a message, without a traceback."""

import difflib
from collections.abc import Collection


class InputError(Exception):
    """A file, name or setting is wrong. The message names it, the line or node, and the cause."""


class ChangedError(InputError):
    """A file is not what it was when it was hashed, so no result may be stored under that hash."""

    @classmethod
    def of(cls, path: object) -> "ChangedError":
        return cls(f"{path} changed while it was in use")


class UnsupportedError(Exception):
    """The input is well formed, but asks for something that is not implemented."""


def suggestion(name: str, known: Collection[str]) -> str:
    """What to tell someone who gave a name that is not known."""
    spellings = {each.casefold(): each for each in known}
    if nearest := difflib.get_close_matches(name.casefold(), spellings, n=1):
        return f"did you mean {spellings[nearest[0]]!r}?"
    return f"choose from {', '.join(known)}" if known else "there are none"
