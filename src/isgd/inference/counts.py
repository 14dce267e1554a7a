"""What follows from the number of rows and clusters that each column rests on.

Clusters get fixest's small-sample factor, and Student's t on G − 1 degrees of freedom.
But a contrast between m clusters and many others has only m − 1 (Welch 1947).
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd.common.types import Array, Floats, Integers
from isgd.exceptions import InferenceError
from isgd.inference import notes
from isgd.inference.clusters import membership
from isgd.inference.covariance import Covariance, Status
from isgd.inference.information import Information
from isgd.inference.lines import Reader
from isgd.solver.problem import Problem
from isgd.solver.rows.partition import Partition, added

# From this many clusters on, or this share of all, G − 1 gives about 92% coverage.
_FEW, _FEW_SHARE = 10, 0.25


class _Way(NamedTuple):
    """Of the rows that count, under one way of clustering."""

    sizes: Floats  # of each cluster
    nonzeros: Any  # by cluster and column: dense or CSR

    @property
    def n_clusters(self) -> int:
        return int(np.count_nonzero(self.sizes))

    def n_with_nonzeros(self) -> Array:
        """For each column, the clusters in which it is not always 0."""
        if sparse.issparse(found := self.nonzeros):  # products store no zeros
            return np.bincount(found.indices, minlength=found.shape[1])
        return np.count_nonzero(found, axis=0)

    def n_with_base(self, terms: Integers) -> Array:
        """For each indicator, the clusters with a row in which its whole term is 0.

        `terms` has each indicator's term, and −1 for other columns. They get infinity,
        as does a term that is never 0.
        """
        found, indicators = np.full(len(terms), np.inf), np.flatnonzero(terms >= 0)
        distinct, own = np.unique(terms[indicators], return_inverse=True)
        entries = np.ones(len(own)), (indicators, own)
        by_term = sparse.csr_array(entries, (len(terms), len(distinct)))
        filled = sparse.coo_array(self.nonzeros @ by_term)
        is_full = filled.data == self.sizes[filled.row]
        n_full = np.bincount(filled.col[is_full], minlength=len(distinct))
        found[indicators] = self.n_clusters - n_full[own]
        return np.where(found > 0, found, np.inf)


def with_counts(
    covariance: Covariance,
    problem: Problem,
    information: Information,
    factors: list[slice],
    codes: Integers | None,
    cov_type: str,
) -> Covariance:
    """Note singletons and separated levels, and allow for the number of clusters."""
    # The other columns rest on every row, and are not read.
    columns = np.flatnonzero(problem.summary.density < 1)
    counts = np.full(problem.n_columns, float(covariance.n_rows))
    counts[columns], *ways = problem.data.total(
        _counted, information.reader, columns, () if codes is None else codes
    )
    if n_empty := int((counts[information.layout.absorbed] == 0).sum()):
        covariance.notes.append(f"{n_empty:,} absorbed levels are separated.")
    singletons = [int((counts[span] == 1).sum()) for span in factors]
    if sum(singletons):
        covariance.notes.append(
            f"{sum(singletons):,} levels are singletons, whose one row says nothing "
            "about the other columns."
        )
    if not ways:
        return covariance
    if (n_clusters := min(way.n_clusters for way in ways)) < 2:
        raise InferenceError("all rows that count lie in one cluster")
    # By way and term, the intercept first: the clusters that it rests on.
    supports = np.full((len(ways), len(counts) + 1), np.inf)
    supports[:, 1 + columns] = [way.n_with_nonzeros() for way in ways]
    k, is_nested = information.layout.n_contrasts, np.zeros(len(counts) + 1, bool)
    n_rows, rank = covariance.n_rows - sum(singletons), information.rank / k
    for span, n_singletons in zip(factors, singletons, strict=True):
        n_levels = int(np.count_nonzero(counts[span]))
        is_within = (supports[:, 1:][:, span] <= 1).all(axis=1).any()
        # A base has no column. Beside few other levels, it spans many clusters.
        if is_within and 2 * (n_levels + 1) >= n_clusters:
            is_nested[0] = is_nested[1:][span] = True  # the intercept is its base
            rank -= n_levels
        else:
            rank -= n_singletons
    factor = (n_rows - 1) / max(n_rows - max(rank, 1), 1)
    factor *= n_clusters / (n_clusters - 1)
    df = np.append(np.inf, counts - 1)
    if cov_type == "auto":
        terms = _terms_of_indicators(problem, factors)[columns]
        for way, own in zip(ways, supports, strict=True):
            if problem.fit_intercept:
                with_base = way.n_with_base(terms)
                own[0] = with_base.min(initial=np.inf)
                own[1 + columns] = np.minimum(own[1 + columns], with_base)
            is_few = own < min(_FEW, _FEW_SHARE * way.n_clusters)
            df[is_few] = np.minimum(df, own - 1)[is_few]
    df, is_nested, is_confined = (
        np.tile(by_term, k)[covariance.reported]
        for by_term in (df, is_nested, (supports <= 1).any(axis=0))
    )
    meat, most_df = factor * covariance.meat, n_clusters - 1.0
    covariance = covariance._replace(meat=meat, df=df, most_df=most_df)
    covariance = covariance.marked(is_nested, Status.NESTED)
    covariance = covariance.marked(is_confined, Status.CONFINED)
    is_estimated = covariance.status[covariance.reported] == Status.ESTIMATED
    has_fewer = (df[is_estimated] < min(_FEW - 1, most_df)).any()
    sizes = [way.n_clusters for way in ways]
    covariance.notes.insert(0, notes.of_clusters(sizes, bool(has_fewer)))
    return covariance.marked(covariance.variances() < 0, Status.NEGATIVE)


def _terms_of_indicators(problem: Problem, factors: list[slice]) -> Integers:
    """The first column of its factor, for a column that has one value besides 0."""
    summary, terms = problem.summary, np.arange(problem.n_columns)
    for span in factors:
        terms[span] = span.start
    # E[x²] P(x ≠ 0) ≥ E[x]², by Cauchy and Schwarz, with equality only then.
    squares = (summary.variance + summary.mean**2) * summary.density
    is_indicator = (squares <= (1 + 1e-9) * summary.mean**2) & (summary.density > 0)
    return np.where(is_indicator, terms, -1)


def _counted(
    part: Partition, reader: Reader, columns: Integers, codes: Any
) -> tuple[Any, ...]:
    """These columns' non-zeros, and then a `_Way` for each line of `codes`."""

    def of_blocks() -> Iterator[tuple[Any, ...]]:
        for place, batch in reader.blocks(part):
            counted = (reader.weights(batch) > 0) & ~reader.escaped(batch).all(axis=1)
            counts, X = counted.astype(float), batch.rows.matrix()[:, columns]
            if sparse.issparse(X):  # whose own comparison would sort each row
                X.data = (X.data != 0) * 1.0
            else:
                X = (X != 0) * 1.0
            members = (
                membership(way[place], way.max() + 1, counts).tocsr() for way in codes
            )
            yield counts @ X, *(_Way(one.sum(axis=1), one @ X) for one in members)

    return reduce(lambda *both: added(both), of_blocks())
