# Four doubles as one value with the usual arithmetic, and the prefetch hint.

cdef extern from * nogil:
    """
    typedef double Lanes __attribute__((vector_size(32), aligned(8), may_alias));
    #define lanes_every(p, s) ((Lanes){(p)[0], (p)[s], (p)[2 * (s)], (p)[3 * (s)]})
    #define lanes_of(v) ((Lanes){(v), (v), (v), (v)})
    #define lanes_sum(v) (((v)[0] + (v)[2]) + ((v)[1] + (v)[3]))
    """
    ctypedef double Lanes
    Lanes lanes_every(const void* values, Py_ssize_t stride)
    Lanes lanes_of(double value)
    double lanes_sum(Lanes lanes)
    void prefetch "__builtin_prefetch"(const void* address)

ctypedef fused Real:
    double
    float


cdef inline Lanes load(const Real* values) noexcept nogil:
    if Real is double:
        return (<const Lanes*>values)[0]
    else:
        return lanes_every(values, 1)


cdef inline void store(double* values, Lanes lanes) noexcept nogil:
    (<Lanes*>values)[0] = lanes


cdef inline Lanes splat(double value) noexcept nogil:
    return lanes_of(value)


cdef inline double total(Lanes lanes) noexcept nogil:
    return lanes_sum(lanes)
