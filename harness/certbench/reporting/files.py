"""Writes a file whole or not at all."""

from pathlib import Path
from tempfile import TemporaryDirectory


def replace_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".certbench-") as scratch:
        draft = Path(scratch, "draft")
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
