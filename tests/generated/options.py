"""Random combinations of options. `wild` ones reach the ends of their ranges."""

import numpy as np

import isgd
from generated.data import pick

REGRESSION_LOSSES = [
    "squared_error",
    "squared_error",
    "log_loss",
    "poisson",
    "gamma",
    isgd.Tweedie(1.5),
    isgd.NegativeBinomial(0.5),
    isgd.Huber(0.5),
    isgd.Quantile(0.3),
]
# A limit on rounds within which tame fits are expected to converge.
PATIENT = 70


def _size(rng, wild, *usual):
    extreme = pick(rng, 1e-300, 1e-12, 1e3, 1e12, 1e100, 1e300)
    return extreme if wild and rng.random() < 0.3 else pick(rng, *usual)


def optimizer_options(rng, name, wild):
    rate = _size(rng, wild, 0.0031, 0.0113)
    options = {"learning_rate": rate, "fit_intercept": pick(rng, True, True, False)}
    if name == "FTRL":
        return options | {
            key: _size(rng, wild, 0, 0.13, 1.1) for key in ("beta", "l1", "l2")
        }
    if rng.random() < 0.4:
        options["learning_rate"] = pick(
            rng, isgd.InverseTime(rate, 2), isgd.InversePower(rate, 0.6)
        )
    period = pick(rng, 1, 2, 7)
    options |= {
        "alpha": _size(rng, wild, 0, 0, 0.013, 0.71),
        "l1_ratio": pick(rng, 0, 0, 0.37, 1),
        "l1_method": pick(rng, "cumulative", "cumulative", "subgradient"),
        "truncation": pick(
            rng,
            *[None] * 3,
            isgd.SimpleTruncation(_size(rng, wild, 0.000713), period),
            isgd.TruncatedGradient(
                _size(rng, wild, 0.0171), pick(rng, np.inf, 0.00713), period
            ),
        ),
    }
    if not (options["truncation"] or options["alpha"] * options["l1_ratio"]):
        options["average"] = pick(rng, True, False)
    if name == "ImplicitSGD":
        return options | {"root_finder": pick(rng, "auto", "auto", "bisection")}
    if rng.random() < 0.3:
        options |= {
            "momentum": pick(rng, 0.5, 0.03),
            "nesterov": pick(rng, True, False),
        }
    return options | ({"batch_size": pick(rng, 1, 1, 3, 16)} if name == "SGD" else {})


def estimator_options(rng, n_columns, classifies, wild):
    factors = rng.integers(0, 3, n_columns) * _size(rng, wild, 1.0)
    options = {
        "alpha": _size(rng, wild, 0, 1e-3, 0.1, 0.1, 10),
        "l1_ratio": pick(rng, 0, 0, 0.5, 1),
        "penalty_factor": pick(rng, None, None, "scale", factors),
        "fit_intercept": pick(rng, True, True, False),
        "inference": pick(rng, True, False, False),
        "max_iter": pick(rng, 1, *[12 if wild else PATIENT] * 3),
        "warm_start": pick(rng, True, False),
        "n_jobs": pick(rng, *[None] * 6, 2, 3),
    }
    if classifies:
        options["class_weight"] = pick(rng, None, None, {1: _size(rng, wild, 2.0)})
        if rng.random() < 0.3:
            options |= {"alpha": "auto", "l1_ratio": 0, "penalty_factor": None}
    return options
