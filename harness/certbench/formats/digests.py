"""Identifies instances by their contents, and notices when their files change."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from certbench.errors import ChangedError, InputError, UnsupportedError
from certbench.formats.files import digest, first_touched, locate, stamp
from certbench.formats.onnx_file import read_network
from certbench.formats.vnnlib.reader import MAX_PROPERTY_BYTES
from certbench.problem.codec import contents
from certbench.problem.row import Contents
from certbench.problem.suite import Instance


class _Hashed(NamedTuple):
    digest: str  # empty for a file that cannot be read. Its job says why.
    stamps: dict[str, str]


class Digests:
    """Identifies instances by their contents, and reads each file once."""

    def __init__(self) -> None:
        self._network, self._property = cache(_hash_network), cache(_hash_property)

    def of(self, instance: Instance) -> Contents:
        pinned, question = self.pin(instance), instance.question
        networks = dict(pinned.network_digests)
        return (
            # A lone network is the same under any name.
            networks.popitem()[1] if len(networks) == 1 else hash_of(networks),
            pinned.property_digest if isinstance(question, Path) else hash_of(question),
        )

    def pin(self, instance: Instance) -> Instance:
        """The instance with its digests, so that whoever reads its files gets these contents."""
        question = instance.question
        return replace(
            instance,
            network_digests={n: self._network(at).digest for n, at in instance.networks.items()},
            property_digest=self._property(question).digest if isinstance(question, Path) else "",
        )

    def stamps(self, instance: Instance) -> dict[str, str]:
        """Of its files, when they were hashed."""
        files = [self._network(path) for path in instance.networks.values()]
        files += [self._property(instance.question)] if isinstance(instance.question, Path) else []
        return {path: mark for file in files for path, mark in file.stamps.items()}


def confirm_contents(instance: Instance, stamps: Mapping[str, str]) -> Mapping[str, str]:
    """Raises ChangedError unless a pinned instance's files still have its digests.

    Returns their present stamps. A file that was only touched, or was put back, is hashed again.
    """
    if not first_touched(stamps):
        return stamps
    digests = Digests()
    now = digests.pin(instance)
    for name, path in instance.networks.items():
        if now.network_digests[name] != instance.network_digests[name]:
            raise ChangedError.of(path)
    if now.property_digest != instance.property_digest:
        raise ChangedError.of(instance.question)
    return digests.stamps(instance)


def confirm_untouched(stamps: Mapping[str, str]) -> None:
    """A verifier may open a file by its path, so a write counts even if it was undone."""
    if path := first_touched(stamps):
        raise ChangedError.of(path)


def _hash_network(path: Path) -> _Hashed:
    stamps = _stamps(path)
    try:
        network = read_network(path)
    except (InputError, UnsupportedError):
        return _Hashed("", stamps)
    for file in network.weight_files:
        stamps |= _stamps(file)
    return _Hashed(network.digest, stamps)


def _hash_property(path: Path) -> _Hashed:
    stamps = _stamps(path)
    try:
        return _Hashed(digest(path, MAX_PROPERTY_BYTES), stamps)
    except InputError:
        return _Hashed("", stamps)


def _stamps(path: Path) -> dict[str, str]:
    """Of the path, and of the gzipped twin that stands in for it."""
    names = [path]
    with suppress(InputError):
        names.append(locate(path))
    return {str(name.absolute()): stamp(name) for name in names}


def hash_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()


def _plain(value: object) -> object:
    """Every field of a record counts, so that a new one cannot be left out of a digest."""
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    return type(value).__name__, contents(value)
