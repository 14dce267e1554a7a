# Included by each module that defines a struct `Job` and the fused loop
# `Py_ssize_t run(const Row* kind, Job* job)`, where `kind` only carries the type.

from ..common cimport rows as storages


cdef Py_ssize_t dispatch(storages.Storage storage, Job* job) noexcept nogil:
    if storage == storages.DENSE64:
        return run(<storages.Dense64*>NULL, job)
    if storage == storages.DENSE32:
        return run(<storages.Dense32*>NULL, job)
    if storage == storages.CSR64:
        return run(<storages.Csr64*>NULL, job)
    if storage == storages.CSR32:
        return run(<storages.Csr32*>NULL, job)
    if storage == storages.LONG_CSR64:
        return run(<storages.LongCsr64*>NULL, job)
    return run(<storages.LongCsr32*>NULL, job)
