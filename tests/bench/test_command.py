import json
import subprocess
import sys
from pathlib import Path

from bench.harness import cpu


def run_bench(folder, *arguments):
    report = folder / "report.json"
    command = [sys.executable, "-m", "bench", *arguments, "--json", report]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    return printed, json.loads(report.read_text())


def test_a_suite_prints_a_table_and_writes_json(tmp_path):
    printed, report = run_bench(tmp_path, "stability", "--only", "diabetes")
    (row,) = report["suites"]["stability"]
    assert row["case"] in printed
    assert row["SGD"] < row["ImplicitSGD"] == 19
    assert report["cpu"] == cpu()
    assert f"CPU: {cpu()}" in printed


def test_frames_are_scored_against_the_exact_one_hot_fit(tmp_path):
    _, report = run_bench(tmp_path, "tables", "--quick", "--only", "fit")
    counts, slopes = report["suites"]["tables"]
    assert counts["gap"] <= 1e-5
    assert slopes["gap"] <= 1e-5
