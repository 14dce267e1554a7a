"""Peers in R, each run by `Rscript` on one thread."""

import os
import shutil
import subprocess
from functools import cache

FAMILIES = {
    "squared_error": "gaussian",
    "log_loss": "binomial",
    "poisson": "poisson",
    "softmax": "multinomial",
}
"""R's names of the losses, which glum and adelie know too."""

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@cache
def has_package(name: str) -> bool:
    """Whether R is on the path and has it."""
    check = ["Rscript", "-e", f"library({name})"]
    return bool(shutil.which("Rscript")) and (
        subprocess.run(check, capture_output=True).returncode == 0
    )
