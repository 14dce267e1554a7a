import json
import subprocess
import sys
from pathlib import Path


def test_a_suite_prints_a_table_and_writes_json(tmp_path):
    report = tmp_path / "report.json"
    command = [sys.executable, "-m", "bench", "stability", "--only", "diabetes"]
    root = Path(__file__).parents[2]
    table = subprocess.check_output([*command, "--json", report], cwd=root, text=True)
    (row,) = json.loads(report.read_text())["suites"]["stability"]
    assert row["case"] in table
    assert row["SGD"] < row["ImplicitSGD"] == 19
