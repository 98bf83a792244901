/* The kernels of cpu/folds/slides.h. Each lane has a window, and adds its terms in order. */
#include "cpu/folds/slides.h"

#include "cpu/simd/shuffle.h"

enum { VECTORS = 8 };

#define SLIDE(T, S)                                                                               \
    static void slide_##S(void *to, const void *from, const void *weights, int64_t taps,          \
                          int64_t n) {                                                            \
        enum { LANES = TN_LANES(T) };                                                             \
        const T *x = from, *w = weights;                                                          \
        T *y = to;                                                                                \
        for (; n >= VECTORS * LANES; n -= VECTORS * LANES, x += VECTORS * LANES) {                \
            v##S sums[VECTORS] = {{0}};                                                           \
            for (int64_t j = 0; j < taps; j++) {                                                  \
                UNROLL for (int v = 0; v < VECTORS; v++) {                                        \
                    sums[v] = tn_fma_##S(tn_load_##S(x + j + v * LANES), tn_splat_##S(w[j]), sums[v]); \
                }                                                                                 \
            }                                                                                     \
            UNROLL for (int v = 0; v < VECTORS; v++, y += LANES) tn_store_##S(y, sums[v]);        \
        }                                                                                         \
        for (; n > 0; n -= LANES, x += LANES, y += LANES) {                                       \
            const int64_t count = tn_min(n, LANES);                                               \
            v##S sum = {0};                                                                       \
            for (int64_t j = 0; j < taps; j++) {                                                  \
                const v##S some = count == 1 ? tn_splat_##S(x[j]) : count < LANES ? tn_load_first_##S(x + j, count) : tn_load_##S(x + j); \
                sum = tn_fma_##S(some, tn_splat_##S(w[j]), sum);                                  \
            }                                                                                     \
            count < LANES ? tn_store_first_##S(y, sum, count) : tn_store_##S(y, sum);             \
        }                                                                                         \
    }
SLIDE(float, f32)
SLIDE(double, f64)

const tn_slide_kernels TN_ISA_NAME(tn_slides) = {slide_f32, slide_f64};
