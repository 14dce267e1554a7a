# What arrays.pyx offers to the kernels.

from libc.stdint cimport int32_t, int64_t


cdef struct Array:
    void* data
    Py_ssize_t size
    Py_ssize_t itemsize
    int ndim
    char code  # d: float64, f: float32, i: int32, q: int64


cdef Array describe(object array) except *
cdef void* address_of(object array) except? NULL
cdef double* doubles(object array, Py_ssize_t size) except? NULL
cdef int64_t* integers(object array, Py_ssize_t size) except? NULL
cdef int32_t* indices(object array, Py_ssize_t size) except? NULL
cdef int require_indices(Array columns, Array starts) except -1
