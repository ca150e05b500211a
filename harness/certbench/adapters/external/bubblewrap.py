"""The files that a tool sees: the system's and its own, in a root that is otherwise empty."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path

from certbench.adapters.external import launcher
from certbench.adapters.external.environments import is_environment
from certbench.adapters.external.footprint import Footprint
from certbench.adapters.fingerprint import is_code, is_file, is_folder, walk
from certbench.adapters.neighbours import STORE, real

# bubblewrap also sets no_new_privs.
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_SYSTEM = (
    *("usr", "bin", "sbin", "lib*", "opt", "sys", "snap", "nix/store", "gnu/store"),
    *("run/current-system", "run/opengl-driver"),
)
# The rest of /etc can hold passwords, keys and tokens.
_SYSTEM_SETTINGS = (
    *("ld.so.*", "alternatives", "passwd", "group", "nsswitch.conf", "localtime", "timezone"),
    *("hosts", "hostname", "host.conf", "resolv.conf", "gai.conf", "services", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    *("crypto-policies", "*-release", "debian_version", "machine-id", "locale.*", "mime.types"),
    *("python*", "java*", "perl", "R", "julia", "octave*", "matplotlibrc", "fonts", "OpenCL"),
)
_MAX_LINKS = 40  # on the way to one file, as in the kernel
# A lone file up to this size is copied in, so that a tool may write over it. Copies take memory.
_MAX_COPY_BYTES = 1 << 20
LAUNCHER = "/run/certbench/launcher.py"
# Not a virtual environment's copy, which would need that environment to be shown.
PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))


@dataclass(frozen=True)
class Access:
    """What a tool is granted."""

    footprint: Footprint
    hidden: Sequence[str] = ()  # whatever the footprint says
    network: bool = False
    gpu: bool = False


@dataclass(frozen=True)
class View:
    command: Sequence[str]  # runs what follows it inside
    in_memory: Sequence[Path]  # one folder of each file system that takes memory
    descriptors: Sequence[int]  # for the command to inherit, and the caller to close


class _Mount(Enum):
    EMPTY = auto()
    READABLE = auto()
    WRITABLE = auto()


@cache
def obstacle() -> str | None:
    """Why this host cannot sandbox a tool, or None if it can."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    complaint = _complaint([])
    return complaint and f"bubblewrap does not work here ({complaint})"


def make_view(access: Access, work: Path, spare: Path) -> View:
    """Only what is written under `work` reaches the host. `spare` is for stand-in folders."""
    footprint, wanted = access.footprint, _wanted_mounts(access)
    options: list[str | Path] = ["--proc", "/proc", "--dev", "/dev"]
    options += ["--share-net"] if access.network else []
    for device in Path("/dev").glob("nvidia*") if access.gpu else ():
        options += ["--dev-bind", device, device]
    for setting in (found for name in _SYSTEM_SETTINGS for found in Path("/etc").glob(name)):
        options += ["--ro-bind-try", setting, setting]

    made, overlaid, in_memory = {Path("/"): _Mount.EMPTY}, [], [Path("/"), Path("/dev")]
    descriptors: list[int] = []
    for place, mount in sorted(wanted.items()):  # parents first
        around = _mount_at(place, made)
        if mount is around or (mount, around) == (_Mount.READABLE, _Mount.WRITABLE):
            continue
        made[place] = mount
        if mount is _Mount.READABLE and _is_small_data(place):
            descriptors.append(os.open(place, os.O_RDONLY))
            options += ["--perms", "0600", "--file", str(descriptors[-1]), place]
        elif mount is _Mount.READABLE:
            options += ["--ro-bind", place, place]
        elif mount is _Mount.EMPTY and is_folder(place):
            options += ["--tmpfs", place]
            in_memory.append(place)
        elif mount is _Mount.EMPTY:
            options += ["--ro-bind", os.devnull, place]  # which cannot be opened there
        elif not _complaint(_overlay(place)):
            options += _overlay(place)
            overlaid.append(place)
        else:
            empty = [path for path in wanted if wanted[path] is _Mount.EMPTY]
            options += _copy(place, spare / str(len(made)), empty)

    routes = {*footprint.routes, *_system(), Path("/tmp"), Path("/var/tmp")}
    for step in sorted({step for route in routes for step in _steps(route)}):
        if _mount_at(step, made) is _Mount.EMPTY and not step.is_relative_to("/etc"):
            options += (
                ["--symlink", step.readlink(), step] if step.is_symlink() else ["--dir", step]
            )
    options += ["--ro-bind", launcher.__file__, LAUNCHER, "--bind", work, work]
    options += ["--chdir", real(footprint.start), "--as-pid-1"]
    command = [_program(), *_ISOLATION, *map(str, options), "--"]
    return View(command, in_memory + overlaid[:1], descriptors)  # overlays share one file system


def _is_small_data(place: Path) -> bool:
    data = is_file(place) and not is_code(place) and os.access(place, os.R_OK)
    return data and place.stat().st_size <= _MAX_COPY_BYTES


def _wanted_mounts(access: Access) -> dict[Path, _Mount]:
    """By resolved path. The deepest mount over a file decides whether it can be seen."""
    footprint = access.footprint
    interpreter = [Path(PYTHON), *Path(sys.base_prefix).glob("lib*")]  # the launcher's
    mounts = {
        **dict.fromkeys(map(real, (*_system(), *interpreter)), _Mount.READABLE),
        **dict.fromkeys(footprint.hidden(), _Mount.EMPTY),
        **dict.fromkeys(footprint.readable, _Mount.READABLE),
        **dict.fromkeys(footprint.writable, _Mount.WRITABLE),
    }
    needed = (real(footprint.start), footprint.around.folder, *footprint.writable)
    for hidden in map(real, access.hidden):
        places = [hidden]
        if any(place.is_relative_to(hidden) for place in needed):  # a run's folder holds the tool
            mounts.setdefault(hidden, _Mount.EMPTY)
            places = [*hidden.glob(f"{STORE}*"), hidden / "logs"]
        for place in places:
            mounts = {path: mounts[path] for path in mounts if not path.is_relative_to(place)}
            mounts[place] = _Mount.EMPTY
    return {
        place: mount
        for place, mount in mounts.items()
        if (is_file(place) or is_folder(place)) and not place.is_symlink()
    }


def _system() -> list[Path]:
    return [found for name in _SYSTEM for found in Path("/").glob(name)]


def _mount_at(path: Path, mounts: Mapping[Path, _Mount]) -> _Mount:
    return next(mounts[place] for place in (path, *path.parents) if place in mounts)


def _steps(route: Path) -> Iterator[Path]:
    """The folders and links that are passed on the way to a file."""
    here, ahead, links = Path("/"), list(route.absolute().parts), 0
    while ahead and links < _MAX_LINKS:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if os.path.islink(step):  # noqa: PTH114 (raises nothing)
            ahead[:0] = step.readlink().parts
            links += 1
        elif is_folder(step):
            here = step
        else:
            return
        yield step


def _program() -> str:
    return shutil.which("bwrap") or "bwrap"


def _complaint(options: Sequence[str]) -> str | None:
    root = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    command = [_program(), *_ISOLATION, *root, *options, "/bin/sh", "-c", ":"]
    tried = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return (tried.stderr.strip() or f"status {tried.returncode}") if tried.returncode else None


def _overlay(place: Path) -> list[str]:
    """Needs bubblewrap 0.11, Linux 5.11, and a folder with no mount inside it."""
    return ["--overlay-src", str(place), "--tmp-overlay", str(place)]


def _copy(place: Path, stand_in: Path, hidden: Collection[Path]) -> list[str | Path]:
    """A writable copy, except for installed environments and history, which are large."""
    options: list[str | Path] = ["--bind", stand_in, place]

    def wanted(path: Path) -> bool:
        if path in hidden:
            return False
        large = (path.name == ".git" or is_environment(path)) and not path.is_symlink()
        options.extend(["--ro-bind", path, path] if large else [])
        return not large

    stand_in.mkdir()
    for path in walk(place, wanted):
        copy = stand_in / path.relative_to(place)
        with suppress(PermissionError):  # the tool could not have read it either
            if path.is_symlink() or path.is_file():
                shutil.copy2(path, copy, follow_symlinks=False)
            elif path.is_dir():
                copy.mkdir()
    return options
