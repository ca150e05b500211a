import pytest

from certbench.running.process.executor import Executor


@pytest.fixture(scope="package")
def executor():
    with Executor([]) as executor:
        yield executor
