# Branch-free scalar functions. Unlike libm's, they inline and vectorise.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t


cdef union Bits:
    double real
    uint64_t integer


cdef inline double clamp(double value, double low, double high) noexcept nogil:
    """Keeps NaN, which fmin and fmax would drop."""
    value = low if value < low else value
    return high if value > high else value


cdef inline double soft_threshold(double value, double threshold) noexcept nogil:
    return value - clamp(value, -threshold, threshold)


cdef inline double sign(double value) noexcept nogil:
    return (1.0 if value > 0 else 0.0) - (1.0 if value < 0 else 0.0)


cdef inline double sum_of_four(const double* values) noexcept nogil:
    return (values[0] + values[2]) + (values[1] + values[3])


cdef inline double exp(double x) noexcept nogil:
    """Good to 2 ulp. Below -700 it is 0, which keeps denormals out of the weights."""
    cdef Bits power
    # Adding 1.5 * 2^52 rounds x / log 2 to an integer k, left in the low bits.
    cdef double rounder = 6755399441055744.0
    power.real = x * 1.4426950408889634 + rounder
    cdef double k = power.real - rounder
    cdef double r = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10
    cdef double r2 = r * r, r4 = r2 * r2
    # Twice the Taylor series, times 2^(k - 1): 2^k itself may not be finite.
    cdef double low = 2 + 2 * r + r2 * (1 + r * (2 / 6.0))
    cdef double middle = (
        2 / 24.0 + r * (2 / 120.0) + r2 * (2 / 720.0 + r * (2 / 5040.0))
    )
    cdef double high = (
        2 / 40320.0 + r * (2 / 362880.0)
        + r2 * (2 / 3628800.0 + r * (2 / 39916800.0))
        + r4 * (2 / 479001600.0)
    )
    power.integer = (power.integer + 1022) << 52
    cdef double value = (low + r4 * (middle + r4 * high)) * power.real
    # The range is checked last, so that nothing waits for it.
    value = INFINITY if x > 710 else value
    return 0.0 if x < -700 else value


cdef inline double log1p_unit(double x) noexcept nogil:
    """log(1 + x) for x from 0 to 1, by the series of 2 atanh."""
    cdef bint halved = x > 0.41421356
    cdef double s = (x - 1 if halved else x) / (x + 3 if halved else x + 2)
    cdef double z = s * s, z2 = z * z, z4 = z2 * z2
    cdef double series = (
        1 + z * (1 / 3.0) + z2 * (1 / 5.0 + z * (1 / 7.0))
        + z4 * (
            1 / 9.0 + z * (1 / 11.0) + z2 * (1 / 13.0 + z * (1 / 15.0))
            + z4 * (1 / 17.0 + z * (1 / 19.0))
        )
    )
    return 2 * s * series + (0.6931471805599453 if halved else 0.0)


cdef inline double log_positive(double x) noexcept nogil:
    """Good to 1e-16 times the larger of 1 and its size, for finite x above 0."""
    cdef Bits mantissa, exponent
    cdef bint tiny = x < 1e-300  # a denormal has no exponent of its own
    mantissa.real = x * 18446744073709551616.0 if tiny else x
    # In the low bits of 2^52, the exponent needs no conversion.
    exponent.integer = mantissa.integer >> 52 | 0x4330000000000000ULL
    mantissa.integer = mantissa.integer & 0xFFFFFFFFFFFFFULL | 0x3FF0000000000000ULL
    cdef double power = exponent.real - 4503599627370496.0 - (1087 if tiny else 1023)
    return power * 0.6931471805599453 + log1p_unit(mantissa.real - 1)
