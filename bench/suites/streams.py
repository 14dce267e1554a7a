"""One untuned pass of partial_fit: accuracy, sparsity, speed and memory."""

from collections.abc import Iterator

from bench.harness import Options, Row
from bench.streaming import accuracy, in_order, sparsity, speed


def run(options: Options) -> Iterator[Row]:
    """Yield six tables. That of non-zeros needs text sets from `--data`."""
    yield from in_order.progressive_losses(options)
    yield from accuracy.gaps(options)
    yield from accuracy.held_out_losses(options)
    yield from sparsity.nonzeros(options)
    yield from speed.speeds(options)
    yield from speed.long_stream(options)
