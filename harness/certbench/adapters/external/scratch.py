"""Where jobs keep their private files."""

import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def scratch_root() -> Path:
    """One folder for all of a user's jobs, so that one mount hides them from each other."""
    return Path(tempfile.gettempdir()).resolve() / f"certbench-jobs-{os.getuid()}"


@contextmanager
def scratch_folder() -> Iterator[str]:
    root = scratch_root()
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{root} is not a folder of yours; set TMPDIR to another place")
    folder = tempfile.mkdtemp(prefix="", dir=root)
    try:
        yield folder
    finally:
        remove(Path(folder))


def remove(folder: Path) -> None:
    """Delete what a tool has left, however deep it is nested and whatever its modes."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):  # neither follows a link inside
        if os.path.lexists(folder) and not folder.is_symlink():
            with suppress(OSError):
                subprocess.run(
                    [*command, folder.absolute()],
                    env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                    stderr=subprocess.DEVNULL,
                )
