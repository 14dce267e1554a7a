# The transpose of a tile of four by four doubles.

from .lanes cimport Lanes, load, store


cdef extern from * nogil:
    """
    #ifdef __clang__
    #define lanes_pick __builtin_shufflevector
    #else
    typedef long long Picks __attribute__((vector_size(32)));
    #define lanes_pick(a, b, ...) __builtin_shuffle(a, b, (Picks){__VA_ARGS__})
    #endif
    """
    Lanes lanes_pick(Lanes a, Lanes b, int i, int j, int k, int m)


cdef inline void transpose(double** source, double** target) noexcept nogil:
    cdef Lanes a = load(source[0]), b = load(source[1])
    cdef Lanes c = load(source[2]), d = load(source[3])
    cdef Lanes ab_even = lanes_pick(a, b, 0, 4, 2, 6)
    cdef Lanes ab_odd = lanes_pick(a, b, 1, 5, 3, 7)
    cdef Lanes cd_even = lanes_pick(c, d, 0, 4, 2, 6)
    cdef Lanes cd_odd = lanes_pick(c, d, 1, 5, 3, 7)
    store(target[0], lanes_pick(ab_even, cd_even, 0, 1, 4, 5))
    store(target[1], lanes_pick(ab_odd, cd_odd, 0, 1, 4, 5))
    store(target[2], lanes_pick(ab_even, cd_even, 2, 3, 6, 7))
    store(target[3], lanes_pick(ab_odd, cd_odd, 2, 3, 6, 7))
