"""The variance of Σ q z where rows are independent only between clusters.

One way, it is Σ u u' over the clusters' sums u (Liang and Zeger 1986). Two ways, it is
that of each, less that of their intersections (Cameron, Gelbach and Miller 2011).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd.common.types import Array, Data, Floats, Integers
from isgd.data.codes import of_integers
from isgd.data.columns import ColumnReader
from isgd.data.containers import is_table, unspelled_array
from isgd.data.factors import Factor
from isgd.inference.information import Information, over_lines
from isgd.inference.lines import Lines, Reader
from isgd.inference.meat import Meat
from isgd.solver.rows.partition import Partition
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


class Census(NamedTuple):
    """Of the rows that count."""

    nonzeros: Floats  # of each column
    is_confined: Array  # whether they all lie in one cluster, for each way and column
    n_clusters: list[int]


def census(data: Partitions, reader: Reader, codes: Integers | None) -> Census:
    codes = np.empty((0, 0), int) if codes is None else codes
    found = [one for part in data.map(_census, reader, codes) for one in part]
    nonzeros, lows, highs, seen = zip(*found, strict=True)
    n_clusters = [np.count_nonzero(np.any(way, 0)) for way in zip(*seen, strict=True)]
    is_confined = np.min(lows, axis=0) >= np.max(highs, axis=0)
    return Census(np.sum(nonzeros, axis=0), is_confined, [*map(int, n_clusters)])


def _census(part: Partition, reader: Reader, codes: Integers) -> list[tuple[Any, ...]]:
    found = []
    for place, batch in reader.blocks(part):
        counted = (reader.weights(batch) > 0) & ~reader.escaped(batch).all(axis=1)
        X, width = batch.rows.matrix(), batch.rows.n_columns
        rows, columns = (X if counted.all() else X[counted]).nonzero()
        lows, highs = np.full((2, len(codes), width), -1, codes.dtype)
        lows[:], seen = np.iinfo(codes.dtype).max, []
        for way, low, high in zip(codes, lows, highs, strict=True):
            own = way[place][counted]
            np.minimum.at(low, columns, entries := own.take(rows))
            np.maximum.at(high, columns, entries)
            seen.append(np.bincount(own, minlength=way.max() + 1) > 0)
        found.append((np.bincount(columns, minlength=width), lows, highs, seen))
    return found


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
        starts = np.arange(len(own) + 1, dtype=own.dtype)
        scores = sparse.csc_array((lines.score, own, starts), (size, len(own)))
        if basis is None:
            sums = scores.tocsr() @ lines.matrix
        else:
            sums = sum(scores[:, some] @ z for some, z in lines.times(basis))
        weight = np.bincount(own, lines.weight, size) / lines.n_classes
        found.append((sums, np.bincount(own, lines.score, size), weight))
    return tuple(found)
