from typing import Any

from isgd.common.types import Floats

def with_columns(
    unknowns: Any, by_unknown: Floats, by_row: Floats, transposed: bool
) -> None: ...
def with_rows(rows: Any, lines: Floats, transposed: bool) -> Floats: ...
def expand(
    code: Any, y: Floats, share: Floats, margins: Floats
) -> tuple[float, Floats, Floats]: ...
