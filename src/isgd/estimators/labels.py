"""Class labels of any type, and their weights."""

from collections.abc import Mapping

import numpy as np
from sklearn.utils import column_or_1d

from isgd.common import checks
from isgd.common.types import Array, Data, Floats
from isgd.data.containers import MISSING_REMEDY, is_missing, place, unspelled_array
from isgd.data.validation import MAX_COLUMNS

MAX_CLASSES = 10_000


def label_vector(y: Data, n_rows: int) -> Array:
    if y is None:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        where = place([int(np.argmax(y.mask))])
        raise ValueError(f"y is masked at {where}. {MISSING_REMEDY}")
    labels = np.asarray(unspelled_array(y))
    if labels.shape == (n_rows, 1):
        labels = column_or_1d(labels, warn=True)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"y must have one label for each of X's {n_rows} rows, "
            f"but its shape is {labels.shape}."
        )
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    if labels.dtype.kind in "mM" and (missing := np.isnat(labels)).any():
        raise _missing_label(int(missing.argmax()))
    # A StringDType may hold a marker for missing values, which shows among objects.
    return labels.astype(object) if hasattr(labels.dtype, "na_object") else labels


def _missing_label(row: int) -> ValueError:
    return ValueError(f"y has a missing label at {place([row])}. {MISSING_REMEDY}")


def encode_labels(y: Data, n_rows: int) -> tuple[Array, Floats]:
    """The sorted classes, and each row's position among them."""
    labels = label_vector(y, n_rows)
    classes, indices = (
        _two_classes(labels) or _counted_classes(labels) or _any_classes(labels)
    )
    if classes.dtype.kind == "f":
        if not np.isfinite(classes).all():
            where = place([int(np.isfinite(labels).argmin())])
            raise ValueError(f"y has NaN or infinity at {where}. {MISSING_REMEDY}")
        if (classes != np.floor(classes)).any():
            raise ValueError(
                "Unknown label type: y is continuous, but a classifier needs classes. "
                'For proportions use ISGDRegressor(loss="log_loss").'
            )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes; the limit is {MAX_CLASSES}.")
    return classes, indices


def declared_classes(classes: Data, known: Array | None) -> Array:
    """The stream's sorted classes. `known` are those of earlier calls, if any."""
    if classes is None:
        if known is None:
            raise ValueError(
                "The first call to partial_fit or learn_one needs classes=, with every "
                "label that the stream may hold."
            )
        return known
    labels = unspelled_array(
        [*classes] if isinstance(classes, set) else classes
    ).ravel()
    try:
        declared = encode_labels(labels, len(labels))[0] if len(labels) else labels
    except ValueError as error:
        raise ValueError(f"classes cannot serve as labels: {error}") from error
    if len(declared) < 2:
        raise ValueError(f"classes needs at least two labels, got {declared}.")
    if known is not None and declared.tolist() != known.tolist():
        raise ValueError(f"classes is {declared}, but the model has {known}.")
    return declared if known is None else known


def class_indices(y: Data, n_rows: int, classes: Array) -> Floats:
    """Each row's position among the declared classes."""
    if n_rows == 0 and np.size(y) == 0:
        return np.empty(0)
    present, indices = encode_labels(y, n_rows)
    position = {label: k for k, label in enumerate(classes.tolist())}
    found = [position.get(label, -1) for label in present.tolist()]
    if found == list(range(len(found))):
        return indices
    positions = np.array(found, np.float64)[indices.astype(np.intp)]
    if min(found) < 0:
        row = int(positions.argmin())
        label = present.tolist()[int(indices[row])]
        raise ValueError(f"y has {label!r} at row {row}, which is not in {classes}.")
    return positions


def outputs_for(classes: Array, n_columns: int) -> int:
    """The margins of a row: one for two classes, or else one for each."""
    n_outputs = len(classes) if len(classes) > 2 else 1
    if n_columns * n_outputs > MAX_COLUMNS:
        raise ValueError(
            f"{n_columns} columns times {n_outputs} classes is more than the limit of "
            f"{MAX_COLUMNS} coefficients."
        )
    return n_outputs


def _two_classes(labels: Array) -> tuple[Array, Floats] | None:
    """The usual case, without a sort."""
    if labels.dtype.kind not in "biuf":
        return None
    classes = np.array([labels.min(), labels.max()])
    second = labels == classes[1]
    if np.count_nonzero(second) + np.count_nonzero(labels == classes[0]) != len(labels):
        return None
    return classes, second.astype(np.float64)


def _counted_classes(labels: Array) -> tuple[Array, Floats] | None:
    """Small whole numbers need no sort either."""
    if labels.dtype.kind not in "iuf" or not 0 <= labels.min() < labels.max() < 2**12:
        return None
    numbers = labels.astype(np.intp, copy=False)
    if labels.dtype.kind == "f" and (numbers != labels).any():
        return None
    is_class = np.bincount(numbers) > 0
    positions = is_class.cumsum() - 1.0
    return np.flatnonzero(is_class).astype(labels.dtype), positions.take(numbers)


def _any_classes(labels: Array) -> tuple[Array, Floats]:
    if labels.dtype.kind != "O":
        classes = np.unique(labels)
        return classes, classes.searchsorted(labels).astype(np.float64)
    distinct = set(labels)
    if missing := {id(label) for label in distinct if is_missing(label)}:
        row = next(i for i, label in enumerate(labels) if id(label) in missing)
        raise _missing_label(row)
    try:
        ordered = sorted(distinct)
    except TypeError as error:
        raise ValueError(f"y mixes labels of different types: {error}.") from error
    position = {label: k for k, label in enumerate(ordered)}
    indices = np.fromiter(map(position.get, labels), np.float64, len(labels))
    return np.array(ordered, object if isinstance(ordered[0], str) else None), indices


@np.errstate(all="ignore")  # times_class refuses what overflows
def fit_factors(
    class_weight: object, classes: Array, indices: Floats, weight: Floats | None
) -> Floats | None:
    """Each class's factor, given all the rows of a fit.

    A class may have no weight, as in a bootstrap draw. It is then never predicted.
    """
    factors = None
    if class_weight is not None or weight is not None:
        totals = class_totals(indices, weight, len(classes))
        if not totals.any():
            raise ValueError("sample_weight is zero for every row.")
        factors = class_factors(class_weight, classes, totals)
        if factors is not None and not (totals * factors).any():
            raise ValueError("class_weight is zero for every class that has rows.")
    if len(classes) < 2:
        raise ValueError(
            "A classifier needs rows of at least two classes, but y has only one class."
        )
    return factors


def class_totals(indices: Floats, weight: Floats | None, n_classes: int) -> Floats:
    return np.bincount(indices.astype(np.intp), weight, n_classes).astype(np.float64)


def times_class(
    factors: Floats | None, indices: Floats, weight: Floats | None
) -> Floats | None:
    """Each row's weight times its class's factor."""
    if factors is None:
        return weight
    by_row = factors[indices.astype(np.intp)]
    if weight is not None:
        with np.errstate(over="ignore"):
            by_row *= weight
    if not np.isfinite(by_row).all():
        raise ValueError("sample_weight times class_weight overflows. Rescale them.")
    return by_row


def class_factors(
    class_weight: object, classes: Array, totals: Floats | None
) -> Floats | None:
    """Each class's factor, given the total weight of its rows. A stream has none."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        if totals is None:
            raise ValueError(
                'class_weight="balanced" needs all the labels at once, which '
                "partial_fit never has. Pass a dict of weights instead."
            )
        even = totals.sum() / np.count_nonzero(totals)
        return np.divide(even, totals, out=np.ones(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be None, "balanced" or a dict, got {class_weight!r}.'
        )
    labels = classes.tolist()
    # A fold may lack a class, so stray keys are an error only beside unweighted labels.
    unnamed = [label for label in labels if label not in class_weight]
    if unnamed and len(labels) - len(unnamed) < len(class_weight):
        raise ValueError(
            f"class_weight names labels that y lacks, and leaves out {unnamed}."
        )
    return np.array(
        [checks.number("class_weight", class_weight.get(label, 1)) for label in labels]
    )
