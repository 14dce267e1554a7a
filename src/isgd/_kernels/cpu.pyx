"""Ask the CPU which builds of the kernels it can run."""

# __builtin_cpu_supports needs a runtime library that clang-cl does not link.
cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>
    static int has_avx2(void) {
        unsigned a, b, c, d, wanted = bit_AVX | bit_FMA | bit_OSXSAVE;
        if (!__get_cpuid(1, &a, &b, &c, &d) || (c & wanted) != wanted) return 0;
        __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
        if ((a & 6) != 6) return 0;  /* the system does not save the wide registers */
        return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
    }
    #else
    #define has_avx2() 0
    #endif
    """
    bint has_avx2()


def supported_variants():
    """The builds that run here, slowest first."""
    return ("baseline", "avx2") if has_avx2() else ("baseline",)
