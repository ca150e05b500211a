"""Where files lie in VNN-COMP's archive of results: a folder for each tool."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from certbench.errors import InputError
from certbench.problem.row import Key, Row

RESULTS = "results.csv"
VERDICTS = "witness_verdicts.csv"
_SUFFIX = ".counterexample.gz"


def component(name: str) -> str:
    """A name as one part of a path, which `unquote` reads back."""
    quoted = quote(name, safe=" ()+,=@")
    return f"%2E{quoted[1:]}" if quoted.startswith(".") else quoted


def find_results(path: Path) -> list[tuple[str, Path]]:
    """Each tool's name and results.csv, in a file, a tool's folder or a folder of either."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = [path] if path.is_file() else list(_tables(path))
    if not files:
        raise InputError(f"{path}: it holds no TOOL.csv, {RESULTS} or TOOL/{RESULTS}")
    return [
        (unquote(file.resolve().parent.name if _plain(file) == RESULTS else _tool(file)), file)
        for file in files
    ]


def verdicts_beside(table: Path) -> Path:
    """Where the archive that holds a tool's results keeps its verdicts on witnesses, if at all."""
    folder = table.resolve().parent
    return (folder.parent if _plain(table) == RESULTS else folder) / VERDICTS


def witness_names(rows: Iterable[Row]) -> dict[Key, str]:
    """One tool's files of witnesses. Stems that collide get their folder, and then their index."""
    benchmarks = defaultdict(list)
    for row in rows:
        benchmarks[row.benchmark].append(row)
    names = {}
    for own in benchmarks.values():
        stems = [_stem(row) for row in own]
        if len({(row.instance, row.property_file) for row in own}) > len(set(stems)):
            folders = (PurePosixPath(row.property_file).parent.name for row in own)
            stems = [f"{a}_{b}" if a else b for a, b in zip(folders, stems, strict=True)]
        seen: Counter[str] = Counter()
        for row, stem in zip(own, stems, strict=True):
            names[row.key] = component(f"{stem}_{row.index}" if seen[stem] else stem) + _SUFFIX
            seen[stem] += 1
    return names


def find_witness(folder: Path, row: Row, name: str) -> Path | None:
    """Organisers' archives keep one file for rows that repeat, so that is the second choice."""
    for file in (name, name.replace(f"_{row.index}{_SUFFIX}", _SUFFIX)):
        if file != name and not name.endswith(component(f"{_stem(row)}_{row.index}") + _SUFFIX):
            break
        benchmark = component(row.benchmark)
        for pattern in (f"[0-9][0-9][0-9][0-9]_{benchmark}", benchmark):
            if found := [*folder.glob(f"{pattern}/{file}"), *folder.glob(f"{pattern}/{file[:-3]}")]:
                return max(found)
    return None


def _tables(folder: Path) -> Iterator[Path]:
    """Beside a results.csv, other tables are parts of it or something else."""
    tables = sorted(
        file
        for file in folder.iterdir()
        if _plain(file).endswith(".csv") and file.name != VERDICTS and file.name[0] != "."
    )
    if own := [file for file in tables if _plain(file) == RESULTS]:
        yield from own
        return
    nested = sorted(file for file in folder.glob("*/*") if _plain(file) == RESULTS)
    yield from (*tables, *nested)


def _plain(file: Path) -> str:
    return file.name.lower().removesuffix(".gz")


def _tool(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _stem(row: Row) -> str:
    files = (*row.networks.values(), row.property_file)
    *networks, specification = (PurePosixPath(file.removesuffix(".gz")).stem for file in files)
    return "_".join((*(row.networks if len(networks) > 1 else networks), specification))
