"""What every suite shares: its options, the clock, the memory gauge and the table."""

import platform
import re
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
"""One line of a table. The first entry is "case"."""


@dataclass(frozen=True)
class Options:
    """The command line, as a suite sees it."""

    quick: bool = False
    data: Path | None = None
    cache: Path | None = None
    only: tuple[str, ...] = ()
    alone: bool = False

    def wants(self, case: str) -> bool:
        """Whether the case's name holds every `--only` text."""
        return all(text in case for text in self.only)


@dataclass
class Measurement:
    """A call's best time, the memory it needed and what it returned."""

    seconds: float
    peak_bytes: int
    result: Any

    @property
    def megabytes(self) -> float:
        """Peak memory in MB."""
        return self.peak_bytes / 1e6


def cpu() -> str:
    """The processor's name, with its family and model where Linux gives them."""
    file = Path("/proc/cpuinfo")
    text = file.read_text() if file.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.M))
    if len(fields) < 3:
        return platform.processor() or platform.machine()
    return "{model name}, family {cpu family}, model {model}".format_map(fields)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def traced(call: Callable[[], Any]) -> Measurement:
    """Measure one call. Memory counts arrays and objects, not a C library's malloc."""
    tracemalloc.start()
    try:
        seconds, result = timed(call)
        return Measurement(seconds, tracemalloc.get_traced_memory()[1], result)
    finally:
        tracemalloc.stop()


def race(*calls: Callable[[], Any], seconds: float = 0.5) -> list[Measurement]:
    """Run the calls in turn, so that noise hits all alike, and keep their best times.

    After a round that traces memory come one to twenty more, until `seconds` have
    passed.
    """
    best = [traced(call) for call in calls]
    deadline = time.perf_counter() + seconds
    for _ in range(20):
        for measurement, call in zip(best, calls, strict=True):
            measurement.seconds = min(measurement.seconds, timed(call)[0])
        if time.perf_counter() > deadline:
            break
    return best


def best_times(*calls: Callable[[], Any], seconds: float = 0.1) -> list[Measurement]:
    """A quicker `race`, without memory. The calls run in turn until each has had time.

    That is `seconds`, or up to five times as much for the first four runs.
    """
    best = [Measurement(taken, 0, result) for taken, result in map(timed, calls)]
    for done in range(1, 21):
        for measurement, call in zip(best, calls, strict=True):
            if done * measurement.seconds < seconds * (5 if done < 4 else 1):
                measurement.seconds = min(measurement.seconds, timed(call)[0])
    return best


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
    return "-" if value is None else str(value)


def _line(columns: list[str], cells: Iterable[object]) -> str:
    case, *rest = map(_cell, cells)
    padded = (
        cell.rjust(max(len(name), 9))
        for name, cell in zip(columns[1:], rest, strict=True)
    )
    return "  ".join([case.ljust(46), *padded])


def printed(rows: Iterable[Row]) -> Iterator[Row]:
    """Print rows as they arrive, under a new header whenever the columns change."""
    columns: list[str] = []
    for row in rows:
        if list(row) != columns:
            columns = list(row)
            print(f"\n{_line(columns, columns)}")
        print(_line(columns, row.values()), flush=True)
        yield row
