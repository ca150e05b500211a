import json

from certbench.reporting.exports.writing import record
from certbench.reporting.history import read_history
from tests.harness.toy import make_row


def test_an_outdated_row_is_in_no_figure(tmp_path):
    rows = [record(make_row(0, verdict="sat")), record(make_row(1)) | {"outdated": True}]
    (tmp_path / "v1.jsonl").write_text("\n".join(map(json.dumps, rows)))
    [trend] = read_history(tmp_path)
    assert trend.readings["a"]["v1"].value == 0
