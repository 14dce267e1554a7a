"""The variance of Σ q z for independent rows, in the basis of an `Information`.

    classical   φ Σ variance z z'
    HC0, HC1    Σ q² z z', the second times n / (n − rank)
    HC3         Σ q² z z' / (1 − h)², with the leverage h = v z'H⁻¹z
    auto        Σ max(q² / (1 − h), h φ variance / 2) z z'

"auto" is HC2 (MacKinnon and White 1985). Its floor matters where a few discrete labels
happen to agree. A coefficient's variance is a sum over rows with expected shares a, so
it gets 1 / Σ a² − 1 degrees of freedom (Satterthwaite 1946): k − 1 for k equal rows.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from isgd.common.types import Floats
from isgd.data.design import cached_rows
from isgd.inference.information import Information, Squares, over_lines
from isgd.inference.lines import Lines
from isgd.solver.rows.partitions import Partitions

# No share exceeds its row's leverage, so rows below this add less than it to Σ a².
_SLIGHT = 0.01
# Closer to a leverage of 1, a residual is only the fit's own error.
_FITTED_EXACTLY = 1e-7


class Meat(NamedTuple):
    matrix: Floats
    df: Floats | float  # for each reported term
    # For a ridge's part in each unit's score: Σ weight · score, and Σ weight².
    cross: Floats
    squared_weight: float


class _Leverages(NamedTuple):
    basis: Floats
    inverse: Floats | None  # H⁻¹, if it keeps its digits and has no absorbed part
    inverse_sizes: Floats
    responses: Floats  # of each reported term to a line's z
    least: float  # the leverage from which shares are summed

    def of(self, lines: Lines) -> tuple[Floats, Floats]:
        """In the own columns, and in all; with several absorbed factors, nearly."""
        own = lines.curvature * self._forms(lines)
        if (k := lines.n_classes) > 1:
            return own, (own.reshape(-1, k).sum(axis=1) / (k - 1)).repeat(k)
        if not self.inverse_sizes.any():
            return own, own
        Z = lines.matrix
        shares = Z.data**2 * self.inverse_sizes.take(Z.indices)
        shares *= lines.curvature.repeat(np.diff(Z.indptr))
        logs = np.log1p(-np.minimum(shares, 1 - 1e-15))
        left = sparse.csr_array((logs, Z.indices, Z.indptr), Z.shape).sum(axis=1)
        return own, own - np.expm1(left)

    def _forms(self, lines: Lines) -> Floats:
        """‖basis' z‖². Short sparse rows look up their pairs in the inverse instead."""
        Z, forms = lines.matrix, np.empty(len(lines.weight))
        lengths = np.diff(Z.indptr) if sparse.issparse(Z) else np.array([Z.shape[1]])
        if self.inverse is None or 8 * (most := lengths.max()) > self.basis.shape[1]:
            for some, z in lines.times(self.basis):
                forms[some] = np.einsum("ij,ij->i", z, z)
            return forms
        size = cached_rows((most + 1) ** 2)
        for start in range(0, len(forms), size):
            some, stop = slice(start, start + size), min(start + size, len(forms))
            is_stored = np.arange(most + 1) < lengths[some, None]
            stored = slice(Z.indptr[start], Z.indptr[stop])
            z, at = np.zeros(is_stored.shape), np.full(is_stored.shape, Z.shape[1])
            z[is_stored], at[is_stored], z[:, -1] = Z.data[stored], Z.indices[stored], 1
            pairs = self.inverse.take(
                (at * len(self.inverse))[:, :, None] + at[:, None]
            )
            forms[some] = np.einsum("ij,ij->i", np.einsum("ijk,ik->ij", pairs, z), z)
        return forms

    def shares(self, lines: Lines, leverage: Floats) -> Floats:
        """Σ a and Σ a² for each term, before a is scaled to sum to 1."""
        rows = np.flatnonzero(leverage > self.least)
        sums = np.zeros((2, self.responses.shape[1]))
        size = 8 * cached_rows(sums.shape[1])
        for some in (rows[k : k + size] for k in range(0, len(rows), size)):
            a = lines.matrix[some] @ self.responses[:-1] + self.responses[-1]
            a *= a
            a *= lines.curvature[some, None]
            sums += a.sum(axis=0), np.einsum("ij,ij->j", a, a)
        return sums


def of_rows(
    data: Partitions, information: Information, cov_type: str, dispersion: float
) -> Meat:
    """For "classical" and "HC0"."""
    squares, scale = information.squares, dispersion * (cov_type == "classical")
    total, cross, square = data.total(
        over_lines, information.reader, _plain, squares, scale
    )
    return Meat(information.whitened(total), np.inf, cross @ information.basis, square)


def _plain(lines: Lines, _: slice, squares: Squares, scale: float) -> tuple[Any, ...]:
    weights = scale * lines.variance if scale else lines.score**2
    return squares.of(lines, weights), *_ridge_terms(lines)


def _ridge_terms(lines: Lines) -> tuple[Floats, float]:
    weight = lines.weight
    return lines.total(weight * lines.score), float(weight @ weight) / lines.n_classes


def by_leverage(
    data: Partitions,
    information: Information,
    cov_type: str,
    dispersion: float,
    loadings: Floats,
    has_ridge: bool,
) -> Meat:
    """For "auto" and "HC3". `loadings` lead from the basis to the reported terms."""
    basis, squares = information.basis, information.squares
    lengths = np.linalg.norm(loadings, axis=1)
    leverages = _Leverages(
        basis,
        basis @ basis.T if squares.basis is None and not squares.is_sparse else None,
        information.inverse_sizes,
        basis @ (loadings.T / np.where(lengths > 0, lengths, 1)),
        0.0 if has_ridge else _SLIGHT,  # without a ridge, Σ a is known to be 1
    )
    arguments = squares, leverages, cov_type, dispersion
    total, (first, second), cross, square = data.total(
        over_lines, information.reader, _adjusted, *arguments
    )
    df = np.where(second > 0, (first**2 if has_ridge else 1) / second - 1, np.inf)
    return Meat(information.whitened(total), df, cross @ basis, square)


def _adjusted(
    lines: Lines,
    _: slice,
    squares: Squares,
    leverages: _Leverages,
    cov_type: str,
    dispersion: float,
) -> tuple[Any, ...]:
    own, leverage = leverages.of(lines)
    left = np.where(leverage < 1 - _FITTED_EXACTLY, 1 - leverage, np.inf)
    weights = lines.score**2 / (left if cov_type == "auto" else left * left)
    floor = np.minimum(leverage, 1) * dispersion * lines.variance
    if lines.n_classes > 1:  # where a row's score is on one of its lines alone
        floor *= leverage
    if cov_type == "auto":
        weights = np.maximum(weights, floor / 2)
    weights = np.where(left < np.inf, weights, floor)
    return (
        squares.of(lines, weights),
        leverages.shares(lines, own),
        *_ridge_terms(lines),
    )
