import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_accepts_its_seeds(name, tmp_path):
    target, seeds = TARGETS[name]
    assert seeds
    for seed in seeds:
        target(seed.encode() if isinstance(seed, str) else seed, tmp_path)
