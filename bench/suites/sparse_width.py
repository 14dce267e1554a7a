"""Cost of a sparse row as the columns grow; ns per row.

Every width has the same 4,096 columns in use, spread evenly, so that little but the
cache lines they occupy changes. The cost per row is that of two more epochs, which
leaves out the set-up.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from scipy import sparse

import isgd
from bench.data import draw_targets, sparse_rows
from bench.harness import Options, Row, race

IN_USE = 4096
RULES: dict[str, dict[str, Any]] = {
    "no penalty": {},
    "L2": {"alpha": 1e-5},
    "L2, averaged": {"alpha": 1e-5, "average": True},
    "elastic net": {"alpha": 1e-5, "l1_ratio": 0.5},
    "simple truncation": {"truncation": isgd.SimpleTruncation(1e-3, period=10)},
    "truncated gradient": {"truncation": isgd.TruncatedGradient(1e-5, period=10)},
}
OPTIMIZERS: dict[str, Any] = {
    "ImplicitSGD": isgd.ImplicitSGD,
    "SGD": isgd.SGD,
    "SGD, batch 32": partial(isgd.SGD, batch_size=32),
}


def run(options: Options) -> Iterator[Row]:
    """Yield a row for each optimizer and lazy rule, with a column for each width."""
    rows, seconds = (5000, 0) if options.quick else (100_000, 0.3)
    base = sparse_rows(rows, IN_USE, per_row=20)
    y = draw_targets(base, "log_loss")
    # Odd strides, because a power of two would map every column to the same cache set.
    widths = {
        f"{IN_USE * stride} columns": sparse.csr_matrix(
            (base.data, base.indices * stride, base.indptr),
            shape=(rows, IN_USE * stride),
        )
        for stride in ((1, 17) if options.quick else (1, 17, 257))
    }
    for name, kind in OPTIMIZERS.items():
        for rule, settings in RULES.items():
            if not options.wants(case := f"{name}, {rule}"):
                continue
            row: Row = {"case": case}
            fit = kind("log_loss", 0.05, **settings).fit
            for width, X in widths.items():
                one, three = race(
                    partial(fit, X, y), partial(fit, X, y, epochs=3), seconds=seconds
                )
                row[width] = 1e9 * (three.seconds - one.seconds) / (2 * rows)
            yield row
