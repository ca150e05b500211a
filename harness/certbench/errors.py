"""The failures that are reported to users as a message, without a traceback."""


class InputError(Exception):
    """A file, name or setting is wrong. The message names it, the line or node, and the cause."""


class UnsupportedError(Exception):
    """The input is well formed, but asks for something that is not implemented."""
