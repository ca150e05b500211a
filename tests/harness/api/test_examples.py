import subprocess
import sys

import pytest

import certbench


def test_the_whole_api_loads_without_torch():
    script = "import sys; from certbench import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "certbench.api.results" in loaded
    assert not {"torch", "certbench_verifiers", "pandas"} & set(loaded)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Path'"):
        _ = certbench.Path
