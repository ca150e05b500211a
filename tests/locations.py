"""Where the tests find their files."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
# Other people's benchmarks and results, which the project may not redistribute.
REFERENCE_DATA = ROOT.parent / "shared" / "data"

needs_reference_data = pytest.mark.skipif(
    not REFERENCE_DATA.is_dir(), reason="there is no reference data in ../shared/data"
)
