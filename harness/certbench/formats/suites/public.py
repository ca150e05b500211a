"""Gets public benchmarks by name, with git, at pinned commits and into the user's cache."""

import difflib
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from certbench.errors import InputError
from certbench.formats.vnncomp.instances_csv import read_instances
from certbench.problem.suite import Broken
from certbench.text import printable_lines

_NAME = re.compile(r"vnncomp[0-9]{4}(/[\w-]*)?/?", re.IGNORECASE)
# Results are keyed by content, so the user's own git settings must not rewrite any file.
_GIT_OPTIONS = (
    *("-c", "core.autocrlf=false"),
    *("-c", f"core.attributesFile={os.devnull}"),
    *("-c", f"core.hooksPath={os.devnull}"),
)


@dataclass(frozen=True)
class Source:
    """One year's repository. `table` is the name that it gives to instances.csv."""

    url: str
    commit: str
    benchmarks: Sequence[str]
    table: str = "instances.csv"


def public_sources() -> Mapping[str, Source]:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return {year: Source(**fields) for year, fields in tomllib.loads(text).items()}


def public_names(sources: Mapping[str, Source]) -> list[str]:
    return [f"{year}/{name}" for year, source in sources.items() for name in source.benchmarks]


def is_public_name(text: str) -> bool:
    """Whether it has the form of one, so that a misspelt name gets `fetch_benchmark`'s advice."""
    return _NAME.fullmatch(text) is not None


def fetch_benchmark(
    name: str,
    tell: Callable[[str], None] = lambda message: None,
    sources: Mapping[str, Source] | None = None,
) -> Path:
    """The benchmark's instances.csv. `tell` hears of a download, and of files that are missing."""
    year, source, benchmark = _look_up(name, sources or public_sources())
    cache = Path(os.environ.get("CERTBENCH_CACHE") or user_cache_path("certbench")).expanduser()
    folder = cache.absolute() / "benchmarks" / year / source.commit / benchmark
    table = folder / source.table.format(name=benchmark)
    if not folder.is_dir():
        tell(f"Fetching {year}/{benchmark} from {source.url}")
        _download(source, folder)
    if not table.is_file():
        raise InputError(f"{table} is missing; move {folder} away to fetch the benchmark again")
    rows = [instance.question for instance in read_instances(table, benchmark, benchmark)]
    if broken := [row for row in rows if isinstance(row, Broken)]:
        tell(
            f"{year}/{benchmark}: {len(broken)} of {len(rows)} instances lack a file, and will be"
            " errors. Upstream keeps large files outside git, at the addresses in setup.sh of"
            f" {source.url}/tree/{source.commit}; put them under {folder}\n{broken[0].reason}"
        )
    return table


def fetch_if_public(name: str, folder: Path) -> Path | None:
    """The instances.csv of a public benchmark, unless something in `folder` has that name."""
    if not is_public_name(name) or os.path.lexists(folder / name):
        return None
    return fetch_benchmark(name, lambda news: print(printable_lines(news), file=sys.stderr))


def _look_up(name: str, sources: Mapping[str, Source]) -> tuple[str, Source, str]:
    year, _, benchmark = name.lower().rstrip("/").partition("/")
    if year not in sources:
        raise InputError(f"{name}: write YEAR/BENCHMARK, with YEAR among {', '.join(sources)}")
    source = sources[year]
    if benchmark in source.benchmarks:
        return year, source, benchmark
    if nearest := difflib.get_close_matches(benchmark, source.benchmarks, n=1):
        raise InputError(f"{name}: no such benchmark; did you mean {year}/{nearest[0]}?")
    raise InputError(f"{name}: name one of {year}'s benchmarks: {', '.join(source.benchmarks)}")


def _download(source: Source, folder: Path) -> None:
    """`folder` appears in one rename, so it is complete or absent and no lock is needed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    inside = f"benchmarks/{folder.name}"
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        # Inside a git hook, these variables would turn every command on the user's repository.
        local = _git(source, scratch, os.environ, "rev-parse", "--local-env-vars").split()
        environment = {
            key: value
            for key, value in os.environ.items()
            if key not in local or key == "GIT_CONFIG_COUNT"  # may hold a proxy or a mirror
        }
        for command in (
            ("init", "--quiet"),
            ("remote", "add", "origin", source.url),
            ("fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", source.commit),
            ("sparse-checkout", "set", "--cone", inside),
            ("checkout", "--quiet", "--detach", source.commit),
        ):
            _git(source, scratch, environment, *command)
        fetched = Path(scratch, inside)
        if not fetched.is_dir():
            raise InputError(f"{source.url} has no folder {inside} at {source.commit}")
        try:
            fetched.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process finished first
                raise


def _git(source: Source, folder: str, environment: Mapping[str, str], *arguments: str) -> str:
    try:
        result = subprocess.run(
            ["git", *_GIT_OPTIONS, *arguments],
            cwd=folder,
            env={**environment, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise InputError("fetching a benchmark needs git, which is not on PATH") from None
    # A checkout that could not read some files says so, but may still exit with 0.
    if result.returncode or re.search(r"^error:", result.stderr, re.MULTILINE):
        raise InputError(f"cannot fetch {source.url}: git says: {result.stderr.strip()}")
    return result.stdout
