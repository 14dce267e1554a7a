"""Each optimizer, option and loss."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import isgd
from bench.calls.common import ALPHA, RATE, Cell, their_sgd
from bench.problem import Problem


def by_rule(problem: Problem) -> Iterator[Cell]:
    """One epoch of each rule. The peer runs the nearest rule that it has."""
    X, y = problem.X, problem.y
    l1, net = {"penalty": "l1"}, {"penalty": "elasticnet", "l1_ratio": 0.5}
    gravity = isgd.TruncatedGradient(ALPHA)
    implicit, explicit = isgd.ImplicitSGD, isgd.SGD
    rules: dict[str, tuple[Any, dict[str, Any], dict[str, Any]]] = {
        "L1": (implicit, {"l1_ratio": 1}, l1),
        "elastic net": (implicit, {"l1_ratio": 0.5}, net),
        "averaged": (implicit, {"average": True}, {"average": True}),
        "truncated": (implicit, {"alpha": 0, "truncation": gravity}, l1),
        "rate 1e9": (
            implicit,
            {"learning_rate": 1e9, "alpha": 0},
            {"eta0": 1e9, "alpha": 0},
        ),
        "vanishing weights": (implicit, {"alpha": 100}, {"alpha": 100}),
        "plain": (explicit, {}, {}),
        "batches of 32": (explicit, {"batch_size": 32}, {}),
        "momentum": (explicit, {"momentum": 0.9}, {}),
        "full batch": (isgd.GradientDescent, {}, {}),
    }
    for name, (kind, options, theirs) in rules.items():
        ours = kind("log_loss", **{"learning_rate": RATE, "alpha": ALPHA} | options)
        peer = partial(their_sgd(**theirs).fit, X, y)
        yield f"{kind.__name__}.fit, {name}", partial(ours.fit, X, y), [peer], None
    ftrl = isgd.FTRL("log_loss", 0.1, l1=1)
    yield (
        "FTRL.fit",
        partial(ftrl.fit, X, y),
        [partial(their_sgd(**l1).fit, X, y)],
        None,
    )
    losses = {"squared_error": "squared_error", "hinge": "hinge", isgd.Huber(): "huber"}
    losses |= {
        isgd.Quantile(): "huber",
        "poisson": "log_loss",
        isgd.Tweedie(): "log_loss",
    }
    for loss, nearest in losses.items():
        ours, peer = implicit(loss, RATE, alpha=ALPHA), their_sgd(nearest)
        calls = partial(ours.fit, X, y), [partial(peer.fit, X, y)]
        yield f"ImplicitSGD.fit, {loss}", *calls, None
