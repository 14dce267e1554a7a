"""The variance of Σ q z where rows are independent only between clusters.

One way, it is Σ u u' over the clusters' sums u (Liang and Zeger 1986). Two ways, it is
that of each, less that of their intersections (Cameron, Gelbach and Miller 2011).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from isgd.common.types import Array, Data, Floats, Integers
from isgd.data.codes import of_integers
from isgd.data.columns import ColumnReader
from isgd.data.containers import is_table, unspelled_array
from isgd.data.factors import Factor
from isgd.inference.information import Information, over_lines
from isgd.inference.lines import Lines
from isgd.inference.meat import Meat
from isgd.solver.rows.partitions import Partitions


def cluster_codes(blocks: Sequence[Data], n_rows: int) -> Integers:
    """From the user's labels for consecutive rows, to a code for each way and row."""
    ways = list(zip(*map(_labels, blocks), strict=True))
    codes = np.array([_codes(way) for way in ways])
    if codes.shape[1] != n_rows:
        raise ValueError(
            f"clusters must have one label for each of X's {n_rows} rows, but it has "
            f"{codes.shape[1]}."
        )
    return codes


def _labels(labels: Data) -> list[Any]:
    if hasattr(labels, "to_frame") and not is_table(labels):  # keep its categories
        labels = labels.to_frame()
    if not is_table(labels):
        labels = unspelled_array(labels)
        labels = labels[:, None] if labels.ndim == 1 else labels
    if len(labels.shape) != 2 or labels.shape[1] not in (1, 2):
        raise ValueError(
            "clusters must have a label for each row, or two columns of them, but its "
            f"shape is {labels.shape}."
        )
    columns = ColumnReader(labels)
    return [columns.coded(j) for j in range(columns.n_columns)]


def _codes(blocks: Sequence[Any]) -> Array:
    """Labels are matched by value."""
    factor = Factor.merged("clusters", [Factor.of("clusters", b, None) for b in blocks])
    codes = np.concatenate([factor.codes("clusters", block) for block in blocks])
    if None in factor.levels:
        row = int((codes == factor.levels.index(None)).argmax())
        raise ValueError(f"clusters has a missing label in row {row}.")
    return codes


def membership(codes: Integers, n_clusters: int, values: Floats) -> Any:
    """A sparse matrix by cluster and row, with each row's value in its cluster."""
    starts = np.arange(len(codes) + 1, dtype=codes.dtype)
    return sparse.csc_array((values, codes, starts), (n_clusters, len(codes)))


def of_clusters(data: Partitions, information: Information, codes: Integers) -> Meat:
    """Without a small-sample factor."""
    ways, basis = [*codes], information.basis
    if len(ways) == 2:
        pairs = of_integers(ways[0].astype(np.int64) * (ways[1].max() + 1) + ways[1])
        ways.append(pairs.codes)
    # Where the columns' own sums would lose their digits, whiten each row first.
    by_rows = information.squares.basis
    found = data.total(over_lines, information.reader, _sums, ways, by_rows)
    rank, squared_weight = basis.shape[1], 0.0
    matrix, cross = np.zeros((rank, rank)), np.zeros(rank)
    for sign, (sums, ones, weight) in zip((1, 1, -1), found, strict=False):
        if sparse.issparse(sums) and sums.nnz < len(ones) * rank / 4:
            sums = sparse.hstack([sums, sparse.csr_array(ones[:, None])], "csr")
            own, moment = information.whitened(sums.T @ sums), weight @ sums @ basis
        else:
            if by_rows is None:
                sums = sums @ basis[:-1] + np.outer(ones, basis[-1])
            own, moment = sums.T @ sums, weight @ sums
        matrix, cross = matrix + sign * own, cross + sign * moment
        squared_weight += sign * float(weight @ weight)
    return Meat(matrix, np.inf, cross, squared_weight)


def _sums(
    lines: Lines, place: slice, ways: list[Integers], basis: Floats | None
) -> tuple[tuple[Any, Array, Array], ...]:
    """For each way and cluster: Σ q z without its 1, Σ q, and the weight."""
    found = []
    for way in ways:
        own, size = way[place].repeat(lines.n_classes), int(way.max()) + 1
        scores = membership(own, size, lines.score)
        if basis is None:
            sums = scores.tocsr() @ lines.matrix
        else:
            sums = sum(scores[:, some] @ z for some, z in lines.times(basis))
        weight = np.bincount(own, lines.weight, size) / lines.n_classes
        found.append((sums, np.bincount(own, lines.score, size), weight))
    return tuple(found)
