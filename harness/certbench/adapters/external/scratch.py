"""Where jobs keep their private files."""

import os
import stat
import tempfile
from pathlib import Path


def scratch_root() -> Path:
    """One folder for all of a user's jobs, so that one mount hides them from each other."""
    return Path(tempfile.gettempdir()).resolve() / f"certbench-jobs-{os.getuid()}"


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    root = scratch_root()
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{root} is not a folder of yours; set TMPDIR to another place")
    return tempfile.TemporaryDirectory(prefix="", dir=root, ignore_cleanup_errors=True)
