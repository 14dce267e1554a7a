"""What a model asks of its saved parts before a kernel may see them."""

import numpy as np

from isgd.common.types import Array


def saved_array(
    name: str, value: object, shape: tuple[int | None, ...], dtype: object = np.float64
) -> Array:
    """`value`, if it has this type and shape. None stands for any length above 0."""
    if not (
        isinstance(value, np.ndarray)
        and value.dtype == dtype
        and value.ndim == len(shape)
        and all(
            length > 0 if expected is None else length == expected
            for length, expected in zip(value.shape, shape, strict=True)
        )
    ):
        raise ValueError(f"{name} has the wrong type or shape")
    return value


def saved_records(name: str, value: object, dtype: object) -> Array:
    """A vector of any length, 0 included."""
    return saved_array(name, value, (np.size(value),), dtype)  # type: ignore[arg-type]


def saved_names(names: object, n_columns: int) -> list[object] | None:
    if names is None or (isinstance(names, list) and len(names) == n_columns):
        return names
    raise ValueError("the column names do not match the columns")


def require_finite(name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} is not finite")


def require_indices(name: str, values: Array, stop: float) -> None:
    """Whole numbers from 0 to below `stop`."""
    if not ((values >= 0) & (values < stop) & (values == np.floor(values))).all():
        raise ValueError(f"{name} is out of range")
