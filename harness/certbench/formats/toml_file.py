"""Reads a TOML file, and checks the keys of its tables."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from certbench.errors import InputError
from certbench.formats.files import read_text


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, strict=True, allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                hint = f"did you mean {nearest[0]!r}?" if nearest else f"the keys are {known}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return table


def read_toml(path: Path, limit: int) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit))
    except RecursionError as error:
        raise InputError(f"{path}: malformed TOML: the nesting is too deep") from error
    except ValueError as error:
        hint = "; write paths with / or in 'single quotes'" if "\\" in str(error) else ""
        raise InputError(f"{path}: malformed TOML: {error}{hint}") from error
