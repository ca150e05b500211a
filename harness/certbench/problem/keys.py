"""Tables of keys that people write, with messages for those that are wrong."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator

from certbench.errors import suggestion
from certbench.text import column_name


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, strict=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @classmethod
    def spelling(cls, key: str) -> str:
        """The field that a key stands for."""
        return key

    @model_validator(mode="before")
    @classmethod
    def _read_keys_and_words(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        values = {}
        for key, value in table.items():
            if (name := cls.spelling(key)) not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggestion(key, cls.model_fields)}")
            if name in values:
                raise ValueError(f"{name} is given twice")
            words = {column_name(word): word for word in _words(cls.model_fields[name].annotation)}
            if words and isinstance(value, str):
                if column_name(value) not in words:
                    hint = suggestion(value, words.values())
                    raise ValueError(f"{name} cannot be {value[:80]!r}; {hint}")
                value = words[column_name(value)]
            values[name] = value
        return values


def _words(annotation: object) -> list[str]:
    """The choices of a field that is a Literal, alone or in a union."""
    literals = [kind for kind in (annotation, *get_args(annotation)) if get_origin(kind) is Literal]
    return [word for kind in literals for word in get_args(kind) if isinstance(word, str)]


class SuiteTable(Table):
    model_config = ConfigDict(defer_build=True)  # a job's process never checks a suite

    @classmethod
    def spelling(cls, key: str) -> str:
        return column_name(key)
