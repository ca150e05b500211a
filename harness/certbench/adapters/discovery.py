"""Finds verifiers by name or file. Only the fork server loads them."""

from __future__ import annotations

import hashlib
import importlib.util
import inspect
import sys
import traceback
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from certbench.errors import InputError, suggestion

if TYPE_CHECKING:
    from certbench.adapters.contract import Verifier

_GROUP = "certbench.verifiers"


def registered() -> list[str]:
    """The names of the installed verifiers, none of which is imported."""
    return sorted(entry_points(group=_GROUP).names)


def load_verifier(use: str) -> type[Verifier]:
    """Import the verifier that is registered as `use`, or defined in the Python file `use`."""
    try:
        found = _from_file(Path(use)) if use.endswith(".py") else _from_entry_point(use)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if not frame.filename.startswith("<")][-1]
        place = "" if last.filename == __file__ else f" ({last.filename}, line {last.lineno})"
        raise InputError(
            f"verifier {use!r} cannot be imported: {type(error).__name__}: {error}{place}"
        ) from error
    if not _is_verifier(found):
        raise InputError(f"verifier {use!r} is not a subclass of Verifier with a `solve` method")
    if not isinstance(getattr(found, "name", None), str):
        raise InputError(f"verifier {use!r}: class {found.__name__} has no `name`")
    return found


def _from_entry_point(name: str) -> object:
    points = entry_points(group=_GROUP)
    if name not in points.names:
        raise InputError(f"unknown verifier {name!r}: {suggestion(name, registered())}")
    return points[name].load()


def _from_file(path: Path) -> object:
    if not path.is_file():
        raise InputError(f"{path}: there is no such verifier file")
    # Named by its whole path, so that it shadows neither a library nor another adapter.
    name = f"certbench_adapter_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Cached bytecode misses an edit of the same size within a second, which the digest would not.
    exec(compile(path.read_bytes(), path.resolve(), "exec", dont_inherit=True), vars(module))
    defined = {v for v in vars(module).values() if _is_verifier(v) and v.__module__ == name}
    leaves = [verifier for verifier in defined if defined.isdisjoint(verifier.__subclasses__())]
    if len(leaves) != 1:
        raise InputError(
            f"{path}: a verifier file defines one subclass of Verifier with a `solve` method, "
            f"but this one has {len(leaves)}"
        )
    return leaves[0]


def _is_verifier(value: object) -> TypeGuard[type[Verifier]]:
    from certbench.adapters.contract import Verifier  # imports onnx, which `registered` must not

    return inspect.isclass(value) and issubclass(value, Verifier) and not inspect.isabstract(value)
