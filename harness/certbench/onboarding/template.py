"""The text of a first suite."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

# Keys under a comment. One that is not set is shown as a comment, with this example.
_Group = tuple[str, dict[str, Any]]

_DATA: list[_Group] = [
    (
        "The labels, in the order of the network's outputs. A wrong order spoils the accuracy.",
        {"classes": ["cat", "dog"]},
    ),
    (
        "The network gets (value - mean) / std, after the perturbation. Copy the numbers from your "
        "training code, one for all or one a channel or feature, unless the network does this "
        "itself. Pixels start in [0, 1], so std = 0.00392156862745098 gives 0 to 255.",
        {"normalize": {"mean": [0.5], "std": [0.5]}},
    ),
]
_FRAMING: _Group = "As torchvision's Resize and CenterCrop.", {"resize": 256, "crop": 224}
_IMAGE_QUESTIONS: _Group = (
    "The question: keep one of these, or copy the whole [[benchmark]] under another name. R(10) is "
    'every rotation up to 10 degrees either way; "T(2,2)" shifts by pixels, "Sc(5)" scales by per '
    'cent and "B(10,0.05)" changes contrast and brightness.',
    {"transform": "R(10)", "ball": {"norm": "linf", "epsilon": 0.01}, "radius": "l2"},
)
_FEATURE_QUESTIONS: _Group = (
    "The question: keep one of these. A radius is the distance to the nearest other class.",
    {"radius": "l2", "ball": {"norm": "linf", "epsilon": 0.01}},
)
_EFFORT: list[_Group] = [
    ('Which inputs, as a Python slice. ":" is all of them.', {"select": ":"}),
    ("Seconds for each input.", {"timeout": 60}),
]
_COLUMNS = (
    "The columns by name, with the features in the order of the network's inputs. The file's own "
    "order may then change."
)
_WIDTH = 100
_VERIFIERS = """\
# auto runs unless -v names others. `certbench list` shows every verifier and its settings.
# [verifier.crown]
"""


def suite_text(keys: Mapping[str, Any], *, is_folder: bool, has_images: bool) -> str:
    questions = _IMAGE_QUESTIONS if has_images else _FEATURE_QUESTIONS
    groups = [*_DATA, *[_FRAMING] * is_folder, questions, *_EFFORT]
    if columns := {key: keys[key] for key in ("label_column", "features") if key in keys}:
        groups.append((_COLUMNS, columns))
    explained = {key for _, examples in groups for key in examples}
    lines = ["# Paths are relative to this file.", "[[benchmark]]"]
    lines += [assignment(key, value) for key, value in keys.items() if key not in explained]
    for comment, examples in groups:
        lines += ["", *textwrap.wrap(comment, _WIDTH, initial_indent="# ", subsequent_indent="# ")]
        for key, example in examples.items():
            lines += _wrapped(key, keys[key]) if key in keys else [f"# {assignment(key, example)}"]
    return "\n".join([*lines, "", _VERIFIERS])


def _wrapped(key: str, value: Any) -> list[str]:
    """A long list takes several lines."""
    if len(line := assignment(key, value)) <= _WIDTH or not isinstance(value, list):
        return [line]
    lines = [f"{key} = [", "   "]
    for item in map(_literal, value):
        if lines[-1].strip() and len(lines[-1]) + len(item) + 2 > _WIDTH:
            lines.append("   ")
        lines[-1] += f" {item},"
    return [*lines, "]"]


def assignment(key: str, value: Any) -> str:
    """One line of TOML, whose strings, numbers and lists are JSON's."""
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(assignment(*item) for item in value.items())} }}"
    return f"{key} = {_literal(value)}"


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
