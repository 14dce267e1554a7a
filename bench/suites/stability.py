"""Of 19 rates from 1e-6 to 1e12, how many end an epoch on raw data without blow-up."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import isgd
from bench.data import real_sets
from bench.harness import Options, Row
from bench.problem import Problem

RATES = np.logspace(-6, 12, 19)


def _finishes(kind: Any, problem: Problem, rate: float) -> bool:
    model = kind(problem.loss.name, rate)
    try:
        model.fit(
            problem.X, problem.y, sample_weight=problem.weight, offset=problem.offset
        )
    except isgd.DivergenceError:
        return False
    return bool(np.isfinite(model.coef_).all() and np.isfinite(model.intercept_))


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each real set with a single margin."""
    for name, load in real_sets(options.data).items():
        if options.wants(name) and not (problem := load()).class_shape:
            yield {
                "case": f"{name}, {problem.loss.name}",
                "ImplicitSGD": sum(
                    _finishes(isgd.ImplicitSGD, problem, rate) for rate in RATES
                ),
                "SGD": sum(_finishes(isgd.SGD, problem, rate) for rate in RATES),
            }
