/* A reduction as its drivers see it, and the life of its accumulators. */
#ifndef TN_CPU_REDUCE_JOB_H
#define TN_CPU_REDUCE_JOB_H

#include <stdatomic.h>
#include <string.h>

#include "cpu/map/tile.h"
#include "cpu/reduce/folds.h"

enum { VALUE_BYTES = 8 * TN_FOLD_WIDTH };

/* What one thread works in. */
typedef struct {
    tn_tile tile;
    _Alignas(64) char values[VALUE_BYTES], extra[8 * TN_FOLD_WIDTH];
} workspace;

typedef struct {
    tn_iter kept, folded; /* The inputs, then the output. Tiles are cut from axis 0 of each. */
    tn_tile_plan plan;
    int result;
    tn_fold fold;
    tn_fold_kernel kernel;
    tn_dtype acc_dtype, out_dtype;
    double divisor, identity[2];
    bool along;       /* Whether rows run along the folded axis. */
    bool stops_early; /* It folds bools, and the first to differ from the identity decides. */
    bool one_group;
    bool keeps_errors;   /* Whether a sum's rounding errors lie beside it. */
    int cut;             /* The folded axis that `depth` is along: 1 for stacks, and otherwise 0. */
    bool keeps_up;       /* Whether the kernel is as fast as the cache. */
    atomic_bool decided; /* For the one group. */
    int64_t width, depth; /* A tile's size along the kept axis and the folded one. */
    int64_t groups_in_axis, tiles_in_axis, tiles, chunks;
    char *partials; /* For each group and chunk: `width` values, then their positions. */
    int64_t partial_bytes;
    workspace *spaces; /* By slot. */
} job;

static inline bool finds_position(tn_fold fold) { return fold >= TN_FOLD_ARGMIN; }

static inline void fill(void *dst, const void *element, int64_t count, int64_t size) {
    tn_cpu_move((tn_block){dst, 0, size}, (tn_block){(char *)element, 0, 0}, 1, count, size);
}

/* How many float64 sums keep their rounding errors, among so many accumulators. */
static inline int64_t compensated(const job *j, int64_t count) {
    if (!j->keeps_errors) return 0;
    return tn_is_complex(j->acc_dtype) ? 2 * count : count;
}

static inline void start(const job *j, tn_accumulators acc, int64_t count, int64_t position) {
    const int64_t size = tn_itemsize(j->acc_dtype), extra = finds_position(j->fold) ? position : 0;
    const int64_t extras = finds_position(j->fold) ? count : compensated(j, count);
    fill(acc.values, j->identity, tn_round_up(count * size, 64) >> __builtin_ctzll((uint64_t)size),
         size);
    if (extras) fill(acc.extra, &extra, tn_round_up(extras, 8), 8);
}

/* Gives float64 sums back what they dropped. Past an infinity that is NaN, and is left out. */
static inline void settle(const job *j, tn_accumulators acc, int64_t count) {
    double *values = acc.values;
    const double *errors = acc.extra;
    count = compensated(j, count);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) values[i] += errors[i] == errors[i] ? errors[i] : 0;
}

/* Those from the one numbered `at` on. */
static inline tn_accumulators accumulators_from(const job *j, tn_accumulators acc, int64_t at) {
    return (tn_accumulators){(char *)acc.values + at * tn_itemsize(j->acc_dtype),
                             (int64_t *)acc.extra + tn_max(at, compensated(j, at))};
}

/* Stores rows of results, whose accumulators begin `pitch` apart. */
static inline void store_rows(const job *j, tn_block to, tn_accumulators acc, int64_t pitch,
                              int64_t rows, int64_t cols) {
    tn_dtype dtype = finds_position(j->fold) ? TN_INT64 : j->acc_dtype;
    if (j->divisor != 1 && dtype == TN_INT64) { /* The mean of integers. */
        for (int64_t i = 0; i < rows * pitch; i++) {
            const double sum = (double)((const int64_t *)acc.values)[i];
            memcpy((char *)acc.values + 8 * i, &sum, sizeof sum);
        }
        dtype = TN_FLOAT64;
    }
    if (j->divisor != 1)
        tn_cpu_loop(TN_OP_divide, TN_FLOAT64)(acc.values, (const void *[]){acc.values, &j->divisor},
                                              rows * pitch * tn_itemsize(j->acc_dtype) / 8, 2);
    const tn_block from = {finds_position(j->fold) ? acc.extra : acc.values,
                           pitch * tn_itemsize(dtype), tn_itemsize(dtype)};
    tn_cpu_convert(to, j->out_dtype, from, dtype, rows, cols);
}

/* Whether the one input is many small slabs, each to be folded across its rows, and those are best
 * given straight to the kernel, as tn_fold_slabs does. */
bool tn_is_small_slabs(const job *j, const tn_program *program);
tn_status tn_fold_slabs(job *j, int64_t itemsize);

/* For a job whose direction has been chosen. `lead` is the program's largest input. */
bool tn_is_better_stored(const job *j, const tn_program *program, int lead, bool crosses);
tn_status tn_reduce_stored(const job *j, const tn_program *program, int lead, tn_axes axes,
                           tn_tensor *output);

#endif
