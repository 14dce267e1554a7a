# Rows of the Hessian Z' C Z, for a BATCH of unknowns that join the Cholesky factor.

from libc.stdint cimport int64_t

from ..common.lanes cimport Lanes, load, splat, store
from ..common.rows cimport Csr64, Dense64, column
from .unknowns cimport BATCH, Line, read_line, sparse_dots


cdef enum:
    GROUP = 4  # lines that are multiplied by the BATCH at once


cdef void tabulate(
    const Line* kind, Job* job, Py_ssize_t j, double* table, bint own, double factor
) noexcept nogil:
    """Write factor c z into one lane of the table; for softmax, factor (own - p) z."""
    cdef Line line
    cdef Py_ssize_t i, k, first = read_line(&line, &job.unknowns, j)
    for k in range(line.size):
        i = column(&line, k)
        table[i * BATCH] = factor * line.values[k] * (
            job.curvature[i] if not job.shares
            else complement(job, first, i) if own
            else -job.shares[first + i]
        )


cdef inline void batch_dots(
    const Line* lines, const double* weights, const double* table, double* out
) noexcept nogil:
    """Of each line with each lane of the table. `weights` may be NULL."""
    cdef Py_ssize_t a, i
    cdef Lanes[GROUP][2] sums
    cdef Lanes left, right, z
    if Line is Csr64:
        for a in range(GROUP):
            sparse_dots(&lines[a], weights, table, out + BATCH * a)
    else:
        for a in range(GROUP):
            sums[a][0] = sums[a][1] = splat(0)
        for i in range(lines.size):  # dense lines share each load of the table
            left, right = load(table + BATCH * i), load(table + BATCH * i + 4)
            if weights:
                left, right = left * splat(weights[i]), right * splat(weights[i])
            for a in range(GROUP):
                z = splat(lines[a].values[i])
                sums[a][0] += z * left
                sums[a][1] += z * right
        for a in range(GROUP):
            store(out + BATCH * a, sums[a][0])
            store(out + BATCH * a + 4, sums[a][1])


cdef void multiply_class(
    const Line* kind, Job* job, Py_ssize_t count, Py_ssize_t k
) noexcept nogil:
    """The table by the unknowns of class k, of which the last `count` are its own."""
    cdef Line[GROUP] lines
    cdef Py_ssize_t[GROUP] places
    cdef double[GROUP * BATCH] entries
    cdef Py_ssize_t a, b, t, first = 0, n_lines = 0, size = job.factor.size + count
    cdef const int64_t* outputs = job.unknowns.outputs
    for b in range(size):
        if not outputs or outputs[job.basis[b]] == k:
            first = read_line(&lines[n_lines], &job.unknowns, job.basis[b])
            places[n_lines] = b
            n_lines += 1
        if n_lines < (GROUP if b < size - 1 else 1):
            continue
        for a in range(n_lines, GROUP):
            lines[a] = lines[0]
            lines[a].size = 0
        if outputs:
            batch_dots(&lines[0], job.curvature + first, job.table, entries)
        else:
            batch_dots(&lines[0], NULL, job.table, entries)
        for a in range(n_lines):
            for t in range(count):
                job.room[t * job.factor.stride + places[a]] = entries[a * BATCH + t]
        n_lines = 0


cdef void multiply(const Line* kind, Job* job, Py_ssize_t count) noexcept nogil:
    """Put the Hessian's rows for the next `count` of the basis in the room."""
    cdef Py_ssize_t k, t
    cdef const int64_t* new = job.basis + job.factor.size
    cdef const int64_t* outputs = job.unknowns.outputs
    for k in range(job.n_classes):
        for t in range(count):
            if k == 0 or 0 <= k - outputs[new[t]] <= 1:
                tabulate(
                    kind, job, new[t], job.table + t,
                    outputs != NULL and outputs[new[t]] == k, 1,
                )
        multiply_class(kind, job, count, k)
    for t in range(0 if Line is Dense64 else count):
        tabulate(kind, job, new[t], job.table + t, 0, 0)
