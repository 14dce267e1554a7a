"""How good one default pass over raw shuffled rows is."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from bench.data import real_sets
from bench.exact import optimum
from bench.harness import Options, Row
from bench.streaming.common import (
    chunks,
    one_pass,
    splits,
    wabbit_lines,
    wabbit_pass,
)


def gaps(options: Options) -> Iterator[Row]:
    """The gap on each dense set, over five shuffles."""
    for name, load in real_sets(options.data).items():
        if not options.wants(case := f"gap, {name}"):
            continue
        problem = load()
        if sparse.issparse(problem.X):
            continue
        problem = replace(problem, alpha="auto" if problem.loss.classifies else 0.0)
        best, dense, compressed = optimum(problem, options.cache), [], []
        for seed in range(1 if options.quick else 5):
            order = np.random.default_rng(seed).permutation(len(problem.y))
            parts = chunks(problem.take(order))
            dense.append(best.gap(problem, one_pass(parts)))
            parts = [replace(part, X=sparse.csr_array(part.X)) for part in parts]
            compressed.append(best.gap(problem, one_pass(parts)))
        yield {
            "case": case,
            "rows": len(problem.y),
            "mean": float(np.mean(dense)),
            "worst": max(dense),
            "worst as CSR": max(compressed),
        }


def held_out_losses(options: Options) -> Iterator[Row]:
    """Log loss on a held-out fifth of each binary set, over five shuffles."""
    for name, load in real_sets(options.data).items():
        if not options.wants(case := f"held-out log loss, {name}"):
            continue
        if (problem := load()).loss.name != "log_loss":
            continue
        ours, theirs = np.transpose(
            [
                (
                    test.objective(one_pass(chunks(train))),
                    test.objective(wabbit_pass(train, wabbit_lines(train))),
                )
                for train, test in splits(problem, 1 if options.quick else 5)
            ]
        )
        yield {
            "case": case,
            "isgd": ours.mean(),
            "VW": theirs.mean(),
            "worst ratio": (ours / theirs).max(),
        }
