"""The Hessian H of a fit, with its ridge, in coordinates in which it is the identity.

Errors come from a `basis` W with W'H W = I, and never from H⁻¹ in the user's units. So
a timestamp or a polynomial of the calendar year costs half the digits, not all.

Absorbed columns are eliminated first. With H = [A B; B' C] and T = [−A⁻¹B; I], W is T
times a basis for T'H T (Frisch and Waugh 1933).
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd.common.factor import Factor
from isgd.common.types import Array, Floats, Integers
from isgd.exceptions import InferenceError
from isgd.inference.lines import Lines, Model, Reader
from isgd.solver.linear.elimination import Elimination
from isgd.solver.rows.partition import Partition, added
from isgd.solver.rows.partitions import Partitions

OUT_OF_RANGE = "their sums left the range of float64. Rescale X, y or sample_weight"
# A sum of squared columns keeps six digits up to this condition number.
_WELL_CONDITIONED = 1e10
# The elimination's relative damping, and the share of its squared residual left.
_DAMPING, _SOLVED = 1e-13, 1e-16
# The relative error of a column from which absorbed ones were eliminated.
_ELIMINATED = 1e-6


class Layout(NamedTuple):
    """From θ to the *terms*: for each output, the intercept and then each column."""

    centre: Floats
    own: Integers  # the entries of θ that are estimated and reported
    absorbed: Integers  # those that are only estimated
    rounding: Floats  # the relative error of each own entry's column
    n_contrasts: int = 1  # the classes but the first

    @property
    def size(self) -> int:
        return self.n_contrasts * (len(self.centre) + 1) + (self.n_contrasts > 1)

    def to_terms(self, thetas: Floats) -> Floats:
        """For each column of a matrix."""
        shape = self.n_contrasts, len(self.centre) + 1, thetas.shape[1]
        blocks = np.roll(thetas[: shape[0] * shape[1]].reshape(shape), 1, axis=1)
        blocks[:, 0] -= self.centre @ blocks[:, 1:]
        return blocks.reshape(shape[0] * shape[1], shape[2])

    def to_model(self, theta: Floats) -> Model:
        terms = self.to_terms(theta[:, None]).reshape(self.n_contrasts, -1)
        terms = np.pad(terms, ((int(self.n_contrasts > 1), 0), (0, 0)))
        return terms[:, 1:].copy(), terms[:, 0].copy()

    def selection(self) -> Floats:
        """A column for each own entry."""
        matrix = np.zeros((self.size, len(self.own)))
        matrix[self.own, np.arange(len(self.own))] = 1
        return matrix


class Whitening:
    """Of a matrix over the own entries. `diagonal` is that of all of H.

    `along` measures it in directions that are too flat for its sums, as in `Factor`.
    """

    def __init__(
        self,
        layout: Layout,
        matrix: Floats,
        diagonal: Floats,
        along: Callable[[Floats], Floats],
    ) -> None:
        squares = diagonal[layout.own]
        scale = 1 / np.sqrt(np.where(squares > 0, squares, 1))[:, None]
        matrix = matrix * scale * scale.T
        if not np.isfinite(matrix).all():
            raise InferenceError(OUT_OF_RANGE)
        factor = Factor(matrix, lambda basis: along(scale * basis), layout.rounding)
        root = factor.inverse_root()
        self.root, self.condition = scale * root, (root * root).sum(axis=1).max()
        report = layout.to_terms(layout.selection()) * scale.T
        # Directions of the terms that change no margin, and the terms that they move.
        null = report @ factor.null_space
        sizes = np.linalg.norm(report, axis=1)
        self.aliased: Array = np.linalg.norm(null, axis=1) > 1e-5 * sizes
        self.null = null * np.sqrt(diagonal[-1])  # for columns of about unit size


class Squares(NamedTuple):
    """How partitions sum w z z': as it is, or by rows in a `basis`."""

    basis: Floats | None = None
    is_sparse: bool = False

    def of(self, lines: Lines, weights: Floats) -> Any:
        if self.basis is not None:
            roots = np.sqrt(weights)[:, None]
            scaled = (z * roots[some] for some, z in lines.times(self.basis))
            return reduce(add, (z.T @ z for z in scaled))
        if self.is_sparse:
            return lines.rows.sparse_gram(lines.chosen, weights)
        return lines.rows.gram(lines.chosen, [weights])[0][0]


class Information:
    """`ridge` is a sparse matrix over θ."""

    def __init__(
        self, data: Partitions, reader: Reader, layout: Layout, ridge: Any = None
    ) -> None:
        self.reader, self.layout = reader, layout
        own, absorbed = layout.own, layout.absorbed
        squares = Squares(None, len(absorbed) > 0)
        matrix, self.gradient = data.total(_hessian, reader, squares)
        matrix = matrix if ridge is None else matrix + ridge
        diagonal, partialled = matrix.diagonal(), layout.selection()
        # 1 / A's diagonal, and 0 elsewhere.
        self.inverse_sizes = np.zeros(layout.size)
        self._absorbed = absorbed = absorbed[diagonal[absorbed] > 0]
        if len(layout.absorbed):
            self.inverse_sizes[absorbed] = 1 / diagonal[absorbed]
            rows = matrix[absorbed]
            self._elimination = Elimination(
                rows[:, absorbed],
                _DAMPING * diagonal[absorbed],
                lambda right: self.inverse_sizes[absorbed, None] * right,
            )
            sizes = np.sqrt(np.maximum(diagonal[own], 1e-300))
            solved = self._elimination.solve(rows[:, own].toarray() / sizes, _SOLVED)
            partialled[absorbed] = -solved * sizes
            matrix = partialled.T @ (matrix @ partialled)
            layout = layout._replace(rounding=np.maximum(layout.rounding, _ELIMINATED))
        else:
            matrix = matrix[np.ix_(own, own)]

        def spread(directions: Floats) -> Floats:
            """T times them."""
            basis = np.zeros((layout.size, directions.shape[1]))
            basis[own], basis[absorbed] = directions, partialled[absorbed] @ directions
            return basis

        def along(directions: Floats) -> Floats:
            basis = spread(directions)
            found = data.total(_hessian, reader, Squares(basis))[0]
            return found if ridge is None else found + basis.T @ (ridge @ basis)

        whitening = Whitening(layout, matrix, diagonal, along)
        self.aliased, self.null = whitening.aliased, whitening.null
        self.basis = spread(whitening.root)
        self.rank = self.basis.shape[1] + len(absorbed)
        # Where only the ridge curves H, it divides other sums' rounding twice.
        is_sound = whitening.condition ** (1 + (ridge is not None)) < _WELL_CONDITIONED
        self.squares = squares if is_sound else Squares(self.basis)

    def whitened(self, total: Any) -> Floats:
        """From a sum of `squares`."""
        if self.squares.basis is not None:
            return np.asarray(total)
        return np.asarray(self.basis.T @ (total @ self.basis))

    def newton_step(self) -> Model:
        """Without the ridge's gradient."""
        step, absorbed = self.basis @ (self.gradient @ self.basis), self._absorbed
        if len(absorbed):
            right = self.gradient[absorbed, None]
            step[absorbed] += self._elimination.solve(right, _SOLVED)[:, 0]
        return self.layout.to_model(step)


def over_lines(
    part: Partition, reader: Reader, term: Callable[..., Any], *args: Any
) -> Any:
    """The sum of term(lines, their rows' places, *args) over a partition's blocks."""
    terms = (term(reader.lines(one), at, *args) for at, one in reader.blocks(part))
    return reduce(lambda *both: added(both), terms)


def _hessian(part: Partition, reader: Reader, squares: Squares) -> tuple[Any, Floats]:
    def term(lines: Lines, _: slice) -> tuple[Any, Floats]:
        return squares.of(lines, lines.curvature), lines.total(lines.score)

    return over_lines(part, reader, term)


def ridge_matrix(layout: Layout, l2: Floats) -> Any:
    """Softmax's ridge holds all classes, so it couples their contrasts."""
    k = layout.n_contrasts
    coupling = np.eye(k) - (k > 1) / (k + 1)
    matrix = sparse.csr_array(sparse.kron(coupling, sparse.diags(np.append(l2, 0.0))))
    matrix.resize((layout.size, layout.size))
    return matrix
