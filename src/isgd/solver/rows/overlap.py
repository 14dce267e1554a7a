"""Sums over the same rows under several weights, as folds have them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isgd.common.types import Floats, Integers
from isgd.solver.rows.partitions import Each

_LEAST_ROWS = 100  # in a piece, on average; shorter ones cost more than they save


class Overlap:
    """Rows that the same folds hold form a piece, which is summed only once."""

    def __init__(self, weights: Sequence[Floats]) -> None:
        self.weights = weights
        self._pieces: list[tuple[Integers, int, Floats]] = []
        if len(weights) == 1 or not self._split():
            own = np.eye(len(weights))
            self._pieces = [(w.nonzero()[0], k, own[k]) for k, w in enumerate(weights)]

    def _split(self) -> bool:
        """Whether pieces will do."""
        weights = self.weights
        pattern = np.zeros(len(weights[0]), np.min_scalar_type(2 ** len(weights)))
        for weight in weights:
            pattern = 2 * pattern + (weight > 0)
        order = np.argsort(pattern, kind="stable")
        order = order[pattern[order] > 0]
        pieces = np.split(order, np.flatnonzero(np.diff(pattern[order])) + 1)
        return len(pieces) * _LEAST_ROWS <= len(order) and all(map(self._add, pieces))

    def _add(self, rows: Integers) -> bool:
        """If on these rows all weights are multiples of one, as without repeats."""
        first = np.array([weight[rows[0]] for weight in self.weights])
        base = self.weights[k := int(first.argmax())][rows]
        self._pieces.append((rows, k, multiples := first / first[k]))
        return all(
            np.allclose(weight[rows], multiple * base, rtol=1e-14, atol=0)
            for weight, multiple in zip(self.weights, multiples, strict=True)
        )

    def totals(
        self, total: Callable[[Integers, Floats], Floats], each: Each
    ) -> list[Floats]:
        """For each weight, the sum that `total(rows, their weights)` gives."""

        def of_piece(piece: tuple[Integers, int, Floats]) -> Floats:
            return total(piece[0], self.weights[piece[1]][piece[0]])

        sums: list[Any] = [0.0] * len(self.weights)
        for start in range(0, len(self._pieces), 8):  # which bounds the memory
            pieces = self._pieces[start : start + 8]
            for (*_, multiples), part in zip(
                pieces, each(of_piece, pieces), strict=True
            ):
                for k in np.flatnonzero(multiples):
                    sums[k] += multiples[k] * part
        return sums
