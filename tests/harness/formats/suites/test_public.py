import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest

from certbench.cli.fetch import fetch
from certbench.errors import InputError
from certbench.formats.suites import public
from certbench.formats.suites.public import (
    Source,
    fetch_benchmark,
    is_public_name,
    public_names,
    public_sources,
)
from certbench.formats.suites.reading import read_suite

FILES = {
    "small/small_instances.csv": b"onnx/a.onnx,p.vnnlib,10\n",
    "small/onnx/a.onnx.gz": b"network",
    "small/p.vnnlib": b"pinned\n",
    "large/large_instances.csv": b"a.onnx,p.vnnlib,10\nhuge.onnx,p.vnnlib,10\n",
    "large/a.onnx": b"another network",
    "large/p.vnnlib": b"another property\n",
}
SMALL, LARGE = "vnncomp2000/small", "vnncomp2000/large"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def remove_blob(upstream, revision):
    blob = git(upstream, "rev-parse", revision)
    (upstream / ".git" / "objects" / blob[:2] / blob[2:]).unlink()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("CERTBENCH_CACHE", str(tmp_path / "my cache"))
    return tmp_path / "my cache"


@pytest.fixture
def upstream(tmp_path):
    """The pinned commit, and a later one that changes a property."""
    folder = tmp_path / "upstream"
    for name, contents in FILES.items():
        path = folder / "benchmarks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    git(folder, "init", "-q")
    git(folder, "config", "uploadpack.allowFilter", "true")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "pinned")
    (folder / "benchmarks/small/p.vnnlib").write_text("later\n")
    git(folder, "commit", "-qam", "later")
    return folder


@pytest.fixture
def sources(upstream):
    commit, names = git(upstream, "rev-parse", "HEAD~"), ["small", "large", "absent"]
    return {"vnncomp2000": Source(upstream.as_uri(), commit, names, "{name}_instances.csv")}


def test_gets_one_benchmark_at_the_pinned_commit(sources, cache):
    table = fetch_benchmark(SMALL, sources=sources)
    wanted = {name: contents for name, contents in FILES.items() if name.startswith("small/")}
    assert files_in(table.parent.parent) == wanted
    assert table.is_relative_to(cache)
    (instance,) = read_suite(table).instances
    assert (instance.benchmark, instance.category) == ("small", "small")


def test_other_benchmarks_are_not_transferred(sources, upstream):
    remove_blob(upstream, "HEAD:benchmarks/large/a.onnx")
    assert fetch_benchmark(SMALL, sources=sources).is_file()


def test_a_cached_benchmark_needs_neither_upstream_nor_git(sources, upstream, monkeypatch):
    table = fetch_benchmark(SMALL, sources=sources)
    shutil.rmtree(upstream)
    monkeypatch.setenv("PATH", "")
    messages = []
    assert fetch_benchmark("VNNCOMP2000/Small/", messages.append, sources) == table
    assert messages == []
    with pytest.raises(InputError, match="needs git"):
        fetch_benchmark(LARGE, sources=sources)


def test_a_new_pin_is_fetched_anew(sources, upstream):
    fetch_benchmark(SMALL, sources=sources)
    moved = replace(sources["vnncomp2000"], commit=git(upstream, "rev-parse", "HEAD"))
    table = fetch_benchmark(SMALL, sources={"vnncomp2000": moved})
    assert table.with_name("p.vnnlib").read_text() == "later\n"


def test_simultaneous_fetches_leave_one_whole_copy(sources, cache):
    all_downloading = Barrier(3, timeout=60)

    def one(_):
        return fetch_benchmark(SMALL, lambda _: all_downloading.wait(), sources)

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(one, range(3)))) == 1
    assert len(files_in(cache)) == 3


def test_files_kept_elsewhere_are_reported_until_they_are_added(sources):
    table = fetch_benchmark(LARGE, sources=sources)
    messages = []
    fetch_benchmark(LARGE, messages.append, sources)
    for part in ("1 of 2 instances", "outside git", "huge.onnx", str(table.parent)):
        assert part in messages[0]
    table.with_name("huge.onnx").write_bytes(b"by hand")
    fetch_benchmark(LARGE, messages.append, sources)
    assert len(messages) == 1


@pytest.mark.parametrize("fault", ["repository", "commit", "file", "folder"])
def test_a_failed_fetch_caches_nothing(fault, sources, upstream, cache):
    if fault == "repository":
        shutil.rmtree(upstream)
    elif fault == "commit":
        sources["vnncomp2000"] = replace(sources["vnncomp2000"], commit="1" * 40)
    elif fault == "file":
        remove_blob(upstream, "HEAD~:benchmarks/small/p.vnnlib")
    with pytest.raises(InputError, match=re.escape(upstream.as_uri())):
        fetch_benchmark("vnncomp2000/absent" if fault == "folder" else SMALL, sources=sources)
    assert files_in(cache) == {}


def test_a_damaged_cache_is_reported_and_kept(sources):
    table = fetch_benchmark(SMALL, sources=sources)
    table.unlink()
    with pytest.raises(InputError, match="fetch the benchmark again"):
        fetch_benchmark(SMALL, sources=sources)
    assert table.with_name("p.vnnlib").exists()


def test_the_users_git_settings_change_no_byte(sources, tmp_path):
    (tmp_path / "attributes").write_text("* text eol=crlf\n")
    settings = f"[core]\nautocrlf = true\nattributesFile = {tmp_path / 'attributes'}\n"
    (tmp_path / "gitconfig").write_text(settings)
    table = fetch_benchmark(SMALL, sources=sources)
    assert table.with_name("p.vnnlib").read_bytes() == b"pinned\n"


def test_a_surrounding_repository_is_untouched(sources, tmp_path, monkeypatch):
    git(tmp_path, "init", "-q", "mine")
    before = files_in(tmp_path / "mine")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "mine/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "mine/.git/index"))
    assert fetch_benchmark(SMALL, sources=sources).is_file()
    assert files_in(tmp_path / "mine") == before


def test_git_can_redirect_to_a_mirror(sources, upstream, tmp_path):
    mirror = upstream.rename(tmp_path / "mirror")
    settings = f'[url "{mirror.as_uri()}"]\ninsteadOf = {upstream.as_uri()}\n'
    (tmp_path / "gitconfig").write_text(settings)
    assert fetch_benchmark(SMALL, sources=sources).is_file()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("vnncomp2021/acas_xu", "did you mean vnncomp2021/acasxu"),
        ("vnncomp2021", "acasxu, cifar10_resnet"),
        ("vnncomp2021/../../x", "acasxu, cifar10_resnet"),
        ("vnncomp1999/acasxu", "vnncomp2021, vnncomp2022"),
    ],
)
def test_a_wrong_name_gets_advice(name, advice, cache):
    with pytest.raises(InputError, match=advice):
        fetch_benchmark(name)
    assert not cache.exists()


def test_names_and_pins_are_well_formed():
    sources = public_sources()
    assert all(map(is_public_name, public_names(sources)))
    assert all(re.fullmatch("[0-9a-f]{40}", source.commit) for source in sources.values())
    paths = ["demo", "./vnncomp2021/acasxu", "vnncomp2021/a.toml", "vnncomp2021/benchmarks/acasxu"]
    assert not any(map(is_public_name, paths))


def test_the_command_lists_names_or_prints_only_paths(sources, monkeypatch, capsys):
    monkeypatch.setattr(public, "public_sources", lambda: sources)
    fetch()
    assert capsys.readouterr().out.split() == [SMALL, LARGE, "vnncomp2000/absent"]
    fetch([SMALL, LARGE])
    output = capsys.readouterr()
    assert output.out.splitlines() == [str(fetch_benchmark(name)) for name in (SMALL, LARGE)]
    assert "huge.onnx" in output.err


def test_a_suite_names_one_unless_a_file_beside_it_has_that_name(sources, monkeypatch, tmp_path):
    monkeypatch.setattr(public, "public_sources", lambda: sources)
    suite = tmp_path / "suite.toml"
    suite.write_text(f'[[benchmark]]\nname = "mine"\ninstances = "{SMALL}"\n')
    (instance,) = read_suite(suite).instances
    assert (instance.benchmark, instance.question.read_bytes()) == ("mine", b"pinned\n")

    (tmp_path / SMALL).parent.mkdir()
    (tmp_path / SMALL).write_text("a.onnx,p.vnnlib,10\n" * 2)
    assert len(read_suite(suite).instances) == 2
