"""Each public call on many shapes and layouts, beside its peers and `X @ w`.

Columns have unit scale, which suits the peer. "excess" is the share by which our
objective ends above the peer's, so a speedup counts only where it is about 0 or less.
"""

import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from bench.calls.common import ALPHA, Call, Cell
from bench.calls.layouts import by_layout
from bench.calls.models import by_model
from bench.calls.rules import by_rule
from bench.data import dense_rows, generated, sparse_rows
from bench.harness import Options, Row, best_times
from bench.problem import Model, Problem

DENSE = {
    "C": lambda X: X,
    "Fortran": np.asfortranarray,
    "float32": np.float32,
    "pandas": lambda X: pd.DataFrame(X).rename(columns=str),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}
SPARSE = {"CSR": lambda X: X, "CSC": sparse.csc_matrix}
SHAPES = [(100, 2), (3000, 30), (2_000_000, 3), (200_000, 70), (12_000, 900)]
SPARSE_SHAPES = [(200, 2**12), (150_000, 2**15), (100_000, 2**24)]


def _measure(case: str, cell: Cell, X: Any) -> Row:
    _, call, peers, problem = cell
    floor = [] if X is None else [partial(X.__matmul__, np.ones(X.shape[1]))]
    ours, *others = best_times(call, *peers, *floor)
    peer = min(others[: len(peers)], key=lambda other: other.seconds)
    excess = None
    if problem is not None:
        values = [problem.objective(Model.of(one.result)) for one in (ours, peer)]
        excess = values[0] / values[1] - 1
    return {
        "case": case,
        "isgd ms": 1e3 * ours.seconds,
        "peer ms": 1e3 * peer.seconds,
        "speedup": peer.seconds / ours.seconds,
        "floor ms": 1e3 * others[-1].seconds if floor else None,
        "excess": excess,
    }


def _importing(statement: str) -> Call:
    return partial(subprocess.run, [sys.executable, "-c", statement], check=True)


def _rows(options: Options) -> Iterator[Row]:
    shapes = [(shape, DENSE) for shape in SHAPES]
    shapes += [(shape, SPARSE) for shape in SPARSE_SHAPES]
    for (rows, columns), layouts in shapes[:1] if options.quick else shapes:
        make = (
            dense_rows
            if layouts is DENSE
            else partial(sparse_rows, per_row=25, zipf=True)
        )
        drawn = generated(make(rows, columns))
        problem = Problem(drawn.X, drawn.y, drawn.loss, alpha=ALPHA)
        for layout, convert in layouts.items():
            groups = [by_layout(problem, convert(problem.X))]
            if layout in ("C", "CSR"):
                groups += [by_rule(problem), by_model(problem)]
            for group in groups:
                for cell in group:
                    if options.wants(case := f"{rows} x {columns} {layout}: {cell[0]}"):
                        yield _measure(case, cell, problem.X)
    theirs = _importing("from sklearn.linear_model import SGDClassifier")
    for name in [] if options.quick else ["ImplicitSGD", "ISGDClassifier"]:
        if options.wants(case := f"import {name}"):
            cell = (case, _importing(f"from isgd import {name}"), [theirs], None)
            yield _measure(case, cell, None)


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each call, shape and layout."""
    with warnings.catch_warnings(action="ignore"):
        yield from _rows(options)
