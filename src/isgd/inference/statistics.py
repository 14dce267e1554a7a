"""What a model keeps of its rows for inference, or why it keeps nothing."""

from typing import Any, NamedTuple, NoReturn, Self

from isgd.common import checks
from isgd.common.types import Floats, Integers, widened
from isgd.exceptions import InferenceError
from isgd.inference.covariance import COV_TYPES, Covariance
from isgd.inference.from_sums import covariance_of
from isgd.inference.lines import Model
from isgd.inference.sums import SandwichSums
from isgd.model.losses import Loss
from isgd.saving.checks import require_finite, saved_array

# Keys of the stored format.
_ENTRY, _COVARIANCE = "evidence", "covariance"
_SUMS = ("bread", "meat", "target", "lean", "score_sum", "shares")
_RIDGE = ("l2", "squared_scale", "fading")


class SandwichStatistics(NamedTuple):
    """`centre`, `l2` and `squared_scale` have a value for each column of X."""

    sums: SandwichSums
    centre: Floats
    n_rows: int  # of positive weight
    fit_intercept: bool
    streamed: bool
    largest_label: float
    l2: Floats
    squared_scale: Floats  # variance over share of non-zeros
    # Only in stored models, where `l2` is that of alpha="auto" and so must not hide
    # collinear or separating columns.
    fading: bool = False
    cov_type: str = "HC0"
    nonzeros: Floats | None = None  # rows that have each column; stored models lack it

    def covariance(self, loss: Loss, model: Model) -> Covariance:
        return covariance_of(self, loss, model[0][0], model[1][0])

    def widened(self, places: Integers, size: int) -> Self:
        """Its columns at `places`, among others that were 0 in every row."""
        return self._replace(
            sums=self.sums.widened(places, size),
            centre=widened(self.centre, places, size),
            l2=widened(self.l2, places, size),
            squared_scale=widened(self.squared_scale, places, size),
            nonzeros=None
            if self.nonzeros is None
            else widened(self.nonzeros, places, size),
        )

    def snapshot(self) -> dict[str, Any]:
        saved = self._asdict() | {"sums": dict(zip(_SUMS, self.sums, strict=True))}
        saved["ridge"] = {name: saved.pop(name) for name in _RIDGE}
        return {_ENTRY: saved}

    def check(self, n_columns: int) -> None:
        """Raise if a file's values are not those of such a model."""
        for array, blank in zip(self.sums, SandwichSums.zeros(n_columns), strict=True):
            saved_array("a sum for inference", array, blank.shape)
        for array in (self.centre, self.l2, self.squared_scale):
            require_finite("a column's term", saved_array("it", array, (n_columns,)))
        if self.nonzeros is not None:
            saved_array("nonzeros", self.nonzeros, (n_columns,))
        checks.choice("cov_type", self.cov_type, COV_TYPES)
        checks.whole("n_rows", self.n_rows, low=0)
        checks.number("largest_label", self.largest_label)


class Unavailable(NamedTuple):
    reason: str

    def covariance(self, loss: Loss, model: Model) -> NoReturn:
        raise InferenceError(self.reason)

    def snapshot(self) -> dict[str, Any]:
        return {} if self is NO_ROWS else {_ENTRY: self.reason}

    def check(self, n_columns: int) -> None:
        """Any reason will do."""


class AfterFit(NamedTuple):
    result: Covariance
    sums: SandwichStatistics | Unavailable  # from which a stream can go on

    @property
    def n_rows(self) -> int:
        return 0  # none that a stream has learned

    def covariance(self, loss: Loss, model: Model) -> Covariance:
        return self.result

    def snapshot(self) -> dict[str, Any]:
        return self.sums.snapshot() | {_COVARIANCE: self.result._asdict()}

    def check(self, n_columns: int) -> None:
        self.result.check(n_columns)
        self.sums.check(n_columns)


Inference = AfterFit | SandwichStatistics | Unavailable

NO_ROWS = Unavailable("the model has learned no rows with inference=True")
MISSED_ROWS = Unavailable(
    "some rows were learned with inference=False or in an interrupted call. Start "
    "again with inference=True"
)
RECENT_ROWS = (
    "the model favours recent rows, so it estimates no fixed coefficients. If the "
    "rows are sorted, shuffle them or use fit. To count all rows alike, set "
    "half_life=math.inf"
)


def restored(snapshot: dict[str, Any]) -> Inference:
    sums = _restored_sums(snapshot.get(_ENTRY))
    if (saved := snapshot.get(_COVARIANCE)) is None:
        return sums
    return AfterFit(Covariance(**saved), sums)


def _restored_sums(saved: Any) -> SandwichStatistics | Unavailable:
    if saved is None:
        return NO_ROWS
    if isinstance(saved, str):
        return Unavailable(saved)
    sums = saved["sums"]
    if "score_sum" not in sums:  # Σ c q z is about Σ c² q z Σ c / Σ c²
        total, of_squares = sums["shares"]
        sums = sums | {"score_sum": sums["lean"] * (total / (of_squares or 1))}
    saved = saved | {"sums": SandwichSums(*(sums[name] for name in _SUMS))}
    ridge = saved.pop("ridge")
    return SandwichStatistics(**saved, **ridge)
