"""A frame or an array, column by column. Each is read once, when it is first needed."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from isgd.common.types import Array, Data, epsilon_of
from isgd.data import codes
from isgd.data.codes import Coded
from isgd.data.containers import (
    c_ordered_floats,
    column_names,
    is_table,
    real_array,
    unspelled_array,
)
from isgd.data.names import title_of


class ColumnReader:
    """Pass one to both `Encoding.learn` and `apply`, and strings are coded once."""

    def __init__(self, X: Data) -> None:
        self.names, self._frames = column_names(X), None
        if is_table(X):
            from isgd.data import frame_columns

            self._frames, self._columns = frame_columns, frame_columns.split(X)
        elif sparse.issparse(X):
            raise ValueError(
                "Categorical columns and interactions need a data frame or a dense "
                "array, but X is sparse."
            )
        elif (array := unspelled_array(X)).ndim != 2:
            raise ValueError(
                f"X must have rows and columns, but its shape is {array.shape}."
            )
        else:
            self._columns = [*(array.A if isinstance(array, np.matrix) else array).T]
        if not self._columns:
            raise ValueError("X has 0 feature(s) while a minimum of 1 is required.")
        self.n_rows, self.n_columns = len(self._columns[0]), len(self._columns)
        self._coded: dict[int, Coded] = {}
        self._numbers: dict[int, tuple[Array, float]] = {}

    @staticmethod
    def of(X: Data) -> "ColumnReader":
        return X if isinstance(X, ColumnReader) else ColumnReader(X)

    def label(self, j: int) -> object:
        return j if self.names is None else self.names[j]

    def title(self, j: int) -> str:
        return title_of(self.names, (j,))

    def position(self, option: str, key: Any) -> int:
        """Of a column that an option names. As in scikit-learn, 2 is the third."""
        if isinstance(key, Integral) and not isinstance(key, bool):
            found = [int(key)] if 0 <= int(key) < self.n_columns else []
        else:
            named = () if isinstance(key, bool | np.bool_) else self.names or ()
            found = [j for j, name in enumerate(named) if name == key]
        if len(found) != 1:
            raise ValueError(
                f"{option} lists {key!r}, but X has {len(found) or 'no'} such columns. "
                f"Give names, or positions from 0 to {self.n_columns - 1}."
            )
        return found[0]

    def kind(self, j: int) -> str:
        """What the column's type declares: "category", "text" or "other"."""
        return "other" if self._frames is None else self._frames.kind(self._columns[j])

    def coded(self, j: int) -> Coded:
        if j not in self._coded:
            read = codes.of_array if self._frames is None else self._frames.coded
            try:
                self._coded[j] = read(self._columns[j]).compacted()
            except (TypeError, NotImplementedError) as error:
                raise ValueError(f"{self.title(j)} holds no levels: {error}") from error
        return self._coded[j]

    def numbers(self, j: int) -> tuple[Array, float]:
        """Contiguous floats, in place if they are that already; and their epsilon."""
        if j not in self._numbers:
            if self._frames is None:
                values = real_array(self.title(j), self._columns[j])
            elif self.kind(j) == "category":
                raise ValueError(
                    f"{self.title(j)} is categorical, but it held numbers in training."
                )
            else:
                values = self._frames.numbers(self.label(j), self._columns[j])
            self._numbers[j] = c_ordered_floats(values), epsilon_of(values.dtype)
        return self._numbers[j]
