"""The process in which a verifier runs."""

import ctypes
import faulthandler
import random
import socket
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy.random  # NumPy would otherwise import it anew in every job
from threadpoolctl import ThreadpoolController

from certbench.adapters.contract import Deadline
from certbench.errors import InputError, UnsupportedError
from certbench.formats.files import locate
from certbench.formats.loading import load_question
from certbench.formats.onnx_file import read_network
from certbench.problem.answer import Answer
from certbench.problem.network import Network
from certbench.problem.task import Prepared, Task
from certbench.problem.verdict import Verdict
from certbench.running.catalogue import Catalogue
from certbench.running.frames import Frame, Kind, Order, check_size, send
from certbench.running.messages import (
    MalformedError,
    Prepare,
    Solve,
    pack_answer,
    pack_prepared,
    unpack_request,
)
from certbench.running.threads import use_threads

_flush_c_streams = ctypes.CDLL(None).fflush


class _Line:
    """The worker's end of its channel to the keeper. A verifier may report from any thread."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lock = threading.Lock()

    def send(self, kind: Kind, body: bytes = b"") -> None:
        check_size(kind, len(body))
        _flush_c_streams(None)  # the kill may follow at once
        with self._lock:
            send(self._channel, Frame(kind, body))

    def start_clock(self, timeout: float) -> Deadline:
        now = time.monotonic()
        self.send(Kind.START, repr(now).encode())
        return Deadline(now + timeout)

    def report(self, answer: Answer) -> None:
        self.send(Kind.REPORT, pack_answer(answer))

    def conclude(self, answer: Answer, bad_input: bool = False) -> None:
        self.send(Kind.FINAL, pack_answer(answer, bad_input))


def work(
    catalogue: Catalogue,
    pools: ThreadpoolController,
    order: Order,
    body: bytes,
    channel: socket.socket,
) -> None:
    line = _Line(channel)
    try:
        use_threads(len(order.cores), pools)
        faulthandler.enable()
        with suppress(OSError):  # if the host runs out of memory, a job should go, not the harness
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")
        request = unpack_request(body)
        if isinstance(request, Prepare):
            _prepare(catalogue, request, order, line)
        else:
            line.conclude(_solve(catalogue, request, order, line))
    except InputError as error:
        print(error, file=sys.stderr)
        line.conclude(Answer(Verdict.ERROR, reason=str(error)), bad_input=True)
    except UnsupportedError as error:
        line.conclude(Answer(Verdict.UNSUPPORTED, reason=str(error)))
    except BaseException as error:
        traceback.print_exc()
        # torch reports a failed allocation as a RuntimeError.
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            line.send(Kind.MEMOUT)
        else:
            line.conclude(Answer(Verdict.ERROR, reason=f"{type(error).__name__}: {error}"))


def _prepare(catalogue: Catalogue, request: Prepare, order: Order, line: _Line) -> None:
    verifier = catalogue.configure(request.entry.use, request.entry.settings)
    _seed(0)
    line.start_clock(order.timeout)
    line.send(Kind.PREPARED, pack_prepared(verifier.prepare(read_network(request.network))))


def _solve(catalogue: Catalogue, request: Solve, order: Order, line: _Line) -> Answer:
    job = request.job
    verifier = catalogue.configure(job.entry.use, job.entry.settings)
    _seed(job.seed)
    deadline = line.start_clock(order.timeout)
    networks, question = load_question(job.instance)
    task = Task(
        networks,
        question,
        category=job.instance.category,
        seed=job.seed,
        budget=job.budget,
        device=request.device,
        prepared=_under_declared_names(request, networks),
    )
    reason: object = verifier.supports(task)
    if reason is None:
        return verifier.solve(task, deadline, line.report)
    if not isinstance(reason, str):
        raise MalformedError(f"`supports` must return a reason or None, not {reason!r}")
    return Answer(Verdict.UNSUPPORTED, reason=reason)


def _under_declared_names(
    request: Solve, networks: Mapping[str, Network]
) -> Mapping[str, Prepared]:
    """A property may give names to a network that the instance leaves unnamed."""
    if not request.prepared:
        return {name: {} for name in networks}
    paths = request.job.instance.networks
    by_path = {locate(paths[name]): arrays for name, arrays in request.prepared.items()}
    return {name: by_path[network.path] for name, network in networks.items()}


def _seed(seed: int) -> None:
    """For verifiers that draw from a library's global generator instead of their own."""
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**64)
