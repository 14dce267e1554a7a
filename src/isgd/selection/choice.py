"""From the folds' scores along a path to one alpha."""

from typing import NamedTuple, Self

import numpy as np

from isgd.common.types import Floats

RULES = ["best", "1se"]


class Scores(NamedTuple):
    """For falling alphas. Higher is better."""

    by_fold: Floats
    mean: Floats
    error: Floats  # the standard error of the mean; NaN for one fold

    @classmethod
    @np.errstate(all="ignore")  # a score may be infinite
    def of(cls, by_fold: Floats, weights: list[float] | None) -> Self:
        """`weights` are the folds'."""
        mean = np.average(by_fold, axis=1, weights=weights)
        variance = np.average((by_fold - mean[:, None]) ** 2, axis=1, weights=weights)
        n_others = by_fold.shape[1] - 1
        return cls(by_fold, mean, np.sqrt(variance / (n_others or np.nan)))

    def chosen(self, rule: str) -> int:
        """The best, or the first that is within one standard error of it."""
        best = int(np.nanargmax(self.mean))
        if rule == "best" or not np.isfinite(self.error[best]):
            return best
        return int(np.argmax(self.mean >= self.mean[best] - self.error[best]))
