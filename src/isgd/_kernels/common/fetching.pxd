# Sweeps over one row that fetch a coming dense row meanwhile.
#
# A burst of prefetches stalls until most have arrived, and memory then idles while the
# row is worked on. So each sweep of a step asks for its share, a line at a time.

from .lanes cimport Lanes, lanes_from, load, prefetch, splat, total
from .rows cimport CACHE_LINE, DenseRow, Row, axpy, column


cdef struct Fetch:
    const char* next
    const char* end


cdef inline Fetch fetch_of(const void* start, Py_ssize_t size) noexcept nogil:
    cdef const char* first = <const char*>start
    return Fetch(first - <size_t>first % CACHE_LINE, first + size)


cdef inline void fetch_lines(Fetch* fetch, int count) noexcept nogil:
    cdef int line
    if fetch.next < fetch.end:
        for line in range(count):
            prefetch(fetch.next + line * CACHE_LINE)
        fetch.next += count * CACHE_LINE


cdef inline void fetch_rest(Fetch fetch) noexcept nogil:
    while fetch.next < fetch.end:
        fetch_lines(&fetch, 1)


cdef inline Lanes lanes_under(
    const Row* row, Py_ssize_t k, const double* w
) noexcept nogil:
    """The entries of w in the columns of the row's values k to k + 3."""
    if Row in DenseRow:
        return load(w + k)
    else:
        return lanes_from(
            w[row.columns[k]], w[row.columns[k + 1]],
            w[row.columns[k + 2]], w[row.columns[k + 3]],
        )


cdef inline (double, double) dot_and_norm(
    const Row* row, const double* w, Fetch* shared
) noexcept nogil:
    """x . w and |x|^2."""
    cdef Py_ssize_t k = 0, size = row.size
    cdef double product = 0, norm = 0, value
    cdef Lanes a = splat(0), b = a, c = a, d = a, e = a, f = a, g = a, h = a, x
    cdef Fetch fetch
    if Row in DenseRow:
        if size >= 16:
            fetch = shared[0]
            while k + 16 <= size:
                fetch_lines(&fetch, 1)
                x = load(row.values + k)
                a, e = a + x * load(w + k), e + x * x
                x = load(row.values + k + 4)
                b, f = b + x * load(w + k + 4), f + x * x
                x = load(row.values + k + 8)
                c, g = c + x * load(w + k + 8), g + x * x
                x = load(row.values + k + 12)
                d, h = d + x * load(w + k + 12), h + x * x
                k += 16
            shared[0] = fetch
            a, e = (a + b) + (c + d), (e + f) + (g + h)
    while k + 4 <= size:
        x = load(row.values + k)
        a, e = a + x * lanes_under(row, k, w), e + x * x
        k += 4
    while k < size:
        value = row.values[k]
        product, norm = product + value * w[column(row, k)], norm + value * value
        k += 1
    return total(a) + product, total(e) + norm


cdef inline void axpy_twice(
    const Row* row, double factor, double* w, double other_factor, double* other,
    Fetch* shared,
) noexcept nogil:
    """w += factor x and, unless it is NULL, other += other_factor x."""
    cdef Row part = row[0]
    cdef Py_ssize_t j, lane, k = 0, size = row.size
    cdef double value
    cdef Fetch fetch
    if Row in DenseRow:
        if size >= 32:
            fetch, part.size = shared[0], 32
            while k + 32 <= size:
                fetch_lines(&fetch, 2)
                axpy(&part, factor, w + k)
                if other:
                    axpy(&part, other_factor, other + k)
                part.values += 32
                k += 32
            shared[0], part.size = fetch, size - k
    else:
        while k + 4 <= size:
            for lane in range(4):
                j, value = row.columns[k + lane], row.values[k + lane]
                w[j] += factor * value
                if other:
                    other[j] += other_factor * value
            k += 4
        part.values, part.columns = row.values + k, row.columns + k
        part.size, k = size - k, 0
    axpy(&part, factor, w + k)
    if other:
        axpy(&part, other_factor, other + k)
