/* The vector parts of sorting. A key has 8 bytes if its element has, and 4 otherwise. */
#ifndef TN_CPU_SORT_KERNELS_H
#define TN_CPU_SORT_KERNELS_H

#include "core/backend/sort_key.h"
#include "cpu/shared/isa.h"

typedef struct {
    tn_key_coding coding;
    uint64_t flip; /* Inverting the keys reverses their order. */
    int size;      /* Of an element. */
} tn_sort_format;

typedef struct {
    char *items;
    int64_t count;
} tn_equal_items;

/* For keys of one width. */
typedef struct {
    bool (*in_order)(const void *keys, int64_t n);
    /* The most that `network` takes, or 0 if this instruction set lacks it and the rest. */
    int64_t longest;
    /* Sorts each of some rows of n keys. For one row, `to` may be `from`. */
    void (*network)(void *to, const void *from, int64_t rows, int64_t n);
    /* Parts n keys into those under the pivot, whose count it returns, and the others. Each side
     * has room for n, and one may be `from`. */
    int64_t (*partition)(void *lows, void *highs, const void *from, int64_t n, uint64_t pivot);
    /* Likewise for items that are as wide as their keys, and lie apart from both sides. Those whose
     * key is the pivot, which is not the greatest possible, go to a third side. */
    int64_t (*deal)(void *lows, void *highs, tn_equal_items *equals, const void *keys,
                    const void *items, int64_t n, uint64_t pivot);
} tn_key_kernels;

typedef struct {
    /* Returns whether it met a negative zero or an unusual NaN, whose bits no key keeps. */
    bool (*encode)(void *keys, const void *elements, int64_t n, const tn_sort_format *format);
    void (*decode)(void *elements, const void *keys, int64_t n, const tn_sort_format *format);
    tn_key_kernels narrow, wide;
} tn_sort_kernels;
TN_ISA_DECLARE(tn_sort_kernels, tn_sorting);

static inline const tn_key_kernels *key_kernels(int size) {
    return size == 8 ? &TN_ISA_PICK(tn_sorting)->wide : &TN_ISA_PICK(tn_sorting)->narrow;
}

/* About the most that threads gain on one row, and the elements that each of them needs. */
enum { TN_ROW_SPEEDUP = 12, TN_ROW_SHARE = 1 << 16 };

/* Whether the threads end sooner by sharing each row in turn than by taking whole rows. */
static inline bool tn_shares_each_row(int64_t rows, int64_t length, int threads) {
    const int64_t useful = tn_min(tn_min(threads, TN_ROW_SPEEDUP), 2 + length / TN_ROW_SHARE);
    return 0.8 * (double)useful > (double)rows / (double)tn_ceil_div(rows, threads);
}

#endif
