"""The files that a tool sees: the host's, read-only, with throwaway copies where it writes."""

import os
import shutil
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from certbench.adapters.external.identity import is_environment
from certbench.adapters.external.scratch import scratch_root

# bubblewrap also sets no_new_privs. /run is hidden, as its sockets (Docker, D-Bus) act outside.
_ISOLATION = (
    *("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run"),
)
_KEPT_IN_RUN = ("/run/media", "/run/current-system", "/run/opengl-driver")
_ORIGINALS = Path("/run/certbench")


@dataclass(frozen=True)
class Access:
    """What a tool is granted."""

    folder: Path  # where it starts
    owns_folder: bool  # whether that holds the tool, and not just a suite
    network: bool = False
    gpu: bool = False


@dataclass(frozen=True)
class View:
    command: Sequence[str]  # runs what follows it inside
    overlaid: Sequence[Path]  # the folders whose changes are held in memory


@cache
def obstacle() -> str | None:
    """Why this host cannot sandbox a tool, or None if it can."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    complaint = _complaint([])
    return complaint and f"bubblewrap does not work here ({complaint})"


def make_view(access: Access, work: Path, spare: Path) -> View:
    """Only what is written under `work` reaches the host. `spare` is for stand-in folders."""
    folder = access.folder.resolve()
    wanted = {Path(place).resolve() for place in ("/tmp", "/var/tmp", Path.home(), folder)}
    places = sorted(place for place in wanted if place.is_dir() and place != place.parent)
    overlaid = places
    if _complaint([word for place in places for word in _overlay(place)]):
        overlaid = [place for place in places if not _complaint(_overlay(place))]

    options: list[str | Path] = ["--share-net"] if access.network else []
    for kept in (*_KEPT_IN_RUN, os.path.realpath("/etc/resolv.conf")):
        options += ["--ro-bind-try", kept, kept]
    for device in Path("/dev").glob("nvidia*") if access.gpu else ():
        options += ["--dev-bind", device, device]
    for number, place in enumerate(places):  # parents first
        if place in overlaid:
            options += _overlay(place)
        elif place == folder and access.owns_folder:
            options += _copy(place, spare / str(number))
        else:
            options += _links(place, spare / str(number), [*places, work])
    options += ["--tmpfs", scratch_root(), "--bind", work, work, "--chdir", folder]
    return View(["bwrap", *_ISOLATION, "--as-pid-1", *map(str, options), "--"], overlaid)


def _complaint(options: Sequence[str]) -> str | None:
    command = ["bwrap", *_ISOLATION, *options, "/bin/sh", "-c", ":"]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return (tried.stderr.strip() or f"status {tried.returncode}") if tried.returncode else None


def _overlay(place: Path) -> list[str]:
    """Needs bubblewrap 0.11, Linux 5.11, and a folder with no mount inside it."""
    return ["--overlay-src", str(place), "--tmp-overlay", str(place)]


def _copy(place: Path, stand_in: Path) -> list[str | Path]:
    """A writable copy, except for installed environments and history, which are large."""
    options: list[str | Path] = ["--bind", stand_in, place]

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = [Path(parent, name) for name in names]
        large = [
            path
            for path in paths
            if not path.is_symlink()
            and (path.name == ".git" or path == scratch_root() or is_environment(path))
        ]
        for path in large:
            options.extend(["--ro-bind", path, path])
        return [path.name for path in large]

    shutil.copytree(place, stand_in, symlinks=True, ignore=left_out)
    return options


def _links(place: Path, stand_in: Path, mounts: Collection[Path]) -> list[str | Path]:
    """A folder that takes new files, in which the existing ones are read-only."""
    originals = _ORIGINALS / stand_in.name
    options: list[str | Path] = ["--ro-bind", place, originals, "--bind", stand_in, place]
    stand_in.mkdir(parents=True)
    with suppress(PermissionError):
        for entry in place.iterdir():
            if any(mount.is_relative_to(entry) for mount in mounts):  # no mount follows a link
                options += ["--ro-bind", entry, entry]
            else:
                target = entry.readlink() if entry.is_symlink() else originals / entry.name
                (stand_in / entry.name).symlink_to(target)
    return options
