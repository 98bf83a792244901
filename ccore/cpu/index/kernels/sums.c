/* The kernels of cpu/index/sums.h. */
#include "cpu/index/sums.h"

#include "cpu/simd/simd.h"

enum { ELEMENTS_AHEAD = 32 };

/* While one run is added, the next one's lines are fetched. */
#define ADDER(name, T, op)                                                                    \
    static void name(void *base, const int64_t *offsets, const int64_t *order, int64_t count, \
                     const void *values, const tn_runs *runs) {                               \
        typedef T vector __attribute__((vector_size(TN_VBYTES), aligned(1), may_alias));      \
        const int64_t n = runs->n, stride = runs->stride, step = runs->step;                  \
        const T *x = values;                                                                  \
        int64_t k = 0;                                                                        \
        if (n == 1 && !order) {                                                               \
            for (const int64_t end = runs->far ? count - ELEMENTS_AHEAD : 0; k < end; k++) {  \
                __builtin_prefetch((T *)base + offsets[k + ELEMENTS_AHEAD]);                  \
                ((T *)base)[offsets[k]] op x[k * step];                                       \
            }                                                                                 \
            for (; k < count; k++) ((T *)base)[offsets[k]] op x[k * step];                    \
        }                                                                                     \
        for (; k < count; k++) {                                                              \
            const int64_t next = tn_min(k + 1, count - 1);                                    \
            T *to = (T *)base + offsets[k], *next_to = (T *)base + offsets[next];             \
            const T *from = x + (order ? order[k] : k) * step;                                \
            const T *next_from = x + (order ? order[next] : next) * step;                     \
            int64_t i = 0;                                                                    \
            for (; stride == 1 && i + TN_LANES(T) <= n; i += TN_LANES(T)) {                   \
                __builtin_prefetch(next_to + i), __builtin_prefetch(next_from + i);           \
                *(vector *)(to + i) op *(const vector *)(from + i);                           \
            }                                                                                 \
            for (; i < n; i++) to[i] op from[i * stride];                                     \
        }                                                                                     \
    }
ADDER(add_truths, uint8_t, |=)
ADDER(add_8, uint8_t, +=)
ADDER(add_16, uint16_t, +=)
ADDER(add_32, uint32_t, +=)
ADDER(add_64, uint64_t, +=)
ADDER(add_floats, float, +=)
ADDER(add_doubles, double, +=)

/* A complex number is a run of two reals, and so is any run of neighbouring ones. */
TN_INLINE void add_complex(tn_adder add, int64_t bytes, char *base, const int64_t *offsets,
                           const int64_t *order, int64_t count, const char *values,
                           const tn_runs *runs) {
    const int64_t together = runs->stride == 1 ? runs->n : 1;
    const tn_runs reals = {.n = 2 * together, .stride = 1};
    for (int64_t k = 0; k < count; k++)
        for (int64_t i = 0; i < runs->n; i += together) {
            const int64_t from = (order ? order[k] : k) * runs->step + i * runs->stride;
            add(base + (offsets[k] + i) * bytes, &(int64_t){0}, NULL, 1, values + from * bytes,
                &reals);
        }
}

static void add_complex64(void *base, const int64_t *offsets, const int64_t *order, int64_t count,
                          const void *values, const tn_runs *runs) {
    add_complex(add_floats, 8, base, offsets, order, count, values, runs);
}

static void add_complex128(void *base, const int64_t *offsets, const int64_t *order, int64_t count,
                           const void *values, const tn_runs *runs) {
    add_complex(add_doubles, 16, base, offsets, order, count, values, runs);
}

const tn_adder_kernels TN_ISA_NAME(tn_adders) = {{
    [TN_BOOL] = add_truths,
    [TN_INT8] = add_8,
    [TN_UINT8] = add_8,
    [TN_INT16] = add_16,
    [TN_UINT16] = add_16,
    [TN_INT32] = add_32,
    [TN_UINT32] = add_32,
    [TN_INT64] = add_64,
    [TN_UINT64] = add_64,
    [TN_FLOAT32] = add_floats,
    [TN_FLOAT64] = add_doubles,
    [TN_COMPLEX64] = add_complex64,
    [TN_COMPLEX128] = add_complex128,
}};
