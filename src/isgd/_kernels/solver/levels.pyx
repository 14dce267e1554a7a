"""Count and translate codes: signed integers of any size, from -1 to the last level."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint64_t

import numpy as np

from ..common.arrays cimport address_of, doubles, indices

ctypedef fused Code:
    int8_t
    int16_t
    int32_t
    int64_t

cdef enum:
    FEW = 512  # levels that keep four sums each, as in table_product.pxi

cdef struct Job:  # arrays by level have the code -1 first
    Py_ssize_t n_rows
    uint64_t n_levels
    const double* weights
    double* totals
    Py_ssize_t turns  # 4 or 1
    const int32_t* lookup  # NULL: count
    int32_t* out


cdef inline void count(const Code* codes, Job job, Py_ssize_t turns) noexcept nogil:
    cdef Py_ssize_t i, k, whole = job.n_rows & ~3
    cdef double* sums = job.totals + turns
    cdef const double* w = job.weights
    for i in range(0, whole, 4):
        for k in range(4):
            sums[codes[i + k] * turns + k % turns] += w[i + k] if w else 1.0
    for i in range(whole, job.n_rows):
        sums[codes[i] * turns] += w[i] if w else 1.0


cdef int first_unchanged(const int32_t* lookup, Py_ssize_t last) noexcept nogil:
    """0, or 1 beside a base, if the codes before it become -1 and all others stay."""
    cdef Py_ssize_t j, first = last >= 0 and lookup[1] < 0
    for j in range(first, last + 1):
        if lookup[j + 1] != j:
            return -1
    return first if lookup[0] < 0 else -1


cdef bint run(const Code* codes, Job job) noexcept nogil:
    """False if a code is out of range."""
    cdef Py_ssize_t i
    cdef Code low = 0, high = -1
    for i in range(job.n_rows):
        low, high = min(low, codes[i]), max(high, codes[i])
    if low < -1 or <uint64_t>high + 1 > job.n_levels:
        return False
    low = first_unchanged(job.lookup, high) if job.lookup else -1
    if low >= 0:
        for i in range(job.n_rows):
            job.out[i] = codes[i] if codes[i] >= low else -1
    elif job.lookup:
        for i in range(job.n_rows):
            job.out[i] = job.lookup[<Py_ssize_t>codes[i] + 1]
    elif job.turns == 4:
        count(codes, job, 4)
    else:
        count(codes, job, 1)
    return True


cdef dispatch(codes, Job job):
    if codes.dtype.kind != "i" or not (codes.dtype.isnative and codes.flags.aligned):
        codes = codes.astype(np.int64)
    codes = np.ascontiguousarray(codes)
    cdef void* start = address_of(codes)
    cdef Py_ssize_t itemsize = codes.itemsize
    cdef bint is_valid
    with nogil:
        if itemsize == 1:
            is_valid = run(<const int8_t*>start, job)
        elif itemsize == 2:
            is_valid = run(<const int16_t*>start, job)
        elif itemsize == 4:
            is_valid = run(<const int32_t*>start, job)
        else:
            is_valid = run(<const int64_t*>start, job)
    if not is_valid:
        raise ValueError("A categorical column has a code that stands for no level.")


def totals(codes, Py_ssize_t n_levels, weight):
    """The weight of the code -1, and then of each level."""
    cdef Py_ssize_t n = len(codes), turns = 4 if n_levels <= min(FEW, n // 16) else 1
    sums = np.zeros((n_levels + 1) * turns)
    cdef double* cells = doubles(sums, 0)
    dispatch(codes, Job(n, n_levels, doubles(weight, n), cells, turns, NULL, NULL))
    return sums if turns == 1 else sums.reshape(-1, turns).sum(axis=1)


def translated(codes, lookup, out=None):
    """lookup[codes + 1], as int32."""
    cdef Py_ssize_t n = len(codes)
    out = np.empty(n, np.int32) if out is None else out
    cdef const int32_t* new = indices(lookup, 1)
    dispatch(codes, Job(n, len(lookup) - 1, NULL, NULL, 1, new, indices(out, n)))
    return out
