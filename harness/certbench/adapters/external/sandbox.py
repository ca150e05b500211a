"""A place in which a tool's commands run in turn, and its servers live on between them."""

import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from certbench.adapters.external import bubblewrap, launcher
from certbench.adapters.external.variables import Blanker
from certbench.errors import InputError

MAX_ANSWER_BYTES = 64 << 20
_FOR_PYTHON = ("LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
_TAIL = 16 << 10
_PIPEFUL = 1 << 20  # the most that a pipe can hold
_PATIENCE = 5.0  # seconds, for the launcher to clear up


@dataclass(frozen=True)
class Exit:
    status: int  # negative for a signal
    stdout: bytes  # if it was asked for; cut off somewhere past MAX_ANSWER_BYTES
    tail: str  # the end of all that it printed
    stderr: str  # the end of it


class Sandbox:
    """Under bubblewrap where the host allows it, and otherwise only in a session of its own."""

    def __init__(
        self, access: bubblewrap.Access, scratch: Path, secrets: Sequence[str] = ()
    ) -> None:
        folder, self._secrets = access.footprint.start, secrets
        self.work = scratch / "work"  # has the same path inside, and is shared with the caller
        (self.work / "tmp").mkdir(parents=True)
        self._variables = {"TMPDIR": str(self.work / "tmp"), "PWD": str(folder)}
        self._busy = False
        self.volumes: list[str] = []  # file systems that take memory, as we can reach them
        view = None if bubblewrap.obstacle() else bubblewrap.make_view(access, self.work, scratch)
        if not view:
            (self.work / "home").mkdir()
            self._variables["HOME"] = str(self.work / "home")
        self._channel, theirs = socket.socketpair()
        files = view.descriptors if view else ()
        with theirs, ExitStack() as opened:
            for file in files:
                opened.callback(os.close, file)
            script = bubblewrap.LAUNCHER if view else launcher.__file__
            start = [bubblewrap.PYTHON, "-I", "-S", script, str(theirs.fileno())]
            self._process = subprocess.Popen(
                [*(view.command if view else ()), *start],
                cwd=folder,
                # The tool can read the launcher's variables, so that gets only what Python needs.
                env={name: os.environ[name] for name in _FOR_PYTHON if name in os.environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno(), *files],
                process_group=0,
            )
        if (started := self._wait()).status:
            self.close()
            raise InputError(f"the sandbox did not start: {started.tail.strip()}")
        if view:
            (init,) = psutil.Process(self._process.pid).children()
            self.volumes = [f"/proc/{init.pid}/root{at}" for at in view.in_memory]

    def run(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        capture: bool = False,
        timeout: float | None = None,
        quiet: bool = False,
    ) -> Exit:
        """Wait for a command, but not for what it leaves running.

        Its output joins ours, unless `quiet`. After a `timeout`, it raises TimeoutError.
        """
        if not quiet:
            print(f"$ {shlex.join(command)}", file=sys.stderr, flush=True)
        request = [list(command), {**environment, **self._variables}, capture]
        self._busy = True
        self._channel.sendall(json.dumps(request).encode() + b"\n")
        ended = self._wait(timeout, quiet)
        self._busy = False
        return ended

    def close(self) -> None:
        """End every process in it."""
        self._channel.close()
        if not self._busy:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_PATIENCE)
        with suppress(OSError), self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def _wait(self, timeout: float | None = None, quiet: bool = False) -> Exit:
        assert self._process.stdout is not None
        assert self._process.stderr is not None
        output = self._process.stdout.fileno()
        pipes = [output, self._process.stderr.fileno()]
        stdout, tail, stderr, reply = bytearray(), b"", b"", None
        began = time.monotonic()

        blankers = {pipe: Blanker(self._secrets) for pipe in pipes}

        def show(pipe: int, data: bytes) -> None:
            nonlocal tail, stderr
            data = blankers[pipe].feed(data)
            tail = (tail + data)[-_TAIL:]
            if pipe != output:
                stderr = (stderr + data)[-_TAIL:]
            if not quiet:
                sys.stderr.buffer.write(data)
                sys.stderr.buffer.flush()

        def relay(ready: Sequence[int]) -> None:
            for pipe in set(ready).intersection(pipes):
                if not (data := os.read(pipe, _PIPEFUL)):
                    pipes.remove(pipe)
                if pipe == output and len(stdout) <= MAX_ANSWER_BYTES:
                    stdout.extend(data)
                show(pipe, data)

        while reply is None:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            if left is not None and left <= 0:
                raise TimeoutError
            ready = select.select([*pipes, self._channel.fileno()], [], [], left)[0]
            relay(ready)
            if self._channel.fileno() in ready:
                reply = self._channel.recv(64)
        relay(select.select(pipes, [], [], 0)[0])  # once only, as a child may never stop printing
        for pipe in pipes:
            show(pipe, b"")
        status = int(reply) if reply else -signal.SIGKILL
        return Exit(
            status, bytes(stdout), *(end.decode(errors="replace") for end in (tail, stderr))
        )
