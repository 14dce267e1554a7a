"""The sentences under a coefficient table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from isgd.common.types import Array
from isgd.inference.covariance import Status

_FEW_ROWS_A_COEFFICIENT = 10
# What stands in place of a term's error, and the reason.
LABELS = {
    Status.BASE: "base level",
    Status.PENALISED: "fixed only by the penalty",
    Status.COLLINEAR: "collinear or constant",
    Status.SEPARATING: "separates the labels",
    Status.THIN: "too few rows",
    Status.CONFINED: "in one cluster",
    Status.NESTED: "nested in the clusters",
    Status.NEGATIVE: "negative variance",
    Status.ABSORBED: "absorbed",
}
_REASONS = {
    Status.PENALISED: "other columns can stand in for it, so it is not identified. Its "
    "interval is for the share that this penalty gives it, not for its own effect",
    Status.COLLINEAR: "other columns can stand in for it, so it is not identified, and "
    "its value depends on the coding. Drop one column of each such group, such as one "
    "level of a category, or a column that never varies within a level",
    Status.SEPARATING: "alone or with other columns, it sets apart rows that are all "
    "of one class or all 0. Under such separation it has no finite estimate, and its "
    "value comes from alpha or tol. Merge or drop the levels concerned, which may "
    "include the base",
    Status.THIN: "a single row all but decides it, so nothing shows its noise. Merge "
    "rare levels, the base among them, or look for an outlier",
    Status.NESTED: "fitted and allowed for, but each level lies within one cluster",
    Status.CONFINED: "it or its base rests on a single cluster, so nothing shows how "
    "clusters differ in it",
    Status.NEGATIVE: "two-way clustering can give that when clusters are few. Cluster "
    "one way",
    Status.ABSORBED: "fitted and allowed for, but with too many levels for a "
    "covariance matrix. Their coefficients are in coef_",
}


def of_terms(
    status: Array, names: Array, groups: Array, kinds: Sequence[Status]
) -> list[str]:
    """A sentence for each of these kinds that occurs. `groups` name columns."""
    notes = []
    for kind in kinds:
        found = np.flatnonzero(status == kind)
        sizes = Counter(groups[j] for j in found)
        listed = [
            *dict.fromkeys(
                names[j] if size <= 3 else f"{size:,} levels of {groups[j]}"
                for j in found
                if (size := sizes[groups[j]])
            )
        ]
        if listed:
            more = f" and {len(listed) - 5} more" if len(listed) > 5 else ""
            label = LABELS[kind][0].upper() + LABELS[kind][1:]
            notes.append(f"{label} ({', '.join(listed[:5])}{more}): {_REASONS[kind]}.")
    return notes


def of_method(cov_type: str, n_rows: int, rank: int) -> str:
    """For independent rows."""
    if cov_type == "classical":
        return "Classical standard errors, which take the loss's variance to be right."
    name = "HC2, with Student's t for few rows" if cov_type == "auto" else cov_type
    note = f"Robust ({name}) standard errors, which take the rows to be independent."
    if cov_type == "HC0" and n_rows < _FEW_ROWS_A_COEFFICIENT * rank:
        note += " With so few rows for each coefficient they are unreliable."
    return note


def of_clusters(sizes: Sequence[int], has_fewer: bool) -> str:
    """`sizes` are the numbers of clusters, for each way."""
    return (
        f"Clustered standard errors, from {' and '.join(f'{n:,}' for n in sizes)} "
        f"clusters, with Student's t on {min(sizes) - 1:,} degrees of freedom."
    ) + " A term that rests on few clusters has fewer." * has_fewer


PENALISED = "The intervals are for the penalised coefficients."


def of_weights(has_dispersion: bool) -> str:
    remedy = "repeat the rows" if has_dispersion else 'use cov_type="classical"'
    return f"Each row is one observation. If weights are counts, {remedy}."
