"""Two ways to keep track of every process that a job starts, and the system calls behind them."""

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
_MS_NOSUID_NODEV_NOEXEC, _MS_REC, _MS_SLAVE = 0xE, 0x4000, 0x80000
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LIBC = ctypes.CDLL(None, use_errno=True)


def fork(child: Callable[[], object]) -> int:
    """Run `child` in a new process, which never returns to the caller's code."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        child()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # skips the interpreter's shutdown, which is slow with torch


def die_with_parent() -> None:
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class ProcessGroup:
    """Needs no privileges, but a job can signal processes that are not its own."""

    name = "process-group"

    def enter(self, keeper: Callable[[], object]) -> None:
        """From a newly forked process, run `keeper` where the other methods can be used."""
        if sys.platform == "linux":  # orphans then stay our descendants
            _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        keeper()

    def members(self) -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    def kill(self, worker: int) -> None:
        members = self.members()  # first, because without a subreaper orphans leave the tree
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)
        for member in members:
            with suppress(psutil.Error):
                member.kill()


class PidNamespace:
    """The keeper is the init of a namespace: a job cannot leave it, see out, or kill the keeper."""

    name = "pid-namespace"

    def enter(self, keeper: Callable[[], object]) -> None:
        _run_as_init(keeper)

    def members(self) -> list[psutil.Process]:
        members = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                members += [psutil.Process(pid)] if pid != 1 else []
        return members

    def kill(self, worker: int) -> None:
        if os.getpid() != 1:
            raise RuntimeError("only the init of a job's namespace may signal every process")
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)  # atomic, so no fork outruns it


Containment = ProcessGroup | PidNamespace


def namespaces_allowed() -> bool:
    """Tries the whole set-up, since hosts refuse it at different steps."""

    def attempt() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os._exit(int(_run_as_init(lambda: None) != 0))

    return sys.platform == "linux" and os.waitpid(fork(attempt), 0)[1] == 0


def _run_as_init(init: Callable[[], object]) -> int:
    """Moves the caller into new namespaces, and waits there for their first process."""
    user, group = os.geteuid(), os.getegid()
    if _LIBC.unshare(_CLONE_NEWPID | _CLONE_NEWNS) != 0:
        _check(_LIBC.unshare(_CLONE_NEWUSER | _CLONE_NEWPID | _CLONE_NEWNS))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")

    def enter() -> None:
        # As a slave, we still receive the host's automounts, but our /proc does not reach it.
        _check(_LIBC.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
        flags = ctypes.c_ulong(_MS_NOSUID_NODEV_NOEXEC)
        _check(_LIBC.mount(b"proc", b"/proc", b"proc", flags, None))
        init()

    return os.waitpid(fork(enter), 0)[1]


def _prctl(option: int, value: int) -> None:
    _check(_LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _check(status: int) -> None:
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
