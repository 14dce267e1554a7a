"""Pointers into NumPy arrays, checked for layout, type and length.

The caller keeps the array alive. Typed memoryviews would cost more, in each call and
in the build.
"""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_STRIDES,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport int32_t, int64_t


cdef char code_of(const char* format, Py_ssize_t itemsize) noexcept nogil:
    """From a format of the struct module. 0 for any other type or byte order."""
    cdef int one = 1
    cdef char native = b"<" if (<char*>&one)[0] else b">"
    if format[0] == b"@" or format[0] == b"=" or format[0] == native:
        format += 1
    if not format[0] or format[1]:
        return 0
    if format[0] in b"ilq":
        return b"i" if itemsize == 4 else b"q"
    return format[0] if format[0] in b"df" else 0


cdef Array describe(object array) except *:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef Array found = Array(
        view.buf, view.len // max(view.itemsize, 1), view.itemsize, view.ndim,
        code_of(view.format, view.itemsize),
    )
    PyBuffer_Release(&view)
    if not found.code or (found.size and <size_t>found.data & (found.itemsize - 1)):
        raise ValueError("Expected aligned, native floats or integers of 4 or 8 bytes.")
    return found


cdef void* address_of(object array) except? NULL:
    """That of the first value, whatever the type and the strides."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef void* address = view.buf
    PyBuffer_Release(&view)
    return address


cdef void* data_of(object array, char code, str kind, Py_ssize_t size) except? NULL:
    cdef Array found = describe(array)
    if found.code != code or found.size < size:
        raise ValueError(f"Expected {kind} array of {size} values.")
    return found.data


cdef double* doubles(object array, Py_ssize_t size) except? NULL:
    """At least `size` float64 values, or NULL for None."""
    return NULL if array is None else <double*>data_of(array, b"d", "a float64", size)


cdef int64_t* integers(object array, Py_ssize_t size) except? NULL:
    """At least `size` int64 values, or NULL for None."""
    return NULL if array is None else <int64_t*>data_of(array, b"q", "an int64", size)


cdef int32_t* indices(object array, Py_ssize_t size) except? NULL:
    """At least `size` int32 values."""
    return <int32_t*>data_of(array, b"i", "an int32", size)


cdef int require_indices(Array columns, Array starts) except -1:
    """They must be fit to be the two index arrays of CSR."""
    if columns.code not in b"iq" or starts.code != columns.code:
        raise ValueError("Expected indices that are all int32 or all int64.")
    return 0
