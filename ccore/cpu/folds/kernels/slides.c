/* The kernels of cpu/folds/slides.h. Each lane has a window, and adds its terms in order. */
#include "cpu/folds/slides.h"

#include "cpu/simd/shuffle.h"

enum { VECTORS = 8 };

/* `n` windows, which fill the vectors unless there is only one. */
#define SLIDE(T, S)                                                                             \
    TN_INLINE void windows_##S(int vectors, T *y, const T *x, const T *w, int64_t taps,         \
                               int64_t n) {                                                     \
        enum { LANES = TN_LANES(T) };                                                           \
        v##S sums[VECTORS] = {{0}};                                                             \
        for (int64_t j = 0; j < taps; j++) {                                                    \
            UNROLL for (int v = 0; v < vectors; v++) {                                          \
                const T *at = x + j + v * LANES;                                                \
                const v##S some = n < LANES ? tn_load_first_##S(at, n) : tn_load_##S(at);       \
                sums[v] = tn_fma_##S(some, tn_splat_##S(w[j]), sums[v]);                        \
            }                                                                                   \
        }                                                                                       \
        if (n < LANES) tn_store_first_##S(y, sums[0], n);                                       \
        UNROLL for (int v = 0; v < vectors; v++) {                                              \
            if (n >= LANES) tn_store_##S(y + v * LANES, sums[v]);                               \
        }                                                                                       \
    }                                                                                           \
                                                                                                \
    static void slide_##S(void *y, const void *x, const void *w, int64_t taps, int64_t n) {     \
        enum { LANES = TN_LANES(T), MOST = VECTORS * LANES };                                   \
        int64_t i = 0;                                                                          \
        for (; i + MOST <= n; i += MOST)                                                        \
            windows_##S(VECTORS, (T *)y + i, (const T *)x + i, w, taps, MOST);                  \
        for (; i < n; i += LANES) windows_##S(1, (T *)y + i, (const T *)x + i, w, taps, n - i); \
    }
SLIDE(float, f32)
SLIDE(double, f64)

const tn_slide_kernels TN_ISA_NAME(tn_slides) = {slide_f32, slide_f64};
