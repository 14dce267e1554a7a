# Four doubles as one value with the usual arithmetic, and the prefetch hint.

cdef extern from * nogil:
    """
    typedef double Lanes __attribute__((vector_size(32), aligned(8), may_alias));
    typedef double Aligned __attribute__((vector_size(32), may_alias));
    #define lanes_from(a, b, c, d) ((Lanes){(a), (b), (c), (d)})
    #define lanes_every(p, s) lanes_from((p)[0], (p)[s], (p)[2 * (s)], (p)[3 * (s)])
    #define lanes_at(v, i) ((v)[i])
    #define lanes_bits(v) ((__typeof__((v) < (v)))(v))
    #define lanes_if_below(a, b, yes, no) \
        ((Lanes)((((a) < (b)) & lanes_bits(yes)) | (~((a) < (b)) & lanes_bits(no))))
    """
    ctypedef double Lanes
    ctypedef double Aligned  # Lanes that align the array or struct that holds them
    ctypedef double* Unaliased "double* __restrict__"
    Lanes lanes_from(double a, double b, double c, double d)
    Lanes lanes_every(const void* values, Py_ssize_t stride)
    double lanes_at(Lanes lanes, int i)
    Lanes lanes_if_below(Lanes a, Lanes b, Lanes yes, Lanes no)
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
    return lanes_from(value, value, value, value)


cdef inline double total(Lanes lanes) noexcept nogil:
    cdef double even = lanes_at(lanes, 0) + lanes_at(lanes, 2)
    return even + (lanes_at(lanes, 1) + lanes_at(lanes, 3))


cdef inline Lanes where_below(Lanes a, Lanes b, Lanes yes, Lanes no) noexcept nogil:
    """`yes if a < b else no`, lane by lane."""
    return lanes_if_below(a, b, yes, no)


cdef inline Lanes clamp_lanes(Lanes value, Lanes low, Lanes high) noexcept nogil:
    return where_below(high, value, high, where_below(value, low, low, value))
