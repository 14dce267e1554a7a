# The terms of a table; see data/table.py. A row has at most one entry in each.

from libc.stdint cimport int32_t

from ..common.arrays cimport Array, describe


cdef struct Term:
    Py_ssize_t first
    Py_ssize_t width
    const int32_t* codes  # NULL: all 0
    const double* values  # if this and `singles` are NULL: all 1
    const float* singles

cdef struct Terms:
    const Term* terms
    Py_ssize_t size
    Py_ssize_t n_rows
    Py_ssize_t n_columns


cdef inline Array column_of(object array, Py_ssize_t first, Py_ssize_t n_rows) except *:
    """A longer array is the whole column, of which these are the rows from `first`."""
    cdef Array found = describe(array)
    if found.size != n_rows:
        if not 0 <= first <= found.size - n_rows:
            raise ValueError(f"Expected a column of {n_rows} values.")
        found.data = <char*>found.data + first * found.itemsize
    return found


cdef inline bytearray view_terms(object table, object terms, Terms* view):
    """Some of a table's terms. The caller keeps the result alive: `view` lies in it."""
    cdef bytearray room = bytearray(len(terms) * sizeof(Term))
    cdef Term* term = <Term*><char*>room
    cdef Array found
    cdef Py_ssize_t first_row = table.first_row
    view[0] = Terms(term, len(terms), table.n_rows, table.n_columns)
    for first, width, codes, values in terms:
        term[0] = Term(first, width, NULL, NULL, NULL)
        if not 0 <= term.first < term.first + term.width <= view.n_columns:
            raise ValueError("Expected a term within the table's columns.")
        if codes is not None:
            found = column_of(codes, first_row, view.n_rows)
            if found.code != b"i":
                raise ValueError("Expected int32 codes.")
            term.codes = <const int32_t*>found.data
        if values is not None:
            found = column_of(values, first_row, view.n_rows)
            if found.code == b"d":
                term.values = <const double*>found.data
            elif found.code == b"f":
                term.singles = <const float*>found.data
            else:
                raise ValueError("Expected float64 or float32 values.")
        term += 1
    return room


cdef inline int32_t code_at(const Term* term, Py_ssize_t i) noexcept nogil:
    return term.codes[i] if term.codes else 0


cdef inline double value_at(const Term* term, Py_ssize_t i) noexcept nogil:
    if term.values:
        return term.values[i]
    return term.singles[i] if term.singles else 1.0
