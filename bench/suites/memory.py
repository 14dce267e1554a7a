"""Peak memory of a shuffled fit beyond its input, in bytes per row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import SGDRegressor

import isgd
from bench.data import dense_rows, draw_targets, sparse_rows
from bench.harness import Options, Row, traced


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each storage that is read in place."""
    rows = 20_000 if options.quick else 500_000
    dense, csr = dense_rows(rows, 20), sparse_rows(rows, 1000, per_row=20)
    wide = csr.copy()
    wide.indices, wide.indptr = (
        csr.indices.astype(np.int64),
        csr.indptr.astype(np.int64),
    )
    storages = {
        "dense float64": dense,
        "dense float32": dense.astype(np.float32),
        "CSR float64": csr,
        "CSR float32": csr.astype(np.float32),
        "CSR float64, 64-bit indices": wide,
    }
    y = draw_targets(dense, "squared_error")
    for case in filter(options.wants, storages):
        X = storages[case]
        ours = traced(
            partial(isgd.ImplicitSGD("squared_error", 1e-3).fit, X, y, epochs=2)
        )
        # scikit-learn refuses 64-bit indices.
        peer = (
            None
            if X is wide
            else traced(partial(SGDRegressor(max_iter=2, tol=None).fit, X, y))
        )
        yield {
            "case": case,
            "isgd": ours.peak_bytes / rows,
            "sklearn": peer and peer.peak_bytes / rows,
        }
