"""The covariance of a model's terms, and the intervals and tests that follow from it.

The *terms* are the intercept and then each column, for each class but the first.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, fdtrc, ndtri, stdtr, stdtrit

from isgd.common import checks
from isgd.common.types import Array, Floats, Integers
from isgd.exceptions import InferenceError
from isgd.inference.information import OUT_OF_RANGE
from isgd.saving.checks import require_indices, saved_array

COV_TYPES = ("auto", "classical", "HC0", "HC1", "HC3")
# With fewer degrees of freedom, one row decides a coefficient.
LEAST_DF = 0.5
# From here on, Student's t is the normal distribution to eight digits.
_NORMAL_DF = 1e9


class Status(IntEnum):
    """Of a term. The numbers are stored. From COLLINEAR on, it has no error."""

    ESTIMATED = 0
    BASE = 1  # 0 by definition
    PENALISED = 2  # only the ridge fixes it
    COLLINEAR = 3
    SEPARATING = 4
    THIN = 5
    CONFINED = 6
    NEGATIVE = 7
    # These are usual for fixed effects, so they bring no warning.
    NESTED = 8
    ABSORBED = 9


class WaldTest(NamedTuple):
    """b'V⁻¹b for `df` coefficients b. On large samples it is χ² if they are all 0."""

    statistic: float
    df: int
    pvalue: float


class Covariance(NamedTuple):
    """V = loadings meat loadings'. Only `status` has entries for absorbed terms."""

    status: Array
    loadings: Floats
    meat: Floats
    df: Floats  # of each term's t distribution
    null: Floats  # directions that the rows leave open, for columns of unit size
    n_rows: int
    notes: list[str]
    most_df: float = np.inf
    # For a prediction from few rows: the mean curvature, and q² over it.
    curvature: float = 0.0
    dispersion: float = 0.0
    deviances: dict[str, float] | None = None

    @property
    def reported(self) -> Array:
        return self.status != Status.ABSORBED

    @property
    def has_error(self) -> Array:
        """For each reported term."""
        return self.status[self.reported] < Status.COLLINEAR

    def variances(self) -> Floats:
        return np.einsum("ij,ij->i", self.loadings @ self.meat, self.loadings)

    def marked(self, where: Array, status: Status) -> "Covariance":
        """`where` is over the reported terms. Earlier faults and bases stay."""
        found = self.status.copy()
        is_open = self.has_error & (found[self.reported] != Status.BASE)
        found[np.flatnonzero(self.reported)[where & is_open]] = status
        return self._replace(status=found)

    def checked(self) -> "Covariance":
        if not np.isfinite(self.variances()[self.has_error]).all():
            raise InferenceError(OUT_OF_RANGE)
        thin = self.marked(self.df < LEAST_DF, Status.THIN)
        return thin._replace(df=np.clip(self.df, 1, self.most_df))

    def errors(self) -> Floats:
        """For each reported term, or NaN."""
        return np.where(
            self.has_error, np.sqrt(np.maximum(self.variances(), 0)), np.nan
        )

    def matrix(self) -> Floats:
        loadings = np.where(self.has_error[:, None], self.loadings, np.nan)
        matrix = loadings @ self.meat @ loadings.T
        return (matrix + matrix.T) / 2

    def columns(self, estimates: Floats, level: float) -> dict[str, Floats]:
        """Of a coefficient table, from the reported terms' estimates."""
        errors = self.errors()
        with np.errstate(all="ignore"):
            ratios = np.where((estimates == 0) & (errors == 0), 0.0, estimates / errors)
        ratios[self.status[self.reported] == Status.BASE] = np.nan
        reach = _quantile(self.df, level) * errors
        return {
            "coef": estimates,
            "std_error": errors,
            "statistic": ratios,
            "p_value": 2 * stdtr(np.minimum(self.df, _NORMAL_DF), -np.abs(ratios)),
            "lower": estimates - reach,
            "upper": estimates + reach,
        }

    def wald_test(self, terms: Integers, estimates: Floats) -> WaldTest:
        """That these reported terms are 0. With finite `df`, it is an F test."""
        if len(terms) > self.most_df:
            raise InferenceError(
                f"{self.most_df + 1:.0f} clusters are too few to test {len(terms)} "
                "coefficients at once"
            )
        # By QR, as the terms' own covariance may be singular to rounding.
        rotation, triangle = np.linalg.qr(self.loadings[terms].T)
        whitened = solve_triangular(triangle, estimates[terms], trans="T")
        variances, axes = np.linalg.eigh(rotation.T @ self.meat @ rotation)
        varies = variances > 1e-12 * variances[-1]
        statistic = float(((whitened @ axes)[varies] ** 2 / variances[varies]).sum())
        rank, df = int(varies.sum()), self.df[terms].min()
        if not rank:
            raise InferenceError("the fit is exact, so there is no noise to test by")
        if df < _NORMAL_DF:
            return WaldTest(statistic, rank, float(fdtrc(rank, df, statistic / rank)))
        return WaldTest(statistic, rank, float(chdtrc(rank, statistic)))

    def reach(self, products: Floats, level: float) -> Floats:
        """Half the width of a margin's interval, from (1, x) times [loadings null]."""
        u, free = np.hsplit(products, [len(self.meat)])
        variances = np.einsum("ij,ij->i", u @ self.meat, u)
        # A margin that rests on k rows gets 1 / k of the model's variance on top.
        modelled = np.einsum("ij,ij->i", u, u)
        variances += (
            self.dispersion * modelled * np.minimum(self.curvature * modelled, 1)
        )
        is_fixed = (np.abs(free) < 1e-5).all(axis=1) & (variances >= 0)
        return _quantile(self.most_df, level) * np.sqrt(
            np.where(is_fixed, variances, np.nan)
        )

    def check(self, n_columns: int) -> None:
        """Raise if a file's values are not those of such a model."""
        require_indices(
            "status", saved_array("status", self.status, (None,), np.int8), len(Status)
        )
        size, rank = int(self.reported.sum()), len(self.meat)
        if len(self.status) % (n_columns + 1):
            raise ValueError("the covariance belongs to another model")
        saved_array("loadings", self.loadings, (size, rank))
        saved_array("meat", self.meat, (rank, rank))
        saved_array("df", self.df, (size,))
        saved_array("null", self.null, (size, self.null.shape[1]))
        checks.whole("n_rows", self.n_rows)


def _quantile(df: Floats | float, level: float) -> Floats:
    tail = (1 - level) / 2
    return -np.where(
        df < _NORMAL_DF, stdtrit(np.minimum(df, _NORMAL_DF), tail), ndtri(tail)
    )


def with_ridge(meat: Floats, cross: Floats, square: float, shrinkage: Floats) -> Floats:
    """A unit of weight c adds its score less c `shrinkage` to the estimating equation.

    `cross` is Σ c · score, and `square` is Σ c².
    """
    half = np.outer(cross - square / 2 * shrinkage, shrinkage)
    return meat - half - half.T
