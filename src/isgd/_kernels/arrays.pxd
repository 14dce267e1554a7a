# Pointers into NumPy arrays, checked for layout, type and length. The caller keeps
# the array alive. This costs a fraction of what a typed memoryview does.

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from libc.stdint cimport int64_t


cdef struct Array:
    void* data
    Py_ssize_t size
    Py_ssize_t itemsize
    int ndim
    char code  # the struct module's letter


cdef inline Array describe(object array) except *:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef Array found = Array(
        view.buf, view.len // max(view.itemsize, 1), view.itemsize, view.ndim,
        view.format[0],
    )
    PyBuffer_Release(&view)
    return found


cdef inline bint holds_integers(Array array) noexcept nogil:
    return array.code == b"i" or array.code == b"l" or array.code == b"q"


cdef inline double* doubles(object array, Py_ssize_t size) except? NULL:
    """At least `size` float64 values, or NULL for None."""
    if array is None:
        return NULL
    cdef Array found = describe(array)
    if found.code != b"d" or found.size < size:
        raise ValueError(f"Expected a float64 array of {size} values.")
    return <double*>found.data


cdef inline int64_t* integers(object array, Py_ssize_t size) except? NULL:
    """At least `size` int64 values, or NULL for None."""
    if array is None:
        return NULL
    cdef Array found = describe(array)
    if not holds_integers(found) or found.itemsize != 8 or found.size < size:
        raise ValueError(f"Expected an int64 array of {size} values.")
    return <int64_t*>found.data
