"""Random visiting orders, computed piece by piece and never stored whole."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t

from .arrays cimport integers
from .hashing cimport scramble


cdef enum:
    BLOCK = 256
    ROUNDS = 6


cdef inline void stir(
    uint32_t* digits, const uint32_t* others, Py_ssize_t size, uint32_t radix,
    uint32_t key,
) noexcept nogil:
    """One Feistel round: add a hash of the other digit, modulo the radix."""
    cdef Py_ssize_t k
    cdef uint32_t z
    cdef float scale = radix * <float>(1.0 / 8388608)
    for k in range(size):
        z = (others[k] + key) * <uint32_t>0x7FEB352DU
        z = (z ^ (z >> 15)) * <uint32_t>0x846CA68BU
        z = digits[k] + min(<uint32_t><int>(<int>(z >> 9) * scale), radix - 1)
        digits[k] = min(z, z - radix)  # the difference wraps if z < radix


cdef inline void encipher(
    uint32_t* high, uint32_t* low, Py_ssize_t size, uint32_t radix, uint64_t key
) noexcept nogil:
    cdef int turn
    for turn in range(ROUNDS // 2):
        stir(high, low, size, radix, <uint32_t>scramble(key, 2 * turn))
        stir(low, high, size, radix, <uint32_t>scramble(key, 2 * turn + 1))


def permute(int64_t n_rows, uint64_t key, int64_t start, out):
    """Fill `out` with a permutation of the rows, from position `start` on.

    A position is two digits to the base ceil(sqrt(n_rows)). A Feistel network maps
    such pairs one to one; an image past the last row is mapped again.
    """
    cdef Py_ssize_t size = len(out), block, count, run, j, k
    cdef int64_t* rows = integers(out, size)
    cdef int64_t radix = <int64_t>sqrt(<double>n_rows), beyond
    cdef uint32_t[BLOCK] high, low
    cdef uint32_t next_high, next_low
    if not 0 <= start <= n_rows - size:
        raise ValueError("The positions lie outside the permutation.")
    radix += radix * radix < n_rows or n_rows == 0
    next_high, next_low = start // radix, start % radix
    with nogil:
        for block in range((size + BLOCK - 1) // BLOCK):
            count = min(BLOCK, size - block * BLOCK)
            k = 0
            while k < count:
                run = min(count - k, radix - next_low)
                for j in range(run):
                    high[k + j], low[k + j] = next_high, next_low + <uint32_t>j
                k, next_low = k + run, next_low + run
                if next_low == radix:
                    next_high, next_low = next_high + 1, 0
            encipher(high, low, count, radix, key)
            beyond = 0
            for k in range(count):
                rows[k] = <uint64_t>high[k] * <uint32_t>radix + low[k]
                beyond |= n_rows - 1 - rows[k]
            for k in range(count if beyond < 0 else 0):
                while rows[k] >= n_rows:
                    encipher(high + k, low + k, 1, radix, key)
                    rows[k] = high[k] * radix + low[k]
            rows += count


def draw(int64_t n_rows, uint64_t key, int64_t start, out):
    """Fill `out` with independent uniform rows, from draw number `start` on."""
    cdef Py_ssize_t size = len(out), k
    cdef int64_t* rows = integers(out, size)
    if n_rows < 1:
        raise ValueError("There are no rows to draw from.")
    with nogil:
        for k in range(size):
            rows[k] = scramble(key, start + k) % <uint64_t>n_rows
