"""The choice of instruction set, which is made once at import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from isgd._kernels import SUPPORTED, VARIANT

TESTS = Path(__file__).parents[1]
RERUN = {
    "optimizers": ["optimizers/test_rules.py", "kernels/test_root.py"],
    "solver": ["solver/test_optimum.py"],
    "stream": ["stream", "estimators/test_streaming.py"],
}


def run_python(variant, *arguments):
    environment = os.environ | {"ISGD_CPU": variant}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("variant", sorted(set(SUPPORTED) - {VARIANT}))
@pytest.mark.parametrize("part", RERUN)
def test_other_variants_pass_the_same_tests(part, variant):
    files = [f"{TESTS}/{name}" for name in RERUN[part]]
    result = run_python(variant, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("variant", SUPPORTED)
def test_the_environment_picks_the_variant(variant):
    script = "from isgd._kernels.optimizers import descent; print(descent.__name__)"
    assert run_python(variant, "-c", script).stdout.strip().endswith(variant)


def test_an_unknown_variant_is_refused():
    assert "ImportError: ISGD_CPU" in run_python("z80", "-c", "import isgd").stderr
