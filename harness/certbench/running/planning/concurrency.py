"""Chooses how many jobs run at once, where the user does not."""

from collections.abc import Sequence
from pathlib import Path

from certbench.errors import InputError, UnsupportedError
from certbench.formats.onnx_file import read_network
from certbench.problem.suite import Instance
from certbench.running.hardware.slots import default_memory, usable_cores
from certbench.running.options import Options

_LEAST_MEMORY = 4 << 30
_SMALL_BYTES = 4 << 20
_SMALL_INPUT = 4096


def default_jobs(instances: Sequence[Instance], options: Options) -> int:
    """A job for each core if all are questions about small classifiers, which threads hardly help.

    A VNN-LIB property gets the whole machine, as in a competition.
    """
    if options.device != "cpu" or options.scheduler is not None:
        return 1
    if any(isinstance(instance.question, Path) for instance in instances):
        return 1
    if not all(map(_is_small, {path for one in instances for path in one.networks.values()})):
        return 1
    fitting = default_memory(1) // (options.memory or _LEAST_MEMORY)
    return max(min(len(usable_cores()), fitting, len(instances)), 1)


def _is_small(path: Path) -> bool:
    try:
        network = read_network(path)
    except (InputError, UnsupportedError):  # its jobs will say what is wrong with it
        return True
    return network.input_size <= _SMALL_INPUT and network.model.ByteSize() <= _SMALL_BYTES
