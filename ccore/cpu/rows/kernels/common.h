/* What the templates of this folder build on. */
#ifndef TN_CPU_ROWS_COMMON_H
#define TN_CPU_ROWS_COMMON_H

#include "cpu/math/math.h"
#include "cpu/rows/kernels.h"

#define LANES TN_LANES(REAL)
#define WORDS (TN_WIDTH / 32)

enum { GROUP = 8, GROUP_BYTES = 4096 };

/* What a pass adds up: x - shift, exp(x - shift), or the last while also storing it. */
typedef enum { TERM_SHIFTED, TERM_EXP, TERM_STORED_EXP } tn_row_term;

/* Runs the body for each vector of [0, n), which starts at i and has `some` elements. */
#define FOR_VECTORS(i, some, n, ...)                                                \
    do {                                                                            \
        int64_t i = 0;                                                              \
        for (const int64_t some = LANES; i + LANES <= (n); i += LANES) __VA_ARGS__; \
        const int64_t some = (n) & (LANES - 1);                                     \
        if (some) __VA_ARGS__;                                                      \
    } while (0)

/* The pass that computes most fetches what the others will wait for. */
TN_INLINE void fetch_lead(void *dst, const void *src, tn_lead lead) {
    tn_fetch(src, lead.src);
    tn_fetch(dst, lead.dst);
}

TN_INLINE void fetch_ahead(void *dst, const void *src, int64_t bytes) {
    fetch_lead(dst, src, (tn_lead){bytes, bytes});
}

TN_INLINE tn_lead lead_or(const tn_lead *lead, int64_t bytes) {
    return lead ? *lead : (tn_lead){bytes, bytes};
}

#define TN_TEMPLATE "cpu/rows/kernels/lanes.h"
#include "cpu/simd/each_width.h"

#endif
