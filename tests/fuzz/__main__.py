"""python -m tests.fuzz TARGET [libFuzzer's options]. It needs atheris."""

import contextlib
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["certbench", "certbench_verifiers"]):
    # `read_suite` would import this late, and with it the other readers.
    import certbench.formats.suites.deepg_config  # noqa: F401
    from certbench.errors import InputError, UnsupportedError
    from tests.fuzz.targets import TARGETS

PIECE = re.compile(rb"\([^()]*\)|[\w.+-]+|\s+|.", re.DOTALL)
ODD = "0 -1 -0 nan inf 1e400 1e-400 1e-30 99999999999999999999 1_0 ٣ ² İ ı \0 \" ' [] {} # ; , .."


def main(name, *options):
    target, seeds = TARGETS[name]
    seeds = [seed.encode() if isinstance(seed, str) else seed for seed in seeds]
    known = sorted({*ODD.encode().split(), *PIECE.findall(b" ".join(seeds))})

    def mutate(data, most, seed):
        """Bytes alone seldom leave text well formed, so most changes are to whole words."""
        chance = random.Random(seed)
        if chance.random() < 0.3 or not (pieces := PIECE.findall(data)):
            return atheris.Mutate(data, most)
        place = chance.randrange(len(pieces))
        new = chance.choices(chance.choice([known, pieces]), k=chance.choice([0, 1, 1, 1, 2]))
        pieces[place : place + chance.randrange(2)] = new
        return b"".join(pieces)[:most]

    def run(data):
        with contextlib.suppress(InputError, UnsupportedError):
            target(data, files)

    # Not a temporary directory that cleans up after itself: libFuzzer exits without unwinding.
    files, corpus = (
        Path(tempfile.gettempdir(), "certbench-fuzz", name, part) for part in ("files", "corpus")
    )
    for folder in (files, corpus):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows and invalid values
    defaults = ["-timeout=5", "-max_len=4096", f"-artifact_prefix={corpus.parent}/"]
    atheris.Setup([sys.argv[0], *defaults, *options, str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
