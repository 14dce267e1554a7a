from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from isgd.common.types import Array, Floats, Integers
from isgd.data.storages import Csr

class Term:
    key: Any
    position: int
    index: dict[Any, int] | None
    levels: list[Any]
    size: int
    n_rows: int
    def __init__(self, key: object, has_levels: bool) -> None: ...
    def is_like(self, level: object) -> bool: ...
    def places_of(self, levels: list[Any]) -> Array: ...
    def columns_at(self, places: Array) -> Array: ...
    def place_of(self, column: int) -> int: ...

class Terms:
    fields: dict[Any, Term]
    crossed: list[Term]
    owners: list[Term]
    listed: set[Any]
    is_open: bool
    is_named: bool
    n_rows: int
    most_levels: int
    size: int
    def add_field(self, key: object, is_factor: bool) -> Term: ...
    def fill(self, term: Term, size: int) -> int: ...
    def extend(self, term: Term, levels: Iterable[object]) -> None: ...
    def truncate(self, size: int) -> int: ...
    def count(self, rows: Csr, weight: Floats | None) -> None: ...
    def order(self) -> Integers: ...
    def totals(self) -> Floats: ...
    def arrange(self, order: Integers, totals: Floats) -> None: ...
    def entries(
        self, event: dict[Any, Any], joins: bool
    ) -> tuple[Floats, Integers]: ...

class Link(IntEnum):
    IDENTITY = 0
    LOG = 1
    LOGIT = 2

class Events:
    can_predict: bool
    terms: Any
    width: int
    n_outputs: int
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...
    def unbind(self) -> None: ...
    def bind(
        self,
        model: object,
        terms: Terms | None,
        width: int,
        link: Link,
        classes: list[Any] | None,
    ) -> None: ...
    def bind_target(
        self,
        label_range: tuple[float, float],
        labels: dict[Any, tuple[float, float]] | None,
        declared: object,
        heaviest: float,
        takes_offset: bool,
        most_columns: int,
    ) -> None: ...
    def learn(
        self,
        x: object,
        y: object,
        sample_weight: object,
        offset: object,
        classes: object,
    ) -> bool | None: ...
    def learn_row(
        self,
        values: Floats,
        columns: Integers,
        y: float,
        weight: float,
        offsets: Floats | None,
    ) -> bool: ...
    def predict(self, x: object, offset: object, as_shares: bool) -> Any: ...
    def predict_row(
        self, values: Floats, columns: Integers, offsets: Floats | None, as_shares: bool
    ) -> Any: ...
