import pytest

from certbench.running.executor import Executor


@pytest.fixture(scope="package")
def executor():
    with Executor([]) as executor:
        yield executor
