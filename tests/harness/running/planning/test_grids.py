from dataclasses import replace

import pytest

from certbench.errors import InputError
from certbench.problem.suite import VerifierEntry
from certbench.running.planning.grids import expand_grid
from certbench.running.process.catalogue import Catalogue

TOOL = VerifierEntry("tool", "command", {"command": ["a", "b"], "exit_codes": [0, 1]})


def expand(overrides=None, **settings):
    entry = replace(TOOL, settings={**TOOL.settings, **settings}, overrides=overrides or {})
    return list(expand_grid(entry, lambda use: Catalogue().describe(use, None)))


def test_a_setting_that_takes_a_list_is_no_grid():
    assert expand() == [TOOL]


def test_every_combination_gets_a_name():
    points = expand(network=[True, False, True], folder=["x", "y"])
    assert [point.name for point in points] == [
        f"tool[folder={folder},network={network}]"
        for folder in "xy"
        for network in ("true", "false")
    ]
    assert points[1].settings == {**TOOL.settings, "folder": "x", "network": False}


def test_a_grid_from_the_command_line_holds_on_every_benchmark():
    points = expand({"b": {"folder": ["x", "y"]}}, folder=["x", "y"])
    assert [point.on("b").settings["folder"] for point in points] == ["x", "y"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [([], "is empty"), (list(range(1001)), "1,001 points"), (["x", "y"], "cannot change it")],
)
def test_bad_grids(folders, message):
    with pytest.raises(InputError, match=message):
        expand({"b": {"folder": "z"}}, folder=folders)
