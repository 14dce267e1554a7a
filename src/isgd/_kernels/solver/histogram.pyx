"""Weighted histograms of chosen columns, or of their distances above 0 from a centre.

A column's bins share out the floats in its bracket evenly by their bits. A bin holds
its weight, its least value and its largest.
"""

from libc.math cimport fabs
from libc.stdint cimport uint64_t

from ..common.arrays cimport doubles
from .centred cimport Selection, selection_of
from ..common.elementary cimport Bits
from ..common.rows cimport Batch, DenseRow, Row, batch_of, read_row, weight_at


cdef struct Bin:
    double weight
    double least
    double most

cdef struct Bracket:
    uint64_t first
    uint64_t length
    int shift

cdef struct Job:
    Batch batch
    Selection columns
    const double* centre  # NULL: count the values themselves
    Bracket* brackets
    Bin* bins
    Py_ssize_t n_bins


cdef inline uint64_t rank_of(double value) noexcept nogil:
    """Integers in the order of the values."""
    cdef Bits bits
    bits.real = value
    return bits.integer ^ (-(bits.integer >> 63) | 1ULL << 63)


cdef inline void count(
    const Job* job, Py_ssize_t k, double value, double weight
) noexcept nogil:
    if job.centre:
        value = fabs(value - job.centre[k])
    cdef uint64_t rank = rank_of(value) - job.brackets[k].first
    cdef Bin* bin
    if rank <= job.brackets[k].length:
        bin = job.bins + k * job.n_bins + (rank >> job.brackets[k].shift)
        bin.weight += weight
        bin.least, bin.most = min(bin.least, value), max(bin.most, value)


cdef Py_ssize_t run(const Row* kind, Job* shared_job) noexcept nogil:
    cdef Job job = shared_job[0]
    cdef Row row
    cdef Py_ssize_t i, k, slot
    cdef double weight
    for i in range(job.batch.X.n_rows):
        weight = weight_at(&job.batch, i)
        if weight == 0:
            continue
        read_row(&row, &job.batch.X, i)
        if Row in DenseRow:
            for k in range(job.columns.size):
                if row.values[job.columns.index[k]] != 0:
                    count(&job, k, row.values[job.columns.index[k]], weight)
        else:
            for k in range(row.size):
                slot = job.columns.index[row.columns[k]]
                if slot >= 0 and row.values[k] != 0:
                    count(&job, slot, row.values[k], weight)
    return 0


include "../common/dispatch.pxi"


cdef object prepare(Job* job, centre, low, high, bins):
    """Returns the memory of the brackets, which the caller must keep."""
    cdef Py_ssize_t k, size = len(low)
    cdef const double* lows = doubles(low, size)
    cdef const double* highs = doubles(high, size)
    cdef Bracket* bracket
    room = bytearray(size * sizeof(Bracket))
    job.centre, job.brackets = doubles(centre, size), <Bracket*><char*>room
    job.n_bins = bins.shape[1]
    job.bins = <Bin*>doubles(bins, 3 * size * job.n_bins)
    for k in range(size):
        bracket = job.brackets + k
        bracket.first = rank_of(lows[k])
        bracket.length = rank_of(highs[k]) - bracket.first
        while bracket.length >> bracket.shift >= <uint64_t>job.n_bins:
            bracket.shift += 1
    return room


def add_non_zeros(batch, index, centre, low, high, bins):
    """`bins` has the shape (chosen columns, at least 2, 3)."""
    cdef Job job
    job.batch = batch_of(batch)
    job.columns = selection_of(None, index, len(low), &job.batch.X)
    _room = prepare(&job, centre, low, high, bins)
    with nogil:
        dispatch(job.batch.X.storage, &job)


def add_zeros(weight, centre, low, high, bins):
    """`weight` is that of each column's zeros, which sparse rows leave out."""
    cdef Job job
    cdef Py_ssize_t k
    cdef const double* weights = doubles(weight, len(low))
    _room = prepare(&job, centre, low, high, bins)
    for k in range(len(low)):
        if weights[k] > 0:
            count(&job, k, 0, weights[k])
