"""Ask the CPU which builds of the kernels it can run."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #else
    #define has_avx2() 0
    #endif
    """
    bint has_avx2()


def supported_variants():
    """The builds that run here, slowest first."""
    return ("baseline", "avx2") if has_avx2() else ("baseline",)
