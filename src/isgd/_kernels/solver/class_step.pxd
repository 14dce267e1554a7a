# Newton's step on softmax's implicit equation v = u + reach q(v).

from ..common.lanes cimport Lanes, load, splat, store, total


cdef inline void solve_shifted_hessian(
    Py_ssize_t width, double reach, double* shares, double* right
) noexcept nogil:
    """right <- (I + reach (diag p - p p'))^-1 right, by Sherman and Morrison's formula.

    `shares` come in as p, and are overwritten. Both have zeros up to whole lanes.
    """
    cdef Py_ssize_t k
    cdef Lanes damping, along = splat(0), mass = along
    for k in range(0, width, 4):
        damping = splat(1) / (splat(1) + splat(reach) * load(shares + k))
        store(right + k, load(right + k) * damping)
        along += load(shares + k) * load(right + k)
        store(shares + k, load(shares + k) * damping)
        mass += load(shares + k)
    along = splat(total(along) * reach / total(mass))
    for k in range(0, width, 4):
        store(right + k, load(right + k) + along * load(shares + k))
