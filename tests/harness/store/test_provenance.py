import sys

from certbench.store.provenance import provenance


def test_a_secret_on_the_command_line_is_not_recorded(monkeypatch):
    words = ["run", "--set", 'tool.environment={KEY="abc"}', "--set=tool.steps=3"]
    monkeypatch.setattr(sys, "argv", words)
    assert provenance()["command"] == ["run", "--set", "tool.environment=[hidden]", words[3]]
