/* What receives the groups of blocks as they are read, and the arithmetic that all kernels share.
 */
#ifndef TN_CPU_BLOCK_CONSUMER_H
#define TN_CPU_BLOCK_CONSUMER_H

#include "cpu/quant/block_product_kernels.h"
#include "cpu/quant/kernels/byte_lanes.h"
#include "cpu/shared/prefetcher.h"

#define UNROLLED _Pragma("GCC unroll 8")

enum { LANES = TN_LANES(float) };

typedef struct {
    int group, bits;
    bool has_minimum, multiplies;
    bool unturned; /* See weight_group. */
    char *column;  /* Where the next group goes, */
    const char *x; /* or what it is multiplied by. */
    int64_t rows;
    vf32 *totals;
    const char *ahead; /* What to fetch next, or NULL; */
    int group_bytes;   /* and how much, for each group. */
} consumer;

/* A group's share of the lines. A block's all at once would be too many. */
TN_INLINE void fetch_lines(const consumer *to, int beyond) {
#pragma GCC unroll 16
    for (int i = 0; i < to->group_bytes; i += 64) tn_fetch(to->ahead, beyond + i);
}

TN_INLINE void fetch_ahead(consumer *to) {
    if (!to->ahead) return;
    fetch_lines(to, 0);
    /* On these CPUs, a loop that outruns memory gains from asking for a line more than once.
     * Probably a request is dropped when too many are waiting. */
    if (tn_prefetcher.fetching == TN_FETCH_ALL) {
        /* Whole bytes outrun memory the furthest. */
        if (to->group_bytes > 32 * LANES) fetch_lines(to, 4096);
        fetch_lines(to, 8192);
    }
    to->ahead = (const char *)((uintptr_t)to->ahead + (uintptr_t)to->group_bytes);
}

/* An integer under 2^22 in size that is added to the bits of this float is added to its value.
 * Sums start from those bits, and so need no conversion. */
#define ANCHOR 0x1.8p23f
#define ANCHOR_BITS 0x4B400000

/* The scale has at most 19 bits, so this is exact. */
TN_INLINE vf32 offset_of(vf32 scale) { return scale * -ANCHOR; }

/* The scale times the integer in `anchored`, rounded once. */
TN_INLINE vf32 scale_sum(vi32 anchored, vf32 scale, vf32 offset) {
    return TN_HAS_FMA ? tn_fma_f32((vf32)anchored, scale, offset)
                      : ((vf32)anchored - ANCHOR) * scale;
}

TN_INLINE const tn_rounded_group *rounded_at(const char *x, int index, int group) {
    return (const tn_rounded_group *)(x + index * tn_rounded_bytes(group));
}

/* The total with the term of x's next group, whose products and `start` add up to `sum`. */
TN_INLINE vf32 add_term(vf32 total, const consumer *to, vi32 sum, vf32 scale, vf32 minimum) {
    const tn_rounded_group *x = rounded_at(to->x, 0, to->group);
    vf32 term = scale_sum(sum, scale, offset_of(scale));
    if (to->has_minimum) term = tn_fma_f32(minimum, tn_splat_f32(x->sum), term);
    return tn_fma_f32(term, tn_splat_f32(x->scale), total);
}

#endif
