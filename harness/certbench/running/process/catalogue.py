"""The verifiers that the fork server has imported."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from certbench.adapters.contract import Verifier
from certbench.adapters.external.tool import Tool
from certbench.adapters.external.variables import as_recorded
from certbench.adapters.fingerprint import Fingerprint
from certbench.adapters.sources import (
    add_named_files,
    imported_files,
    load_fingerprinted,
    map_paths,
)
from certbench.errors import InputError, suggestion
from certbench.running.job import SettingInfo, VerifierInfo


class Catalogue:
    def __init__(self) -> None:
        self._loaded: dict[str, tuple[type[Verifier], Fingerprint]] = {}

    def load(self, use: str) -> type[Verifier]:
        if use not in self._loaded:
            self._loaded[use] = load_fingerprinted(use)
        return self._loaded[use][0]

    def configure(self, use: str, settings: Mapping[str, Any], folder: str = "") -> Verifier:
        """Settings of type Path start from `folder`."""
        start = Path(folder).absolute()
        verifier = self._validate(use, settings, folder)
        return cast(Verifier, map_paths(verifier, lambda path: start / path.expanduser()))

    def _validate(self, use: str, settings: Mapping[str, Any], folder: str) -> Verifier:
        verifier = self.load(use)
        try:
            return verifier.model_validate(dict(settings), context=Path(folder).absolute())
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = ".".join(map(str, error["loc"]))
            if error["type"] == "extra_forbidden":
                cause = f"unknown setting {name!r}: {suggestion(name, verifier.model_fields)}"
            elif error["type"] == "missing":
                cause = f"setting {name!r} is required"
            elif name:
                cause = f"setting {name!r} cannot be {error['input']!r}: {error['msg']}"
            else:
                cause = error["msg"]
            raise InputError(f"verifier {use!r}: {cause}") from invalid

    def describe(
        self, use: str, settings: Mapping[str, Any] | None, folder: str = ""
    ) -> VerifierInfo:
        """With None for `settings`, the verifier is not configured."""
        # With paths as they were written, so that a suite that has moved can be resumed.
        configured = None if settings is None else self._validate(use, settings, folder)
        verifier, fingerprint = self.load(use), copy.deepcopy(self._loaded[use][1])
        recorded = _json(dict(configured or {}))
        version, sandbox = str(verifier.version), ""
        if isinstance(configured, Tool):
            try:
                version, fingerprint, sandbox = configured.identify()
            except InputError as error:
                raise InputError(f"verifier {use!r}: {error}") from error
            recorded["environment"] = as_recorded(configured.environment)
        else:
            for file in imported_files():
                fingerprint.stamps.pop(file, None)
            if configured is not None:
                add_named_files(fingerprint, configured, Path(folder).absolute())
        schema = {
            name: SettingInfo(
                _type_name(field.annotation),
                None
                if field.is_required()
                else _json(field.get_default(call_default_factory=True)),
                field.description or "",
                field.is_required(),
                _takes_list(field.annotation),
            )
            for name, field in verifier.model_fields.items()
        }
        return VerifierInfo(
            name=verifier.name,
            version=version,
            description=inspect.cleandoc(verifier.__doc__ or "").partition("\n")[0],
            settings=recorded,
            schema=schema,
            source_digest=fingerprint.digest,
            prepares=verifier.prepare is not Verifier.prepare,
            answers_radii=verifier.answers_radii,
            sandbox=sandbox,
            stamps=fingerprint.stamps,
            named_files={
                str(path).removeprefix(f"{Path(folder).absolute()}/"): contents[:12]
                for path, contents in fingerprint.named.items()
            },
        )


def _json(value: object) -> Any:
    return to_jsonable_python(value, serialize_unknown=True)


def _takes_list(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if kind in (Union, UnionType, Annotated):
        return any(map(_takes_list, get_args(annotation)))
    return kind in (Any, object) or (
        inspect.isclass(kind)
        and issubclass(kind, Iterable)
        and not issubclass(kind, str | bytes | Mapping | BaseModel)
    )


def _type_name(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return " | ".join(map(str, get_args(annotation)))
    if not inspect.isclass(annotation):
        return inspect.formatannotation(annotation)
    if issubclass(annotation, Enum):
        return " | ".join(str(member.value) for member in annotation)
    return annotation.__name__
