"""Read NIST's Statistical Reference Datasets for linear least squares."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.losses import Array


class Certified(NamedTuple):
    """A design and its certified parameters, the intercept first if there is one."""

    X: Array
    y: Array
    parameters: Array
    has_intercept: bool


def read_certified(path: Path) -> Certified:
    """One predictor with several parameters is a polynomial in it."""
    estimates = dict(
        re.findall(r"^\s+B(\d+)\s+(\S+)\s+\S+\s*$", path.read_text(), re.MULTILINE)
    )
    table = np.loadtxt(path, skiprows=60)
    X = table[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.array([int(power) for power in estimates if power != "0"])
    parameters = np.array([float(value) for value in estimates.values()])
    return Certified(X, table[:, 0], parameters, "0" in estimates)
