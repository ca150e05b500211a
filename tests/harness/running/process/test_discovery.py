import importlib
import sys

import pytest

from certbench.adapters.discovery import load_verifier
from certbench.adapters.sources import source_fingerprint
from certbench.errors import InputError

ADAPTER = """from certbench.sdk import Verifier
class Mine(Verifier):
    name = "mine"
    def solve(self, task, deadline, report): ...
"""


def source_digest(verifier):
    return source_fingerprint(verifier).digest


def load(path, text):
    path.write_text(text)
    return load_verifier(str(path))


def test_a_file_gives_its_most_derived_verifier(tmp_path):
    verifier = load(tmp_path / "json.py", ADAPTER + "class Better(Mine): ...")
    assert verifier.__name__ == "Better"
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "this one has 0"),
        (ADAPTER + ADAPTER.replace("Mine", "Other"), "this one has 2"),
        (ADAPTER.replace('name = "mine"', ""), "class Mine has no `name`"),
        ("\n\ndef (", r"SyntaxError.*mine.py, line 3"),
        ("\nimport absent_library", r"absent_library.*mine.py, line 2"),
        ("raise SystemExit", "SystemExit"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path / "mine.py", text)


def test_a_files_digest_follows_its_content_not_its_place(tmp_path):
    digest = source_digest(load(tmp_path / "a.py", ADAPTER))
    assert source_digest(load(tmp_path / "b.py", ADAPTER)) == digest
    assert source_digest(load(tmp_path / "a.py", ADAPTER + "# edited")) != digest


def test_a_packages_digest_covers_its_other_modules(tmp_path, monkeypatch):
    package = tmp_path / "digested_package"
    (package / "engine").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "adapter.py").write_text(ADAPTER)
    (package / "engine/bounds.py").write_text("slack = 1")
    monkeypatch.syspath_prepend(tmp_path)
    verifier = importlib.import_module("digested_package.adapter").Mine
    digest = source_digest(verifier)
    (package / "engine/bounds.py").write_text("slack = 0")
    assert source_digest(verifier) != digest
