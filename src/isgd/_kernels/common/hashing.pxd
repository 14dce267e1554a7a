# Random numbers that are a function of a key and a counter, so they need no state.

from libc.stdint cimport int64_t, uint64_t


cdef inline uint64_t scramble(uint64_t key, uint64_t counter) noexcept nogil:
    """SplitMix64."""
    cdef uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline double uniform(uint64_t key, uint64_t counter) noexcept nogil:
    """In [0, 1)."""
    return <int64_t>(scramble(key, counter) >> 12) * (1 / 4503599627370496.0)
