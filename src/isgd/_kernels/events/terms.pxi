# Which column of a stream each number, level and pair has. A new one gets the next
# column, so none ever moves, and joining costs amortised O(1).

cimport cython
from cpython.list cimport PyList_GetItem
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

import numpy as np

from ..common.arrays cimport doubles, indices, integers
from ..common.rows cimport LongCsr64


cdef void* resized(void* memory, size_t size) except NULL:
    memory = PyMem_Realloc(memory, size)
    if not memory:
        raise MemoryError
    return memory


cdef object NOTHING = object()


@cython.final
cdef class Term:
    """A field, or an interaction of two. Its columns are known by their *place* in it.

    A number has one place. A factor has one for each of its `levels`, and so has its
    product with a number. The levels of two factors are left place · 2³² + right place.
    """

    cdef readonly object key  # a pair for an interaction
    cdef readonly Py_ssize_t position  # among the fields
    cdef readonly dict index  # each level's place; None for a field of numbers
    cdef readonly list levels
    cdef readonly Py_ssize_t size, n_text, n_other  # None is neither of these two
    cdef public Py_ssize_t n_rows  # that have the field
    cdef int64_t* columns
    cdef Py_ssize_t room
    # Its entry in the event that was read last, if `stamp` is that event's.
    cdef int64_t stamp, place
    cdef double value
    # The very objects that led to it and to `place` last time, which spare a look-up.
    cdef object last_key, last_level

    def __init__(self, key, bint has_levels):
        self.key, self.last_key, self.last_level = key, NOTHING, NOTHING
        if has_levels:
            self.index, self.levels = {}, []

    def __dealloc__(self):
        PyMem_Free(self.columns)

    cdef void tally(self, object level, int change) noexcept:
        if isinstance(level, str):
            self.n_text += change
        elif level is not None:
            self.n_other += change

    cpdef bint is_like(self, object level) noexcept:
        """Text where there was none, or the reverse, is a misread field."""
        if isinstance(level, str):
            return self.n_text or not self.n_other
        return level is None or self.n_other or not self.n_text

    def places_of(self, list levels):
        """−1 for a level that it lacks."""
        cdef Py_ssize_t k
        found = np.empty(len(levels), np.int32)
        cdef int32_t* place = indices(found, 0)
        for k in range(len(levels)):
            place[k] = self.index.get(levels[k], -1)
        return found

    def columns_at(self, places):
        """−1 for a place of −1."""
        cdef Py_ssize_t k, size = len(places)
        cdef const int32_t* place = indices(places, size)
        found = np.empty(size, np.int32)
        cdef int32_t* column = indices(found, size)
        for k in range(size):
            column[k] = self.columns[place[k]] if 0 <= place[k] < self.size else -1
        return found

    def place_of(self, int64_t column):
        """By bisection, as its columns ascend."""
        cdef Py_ssize_t middle, low = 0, high = self.size - 1
        while low < high:
            middle = (low + high) // 2
            if self.columns[middle] < column:
                low = middle + 1
            else:
                high = middle
        return low


cdef class Terms:
    cdef readonly dict fields  # by key
    cdef readonly list crossed  # the interactions, which may have no column yet
    cdef readonly list owners  # each column's term
    cdef public set listed  # keys whose numbers are levels
    cdef public bint is_open  # whether it has learned a dictionary
    cdef public bint is_named  # if not, keys are positions and none can join
    cdef public Py_ssize_t n_rows, most_levels
    cdef readonly Py_ssize_t size
    cdef double* weights  # of the rows that have each column
    cdef Py_ssize_t room
    cdef int64_t stamp
    cdef list recent  # the fields in the order of the last events' keys

    def __cinit__(self):
        self.recent = []
        self.fields, self.crossed, self.owners, self.listed = {}, [], [], set()

    def __dealloc__(self):
        PyMem_Free(self.weights)

    cpdef Term add_field(self, object key, bint is_factor):
        cdef Term term = Term(key, is_factor)
        term.position = len(self.fields)
        self.fields[key] = term
        return term

    cpdef int fill(self, Term term, Py_ssize_t size) except -1:
        """Give the term new columns until it has this many."""
        while term.size < size:
            if term.size == term.room:
                term.columns = <int64_t*>resized(term.columns, 8 * (2 * term.room + 1))
                term.room = 2 * term.room + 1
            if self.size == self.room:
                self.weights = <double*>resized(self.weights, 8 * (2 * self.room + 1))
                self.room = 2 * self.room + 1
            self.owners.append(term)
            term.columns[term.size], self.weights[self.size] = self.size, 0
            term.size += 1
            self.size += 1
        return 0

    cdef Py_ssize_t join(self, Term term, object level) except -1:
        cdef Py_ssize_t place = term.size
        self.fill(term, place + 1)
        term.levels.append(level)
        term.index[level] = place
        term.tally(level, 1)
        return place

    def extend(self, Term term, levels):
        """With those of these levels that it lacks."""
        for level in levels:
            if level not in term.index:
                self.join(term, level)

    cpdef int truncate(self, Py_ssize_t size) except -1:
        """Forget all that joined since it had this size."""
        cdef Term term
        while self.size > size:
            term = self.owners.pop()
            term.size -= 1
            term.last_key = term.last_level = NOTHING
            self.size -= 1
            if term.levels:
                term.tally(term.levels.pop(), -1)
                term.index.popitem()
        while self.fields and not next(reversed(self.fields.values())).size:
            self.fields.popitem()
        return 0

    cdef void count_row(self, const LongCsr64* row, double weight) noexcept:
        cdef Py_ssize_t k
        for k in range(row.size):
            self.weights[row.columns[k]] += weight
            (<Term>PyList_GetItem(self.owners, row.columns[k])).n_rows += 1
        self.n_rows += 1

    def count(self, rows, weight):
        """Add sparse rows in its columns to the totals."""
        cdef Py_ssize_t i
        cdef const double* weights = doubles(weight, rows.n_rows)
        columns, starts = rows.columns.astype(np.int64), rows.starts.astype(np.int64)
        cdef const int64_t* column = integers(columns, 0)
        cdef const int64_t* start = integers(starts, rows.n_rows + 1)
        cdef LongCsr64 row
        for i in range(rows.n_rows):
            if not weights or weights[i] > 0:
                row = LongCsr64(NULL, column + start[i], start[i + 1] - start[i])
                self.count_row(&row, weights[i] if weights else 1)

    def order(self):
        """The columns, term by term."""
        cdef Term term
        cdef Py_ssize_t place, k = 0
        found = np.empty(self.size, np.int64)
        cdef int64_t* column = integers(found, self.size)
        for term in [*self.fields.values(), *self.crossed]:
            for place in range(term.size):
                column[k + place] = term.columns[place]
            k += term.size
        return found

    def totals(self):
        """A copy of each column's total weight."""
        found = np.empty(self.size)
        memcpy(doubles(found, 0), self.weights, 8 * self.size)
        return found

    def arrange(self, order, totals):
        """Make `order()` return this permutation. `totals` go term by term too."""
        cdef Term term
        cdef Py_ssize_t place, k = 0
        cdef const int64_t* column = integers(order, self.size)
        cdef const double* total = doubles(totals, self.size)
        for term in [*self.fields.values(), *self.crossed]:
            for place in range(term.size):
                term.columns[place], self.weights[column[k]] = column[k], total[k]
                self.owners[column[k]] = term
                k += 1

    def entries(self, dict event, bint joins):
        """The values and columns of an event that `plain_event` has checked."""
        cdef Line line = Line()
        read_event(self, event, line, joins, True)
        values, columns = np.empty(line.size), np.empty(line.size, np.int64)
        memcpy(doubles(values, 0), line.values, 8 * line.size)
        memcpy(integers(columns, 0), line.columns, 8 * line.size)
        return values, columns
