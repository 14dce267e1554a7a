# Comparisons of four doubles at a time, without a branch.

from ..common.lanes cimport Lanes, lanes_at, where_below


cdef extern from * nogil:
    """
    typedef long long Mask __attribute__((vector_size(32)));
    #define lanes_if_nonzero(a, yes) ((Lanes)(((a) != 0) & (Mask)(yes)))
    #define lanes_abs(a) ((Lanes)((Mask)(a) & 0x7FFFFFFFFFFFFFFFLL))
    #define lanes_sqrt(a) \
        ((Lanes){sqrt((a)[0]), sqrt((a)[1]), sqrt((a)[2]), sqrt((a)[3])})
    #ifdef __AVX__
    #define lanes_min __builtin_ia32_minpd256
    #define lanes_max __builtin_ia32_maxpd256
    #else
    #define lanes_min(a, b) lanes_if_below(a, b, a, b)
    #define lanes_max(a, b) lanes_if_below(b, a, a, b)
    #endif
    """
    Lanes if_nonzero "lanes_if_nonzero"(Lanes a, Lanes yes)
    Lanes smaller "lanes_min"(Lanes a, Lanes b)
    Lanes larger "lanes_max"(Lanes a, Lanes b)
    Lanes absolute "lanes_abs"(Lanes a)
    Lanes square_root "lanes_sqrt"(Lanes a)

cdef enum:
    LANES = 4


cdef inline Lanes if_above(Lanes a, Lanes b, Lanes yes, Lanes no) noexcept nogil:
    return where_below(b, a, yes, no)


cdef inline double least(Lanes a) noexcept nogil:
    return min(lanes_at(a, 0), lanes_at(a, 1), lanes_at(a, 2), lanes_at(a, 3))


cdef inline Lanes shrunk(Lanes a, Lanes threshold) noexcept nogil:
    """The soft threshold."""
    return a - smaller(larger(a, -threshold), threshold)
