#include "cpu/lapack/routines.h"

#include <stdio.h>
#include <string.h>

#include "cpu/gemm/blas.h"

bool tn_lapack_open(tn_lapack *lapack, tn_dtype dtype) {
    static const char *const names[TN_LAPACK_ROUTINES] = {
        "gemm", "trsm", "herk",  "laswp", "getrf", "getrs", "potrf", "geqrt3", "larfb", "laset",
        "gemv", "axpy", "larfg", "stedc", "bdsdc", "amax",  "dot",   "rot",    "laed4"};
    const bool is_real = !tn_is_complex(dtype);
    const char letter = (is_real ? "sd" : "cz")[tn_real_dtype(dtype) == TN_FLOAT64];
    *lapack = (tn_lapack){.dtype = dtype, .threads = 1};
    for (int r = 0; r < (is_real ? TN_LAPACK_ROUTINES : AXPY); r++) {
        char symbol[32];
        snprintf(symbol, sizeof symbol, "scipy_%s%c%s_", r == IAMAX ? "i" : "",
                 r == LAED4 ? 'd' : letter, r == HERK && is_real ? "syrk" : names[r]);
        if (!(lapack->routines[r] = tn_blas_symbol(symbol))) return false;
    }
    return true;
}

/* The lengths of strings follow the arguments, and are all 1. A routine ignores any further ones.
 */
void tn_lapack_call(const tn_lapack *lapack, tn_routine routine, const void *const *arguments,
                    int count) {
    enum { MOST = 20 };
#define FIVE(T) T, T, T, T, T
#define FIVE_FROM(k) a[k], a[k + 1], a[k + 2], a[k + 3], a[k + 4]
    void (*function)(FIVE(uintptr_t), FIVE(uintptr_t), FIVE(uintptr_t), FIVE(uintptr_t));
    uintptr_t a[MOST];
    memcpy(&function, &lapack->routines[routine], sizeof function);
    for (int k = 0; k < MOST; k++) a[k] = k < count ? (uintptr_t)arguments[k] : 1;
    function(FIVE_FROM(0), FIVE_FROM(5), FIVE_FROM(10), FIVE_FROM(15));
}
