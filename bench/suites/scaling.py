"""Threads, memory maps and Dask: accuracy on sorted partitions, speed and memory."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Options, Row
from bench.scaling import accuracy, cluster, local


def run(options: Options) -> Iterator[Row]:
    """Yield four tables. Unlike the other suites, this one uses two cores."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from local.speed_ups(options)
        yield from local.mapped_memory(options, folder)
        with cluster.two_workers() as client:
            yield from accuracy.sorted_partitions(options, folder)
            yield from cluster.against_dask_ml(options, folder, client)
