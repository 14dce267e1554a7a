"""Held-out loss against non-zeros after one pass, for each rule that gives zeros.

`python -m bench.streaming.sparsity FOLDER PICTURE` plots it for the folder's text sets.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

import isgd
from bench.data import real_sets
from bench.harness import Options, Row
from bench.losses import Array
from bench.problem import Model, Problem
from bench.streaming.common import chunks, one_pass, splits, wabbit_lines, wabbit_pass

# Each is an L1 penalty against the sum of the losses.
STRENGTHS = 2.0 ** np.arange(-6, 8.5, 0.5)
RATES = 2.0 ** np.arange(-6, 6)
PERIOD = 10
Curves = dict[str, Array]
"""For each rule, a row of non-zeros and loss at each strength."""


def _learn(optimizer: Any, train: Problem) -> Any:
    return optimizer.partial_fit(train.X, train.y)


def _best_rate(make: Callable[[float], Any], train: Problem) -> float:
    def progressive_loss(rate: float) -> float:
        return float(_learn(make(rate), train).history_["loss"][-1])

    return float(min(RATES, key=progressive_loss))


def _rules(train: Problem) -> dict[str, Callable[[float], Model]]:
    """Optimizers get the rate that suits the training rows; the others are untuned."""
    rows = len(train.y)
    implicit = partial(isgd.ImplicitSGD, "log_loss")
    rate = _best_rate(implicit, train)
    ftrl = partial(isgd.FTRL, "log_loss")
    ftrl_rate = _best_rate(ftrl, train)
    lines, parts = wabbit_lines(train), chunks(train)

    def descend(**options: Any) -> Model:
        return Model.of(_learn(implicit(rate, **options), train))

    return {
        "partial_fit": lambda l1: one_pass(parts, alpha=l1 / rows, l1_ratio=1.0),
        "FTRL": lambda l1: Model.of(_learn(ftrl(ftrl_rate, l1=l1), train)),
        "cumulative": lambda l1: descend(alpha=l1 / rows, l1_ratio=1.0),
        "truncated gradient": lambda l1: descend(
            truncation=isgd.TruncatedGradient(l1 / rows, period=PERIOD)
        ),
        "simple truncation": lambda l1: descend(
            truncation=isgd.SimpleTruncation(l1 * rate / 8, period=PERIOD)
        ),
        "subgradient": lambda l1: descend(
            alpha=l1 / rows, l1_ratio=1.0, l1_method="subgradient"
        ),
        "VW --ftrl": lambda l1: wabbit_pass(train, lines, f"--ftrl --l1 {l1}"),
    }


def curves(problem: Problem, n_splits: int) -> Curves:
    """Means over the splits."""
    points: dict[str, list[tuple[float, float]]] = {}
    for train, test in splits(problem, n_splits):
        for name, learn in _rules(train).items():
            points.setdefault(name, []).extend(
                (np.count_nonzero(model.coef), test.objective(model))
                for model in map(learn, STRENGTHS)
            )
    return {
        name: np.reshape(found, (n_splits, -1, 2)).mean(axis=0)
        for name, found in points.items()
    }


def _fewest(curve: Array, loss: float) -> int | None:
    """The fewest non-zeros at which the curve, in log non-zeros, reaches the loss."""
    counts, losses = curve[np.argsort(curve[:, 0])].T
    grid = np.arange(np.ceil(counts[0]), counts[-1] + 1)
    reached = grid[np.interp(np.log1p(grid), np.log1p(counts), losses) <= loss]
    return int(reached[0]) if len(reached) else None


def text_sets(options: Options) -> Iterator[tuple[str, Problem]]:
    """The binary sets with more columns than rows."""
    for name, load in real_sets(options.data).items():
        if options.wants(f"non-zeros, {name}"):
            problem = load()
            wide = sparse.issparse(problem.X) and problem.X.shape[1] > len(problem.y)
            if wide and problem.loss.name == "log_loss":
                yield name, problem


def nonzeros(options: Options) -> Iterator[Row]:
    """The non-zeros that each rule needs for a loss that Vowpal Wabbit reaches."""
    for name, problem in text_sets(options):
        found = curves(problem, 1 if options.quick else 3)
        for l1 in (0.25, 1, 2, 4, 8):
            loss = float(found["VW --ftrl"][l1 == STRENGTHS][0, 1])
            yield {"case": f"non-zeros, {name}, VW --l1 {l1}", "loss": loss} | {
                rule: _fewest(curve, loss) for rule, curve in found.items()
            }


def plot(sets: dict[str, Curves]) -> Figure:
    """A panel for each set."""
    figure = Figure(figsize=(4.2 * len(sets), 4.2), layout="constrained")
    panels = figure.subplots(1, len(sets), squeeze=False)[0]
    for axes, (name, found) in zip(panels, sets.items(), strict=True):
        for rule, curve in found.items():
            style: dict[str, Any] = {"lw": 2.8 if rule == "partial_fit" else 1.3}
            if rule.startswith("VW"):
                style |= {"color": "black", "ls": "--"}
            axes.plot(*curve[curve[:, 0] >= 10].T, label=rule, **style)
        least = min(curve[:, 1].min() for curve in found.values())
        axes.set(xscale="log", xlabel="non-zero coefficients", title=name)
        axes.set_ylim(0.92 * least, 2.6 * least)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("held-out log loss")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=7, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("picture", type=Path)
    given = parser.parse_args()
    problems = text_sets(Options(data=given.folder))
    figure = plot({name: curves(problem, 3) for name, problem in problems})
    figure.savefig(given.picture, dpi=90)
