# How another kernel predicts and learns one sparse row of a stream. Kernels are built
# once for each CPU, so they meet through this struct, which `Learner.capsule` holds.

from cpython.pycapsule cimport PyCapsule_GetPointer

from ..common.rows cimport LongCsr64


cdef enum Outcome:
    LEARNED
    DRIFT_BEGAN  # learned, and the model follows drift for the first time
    OUT_OF_MEMORY  # not learned

# A row's columns are distinct and in range, and its values pass `Stream.check`.
# `offsets` and `margins` have a value for each output; `offsets` may be NULL.
cdef struct RowCalls:
    void* job
    bint busy  # a chunk is being learned without the GIL
    void (*margins)(void* job, const LongCsr64* row, double* margins) noexcept nogil
    Outcome (*learn)(
        void* job, const LongCsr64* row, double y, double weight, const double* offsets
    ) noexcept nogil


cdef inline RowCalls* calls_of(object learner) except NULL:
    """Valid while the caller keeps the learner alive."""
    return <RowCalls*>PyCapsule_GetPointer(learner.capsule, "RowCalls")
