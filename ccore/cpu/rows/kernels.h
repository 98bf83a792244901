/* The kernels behind the operations along one axis. Sizes and strides count elements. */
#ifndef TN_CPU_ROWS_KERNELS_H
#define TN_CPU_ROWS_KERNELS_H

#include "core/backend/row_backend.h"
#include "cpu/shared/isa.h"

enum { TN_SHORT_COLUMN = 512, TN_COLUMN_STEP = 16 };

/* Of some elements: the largest, and the sums of exp(x - top) and of x - top. */
typedef struct {
    double top, exps, shifts;
} tn_row_summary;

/* What to fetch meanwhile: so many bytes on from each result, and from each input. */
typedef struct {
    int64_t dst, src;
} tn_lead;

/* Softmax and the norms, for float32 or float64. dst may be src. */
typedef struct {
    /* Whole slabs. Either `inner` is 1, or it is a softmax and `length` is TN_SHORT_COLUMN at most.
     * Without a lead, it fetches the next rows. */
    void (*slabs)(void *dst, const void *src, tn_slabs shape, const tn_normalization *how,
                  const tn_lead *lead);
    /* The softmax down some columns of one such slab. */
    void (*columns)(void *dst, const void *src, int64_t rows, int64_t cols, int64_t stride,
                    bool log);
    /* A softmax in stages, TN_COLUMN_STEP rows at most at a time. `absorb` updates each column's
     * maximum and its sum of exp(x - maximum), from the least finite value and 0 if `first`.
     * `finish` gives exp(x - maximum) * factor, or x - maximum - factor for the logarithm. */
    void (*absorb)(void *maxima, void *sums, const void *src, int64_t rows, int64_t cols,
                   int64_t stride, bool first);
    void (*finish)(void *dst, const void *src, int64_t rows, int64_t cols, int64_t stride,
                   const void *maxima, const void *factors, bool log);
    /* Leaves `shifts` 0 unless it `adds_shifts`. */
    void (*summarize)(tn_row_summary *out, const void *src, int64_t rows, int64_t n,
                      bool adds_shifts);
    /* exp(x - top) * factor - offset */
    void (*scaled_exp)(void *dst, const void *src, int64_t n, double top, double factor,
                       double offset);
} tn_normalize_kernels;

/* In each slab, combines each of `rows` contiguous rows, from the second on, with the one before
 * it. */
typedef void (*tn_scan_kernel)(void *block, int64_t slabs, int64_t rows, int64_t cols);

enum { TN_RANKED_COLUMNS = 32, TN_MOST_RANKED = 4 };
typedef struct {
    int64_t of[TN_RANKED_COLUMNS];
} tn_key_row;

typedef struct {
    tn_normalize_kernels f32, f64;
    tn_scan_kernel integer[2], real[2], complex_[2]; /* Sum and product, of 64-bit parts. */
    /* Turns float64 or uint64 values into int64 keys of the same order, with NaN greatest. */
    void (*to_keys)(int64_t *block, int64_t n, tn_dtype dtype);
    /* The position of the first key above `bar`, or n. */
    int64_t (*first_above)(const int64_t *keys, int64_t n, int64_t bar);
    /* Ranks the first `count` columns of so many rows of keys. Row s of `places` gets the row of
     * each one's greatest key but s, for s < k. Of equal keys, the first is the greater. */
    void (*rank_columns)(tn_key_row *places, const tn_key_row *keys, int64_t rows, int64_t count,
                         int64_t k);
} tn_row_kernels;

TN_ISA_DECLARE(tn_row_kernels, tn_rows);

#endif
