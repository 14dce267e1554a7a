"""The names of terms, and of coefficients: "age", "area=B" and "area=B:age"."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from isgd.data.factors import Pairs

if TYPE_CHECKING:
    from isgd.data.encoding import Encoding


class FeatureNames(Sequence[str]):
    """One for each coefficient, spelled only when it is asked for."""

    def __init__(self, encoding: "Encoding") -> None:
        self._encoding = encoding

    def __len__(self) -> int:
        return self._encoding.n_columns

    def __getitem__(self, index: Any) -> Any:
        if isinstance(found := range(len(self))[index], range):
            return [self[column] for column in found]
        k = bisect_right(starts := self._encoding.starts, found) - 1
        return self._spelled(k, slice(found - starts[k], found - starts[k] + 1))[0]

    def __iter__(self) -> Any:
        for k in range(len(self._encoding.terms)):
            yield from self._spelled(k, slice(None))

    def _spelled(self, k: int, some: slice) -> list[str]:
        encoding = self._encoding
        levels, sides = encoding.levels_of(term := encoding.terms[k]), []
        size = len(range(1 if levels is None else len(levels))[some])
        for side, j in enumerate(term):
            name = f"x{j}" if encoding.names is None else str(encoding.names[j])
            if j not in encoding.factors:
                sides.append([name] * size)
                continue
            known = encoding.factors[j].levels
            if isinstance(levels, Pairs):
                shown = [known[at] for at in (levels.left, levels.right)[side][some]]
            else:
                shown = known[some]
            sides.append([spelled(name, one) for one in shown])
        return [*map(":".join, zip(*sides, strict=True))]


def spelled(name: str, level: object) -> str:
    return f"{name}={'<missing>' if level is None else level}"


def title_of(names: Sequence[object] | None, term: tuple[int, ...]) -> str:
    """What a message calls a column, or the interaction of two."""
    labels = " and ".join(repr(j if names is None else names[j]) for j in term)
    return f"X's column {labels}" if len(term) == 1 else f"The interaction of {labels}"
