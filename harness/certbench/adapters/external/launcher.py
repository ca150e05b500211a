"""The first process of a sandbox: runs the commands that it is sent, and returns their statuses.

As the init of its namespace it cannot be killed from inside, whatever a script kills by name.
It runs as a script, with the standard library only.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

_CANNOT_RUN = 127  # as in a shell


def run(command: list[str], environment: dict[str, str], answers: bool) -> int:
    """Only a command that `answers` gets standard output, so that no other can speak for it."""
    try:
        process = subprocess.Popen(command, env=environment, stdout=1 if answers else 2)
    except (OSError, ValueError) as error:
        print(f"cannot run {command[0]}: {error}", file=sys.stderr, flush=True)
        return _CANNOT_RUN
    while (ended := os.wait())[0] != process.pid:  # orphans are ours to reap
        pass
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    return process.returncode


def serve(channel: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # an init gets only the signals that it handles
    with suppress(OSError), open("/proc/self/comm", "w") as name:  # noqa: PTH123
        name.write("certbench-init")
    channel.sendall(b"0\n")
    for line in channel.makefile():
        channel.sendall(b"%d\n" % run(*json.loads(line)))
    if os.getpid() == 1:  # reaping what is left keeps its CPU time in the job's account
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(-1, signal.SIGKILL)
            while True:
                os.wait()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
