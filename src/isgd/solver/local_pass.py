"""One partition's implicit pass; anchored.pyx has the step and the table's layout."""

import math

import numpy as np

from isgd._aligned import aligned_zeros
from isgd._kernels import anchored
from isgd._types import Floats
from isgd.solver.messages import Frame, PassPlan, Sample, lane_width
from isgd.solver.partition import Partition
from isgd.solver.sampling import chosen_visits, runs, shuffle

_KEEP, _INVERSE_METRIC, _MOVE = range(3)
_MOST_SNAPSHOTS = 24


def local_pass(part: Partition, frame: Frame, plan: PassPlan, sample: Sample) -> Floats:
    """This partition's term of the round's move."""
    load = part.load(frame, sample.floor)
    rows, shares = chosen_visits(part, frame, sample, load)
    n_visits, (size, n_outputs) = len(rows), plan.gradient.shape
    if n_visits == 0:
        return np.zeros(plan.gradient.shape)
    fraction = load / sample.load
    stake = _stake(part, plan, fraction)
    time = _duration(plan, n_visits, fraction)
    index = part.index_of(plan.columns)

    width = n_outputs if part.is_dense else lane_width(n_outputs)
    n_fields = _MOVE + (2 if plan.low is None else 4) * width
    if part.is_dense:
        table = aligned_zeros(n_fields, lane_width(size + 1))
        records, counts = table.T[:size], np.full(size, float(n_visits))
    else:
        table = records = aligned_zeros(size, n_fields)
        counts = np.zeros(size)
        for batch, kept, some, _ in runs(part, rows, part.rows_a_call):
            anchored.count(
                batch, frame, index, kept.margins, some, part.scratch, counts
            )
    shuffle(part, rows, shares, sample.key + 1)
    move, drift, low, high = (
        records[:, _MOVE + k * width :][:, :n_outputs] for k in range(4)
    )
    records[:, _INVERSE_METRIC] = inverse_metric = 1 / plan.metric
    pace = (time * stake / fraction) * inverse_metric / np.maximum(counts, 1)
    records[:, _KEEP] = keep = 1 / (1 + pace * plan.l2)
    drift[:] = (keep * pace)[:, None] * plan.gradient
    if plan.low is not None:
        low[:], high[:] = plan.low, plan.high

    # The average favours late iterates; a few snapshots of them are enough.
    n_snapshots = min(n_visits // 200, n_visits * part.row_size // (12 * size))
    n_snapshots = max(
        min(n_snapshots, _MOST_SNAPSHOTS), n_visits // part.rows_a_call, 1
    )
    average, total = np.zeros(plan.gradient.shape), 0.0
    between_snapshots = -(-n_visits // n_snapshots)
    for batch, kept, some, place in runs(part, rows, between_snapshots):
        anchored.step(
            batch,
            frame,
            index,
            kept.margins,
            some,
            part.scratch,
            plan,
            shares[place],
            time / fraction,
            table,
        )
        done = place.stop
        if 3 * done > n_visits and (done % between_snapshots == 0 or done == n_visits):
            average += float(done * done) * move
            total += done * done
    average /= total
    if len(missed := np.flatnonzero(counts == 0)):
        average[missed] = -plan.gradient[missed] * inverse_metric[missed, None]
    return average * np.reshape(stake, (-1, 1))


def _duration(plan: PassPlan, n_visits: int, fraction: float) -> float:
    """The sum of the step sizes: what the slowest direction needs, within limits.

    Longer steps would be unstable, or add more noise than the average over all
    partitions' visits removes; this one has a `fraction` of them.
    """
    stable = (0.5 if plan.anchored else 2) * n_visits
    trace = max(plan.trace, 1e-300)
    longest = min(stable, 3 * math.sqrt(n_visits / fraction * trace)) / trace
    return min(max(12 / plan.slowest, longest / 4), longest)


def _stake(part: Partition, plan: PassPlan, fraction: float) -> Floats | float:
    """The partition's share of each column's curvature, which weighs its move."""
    if fraction == 1 or part.diagonal is None:
        return fraction
    own = part.diagonal
    if plan.columns is not None:
        own = np.append(own[plan.columns], own[-1])
    stake = np.full(len(own), fraction)
    return np.divide(own, plan.diagonal, out=stake, where=plan.diagonal > 0).clip(0, 1)
