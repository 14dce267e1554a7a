# From a dictionary to a sparse row. Only plain values are read, whose hashing and
# conversion run no Python code, so no other thread can come between.

from cpython.dict cimport PyDict_GetItem, PyDict_Next
from cpython.list cimport PyList_GetItem
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_AsSsize_t
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from libc.math cimport INFINITY, fabs, isnan
from libc.stdint cimport int64_t
from libc.stdlib cimport qsort

import numpy as np

from ..common.lanes cimport prefetch


cdef enum:
    # Up to this many entries, which are mostly in order already, insertion is quicker.
    FEW_ENTRIES = 32

# As in stream/stream.py. Python is asked about anything larger.
cdef double LARGEST_VALUE = 1e100
cdef frozenset NUMPY_NUMBERS = frozenset(
    [np.dtype(code).type for code in "?bBhHiIlLqQfd"]
)
cdef object NUMPY_TEXT = np.str_

cdef struct Entry:
    Py_ssize_t rank
    int64_t column
    double value


@cython.final
cdef class Line:
    """A sparse row's room."""

    cdef Entry* entries
    cdef int64_t* columns
    cdef double* values
    cdef Py_ssize_t size, room
    cdef bint has_unseen  # a key, level or pair was left out

    def __dealloc__(self):
        PyMem_Free(self.entries)

    cdef int clear(self, Py_ssize_t room) except -1:
        if room >= self.room:
            room = 2 * room + 16
            self.entries = <Entry*>resized(self.entries, room * (sizeof(Entry) + 16))
            self.columns = <int64_t*>(self.entries + room)
            self.values, self.room = <double*>(self.columns + room), room
        self.size, self.has_unseen = 0, False
        return 0

    cdef void push(self, int64_t column, double value) noexcept:
        self.columns[self.size], self.values[self.size] = column, value
        self.size += value != 0


cdef inline bint is_number(object value) noexcept:
    if type(value) is float or type(value) is int or type(value) is bool:
        return True
    return type(value) in NUMPY_NUMBERS


cdef inline double as_number(object value) noexcept:
    """Infinite for anything but a plain number."""
    cdef int overflow
    cdef long long whole
    if type(value) is not int:
        return <double>value if is_number(value) else INFINITY
    whole = PyLong_AsLongLongAndOverflow(value, &overflow)
    return INFINITY if overflow else whole


cdef int by_rank(const void* a, const void* b) noexcept nogil:
    return 1 if (<const Entry*>a).rank > (<const Entry*>b).rank else -1


cdef void sort(Entry* entries, Py_ssize_t size) noexcept:
    cdef Py_ssize_t i, k
    cdef Entry entry
    if size > FEW_ENTRIES:
        qsort(entries, size, sizeof(Entry), by_rank)
        return
    for i in range(1, size):
        entry, k = entries[i], i
        while k and entries[k - 1].rank > entry.rank:
            entries[k] = entries[k - 1]
            k -= 1
        entries[k] = entry


cdef enum Reading:
    FOUND
    ABSENT
    UNSEEN
    UNUSUAL  # for Python to convert or refuse


cdef inline int find_level(
    Terms terms, Term term, object level, bint joins, bint is_checked
) except -1:
    if level is term.last_level:
        return FOUND
    cdef PyObject* place = PyDict_GetItem(term.index, level)
    if place:
        term.place, term.last_level = PyLong_AsSsize_t(<object>place), level
        return FOUND
    if not is_checked and not (
        (type(level) is str or type(level) is int or level is None)
        and term.is_like(level)
        and term.size < terms.most_levels
    ):
        return UNUSUAL
    if not joins:
        return UNSEEN
    term.place, term.last_level = terms.join(term, level), level
    return FOUND


cdef inline int read_field(
    Terms terms, Term term, object value, bint joins, bint is_checked
) except -1:
    if term.index is None:
        term.place, term.value = 0, as_number(value)
        return FOUND if is_checked or fabs(term.value) <= LARGEST_VALUE else UNUSUAL
    term.value = 1
    if type(value) is str or is_checked or value is None:
        return find_level(terms, term, value, joins, is_checked)
    if type(value) is NUMPY_TEXT:
        return find_level(terms, term, str(value), joins, False)
    if not is_number(value):
        return UNUSUAL
    level = None if isnan(as_number(value)) else value
    return find_level(terms, term, level, joins, False)


cdef int add_key(
    Terms terms, object key, object value, bint joins, bint is_checked
) except -1:
    """A missing value does not tell a factor from a number, so its key stays out."""
    cdef bint is_listed = key in terms.listed, is_text = type(value) is str
    cdef double number = 0 if is_text or is_listed else as_number(value)
    cdef Term term
    if not is_checked and not (
        terms.is_named
        and 0 < len(terms.fields) < terms.most_levels
        and type(key) is type((<Term>terms.owners[0]).key)
        and not is_listed
    ):
        return UNUSUAL
    if isnan(number) or (value is None and not is_listed):
        return ABSENT
    if not (is_checked or fabs(number) <= LARGEST_VALUE):
        return UNUSUAL
    if not joins:
        return UNSEEN
    term = terms.add_field(key, is_text or is_listed)
    if term.index is None:
        terms.fill(term, 1)
    return FOUND


cdef inline PyObject* find_field(Terms terms, object key, Py_ssize_t k) except? NULL:
    """For an event's k-th key, which is mostly the same object as last time."""
    cdef PyObject* field
    cdef Py_ssize_t n_recent = len(terms.recent)
    if k < n_recent:
        field = PyList_GetItem(terms.recent, k)
        if (<Term>field).last_key is key:
            return field
    field = PyDict_GetItem(terms.fields, key)
    if field and k < n_recent:
        (<Term>field).last_key = key
        terms.recent[k] = <Term>field
    elif field and k == n_recent < FEW_ENTRIES:
        terms.recent.append(<Term>field)
    return field


cdef int read_interaction(
    Terms terms, Term term, bint joins, bint is_checked
) except -1:
    cdef Term left = terms.fields.get((<tuple>term.key)[0])
    cdef Term right = terms.fields.get((<tuple>term.key)[1])
    if left is None or right is None:
        return ABSENT
    cdef bint has_both = left.stamp == right.stamp == terms.stamp
    cdef bint has_pairs = left.index is not None and right.index is not None
    if joins and not has_pairs and (has_both or term.size):
        terms.fill(term, max(left.size, right.size))
    if not has_both:
        return ABSENT
    term.value = left.value * right.value
    if has_pairs:
        pair = left.place << 32 | right.place
        return find_level(terms, term, pair, joins, is_checked)
    term.place = left.place + right.place
    if not (is_checked or fabs(term.value) <= LARGEST_VALUE):
        return UNUSUAL
    return FOUND if term.size else UNSEEN


cdef inline Entry entry_of(Term field, int64_t stamp) noexcept:
    field.stamp = stamp
    return Entry(field.position, field.columns[field.place], field.value)


cdef bint read_event(
    Terms terms, dict event, Line line, bint joins, bint is_checked
) except -1:
    """Whether all was usual. If not, the caller must `truncate` what has joined.

    The entries are in the order of the terms, whatever that of the keys.
    """
    cdef PyObject* key
    cdef PyObject* value
    cdef PyObject* field
    cdef Py_ssize_t k = 0, at = 0, size = 0
    cdef Term term
    cdef int found
    line.clear(len(event) + len(terms.crossed))
    terms.stamp += 1
    while PyDict_Next(event, &at, &key, &value):
        prefetch(value)
    at = 0
    while PyDict_Next(event, &at, &key, &value):
        if not (type(<object>key) is str or type(<object>key) is int or is_checked):
            return False
        found, field = FOUND, find_field(terms, <object>key, k)
        k += 1
        if not field:
            found = add_key(terms, <object>key, <object>value, joins, is_checked)
            field = PyDict_GetItem(terms.fields, <object>key)
        if found == FOUND:
            found = read_field(terms, <Term>field, <object>value, joins, is_checked)
        if found == UNUSUAL:
            return False
        line.has_unseen |= found == UNSEEN
        if found == FOUND:
            line.entries[size] = entry_of(<Term>field, terms.stamp)
            size += 1
    sort(line.entries, size)
    for k in range(size):
        line.push(line.entries[k].column, line.entries[k].value)
    for k in range(len(terms.crossed)):
        term = terms.crossed[k]
        found = read_interaction(terms, term, joins, is_checked)
        if found == UNUSUAL:
            return False
        line.has_unseen |= found == UNSEEN
        if found == FOUND:
            line.push(term.columns[term.place], term.value)
    return True
