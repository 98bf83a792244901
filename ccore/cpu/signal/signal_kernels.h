/* The CPU's kernels for resampling and for Fourier transforms, and their drivers. */
#ifndef TN_CPU_SIGNAL_KERNELS_H
#define TN_CPU_SIGNAL_KERNELS_H

#include "core/backend/signal_backend.h"
#include "cpu/shared/isa.h"

enum { TN_CHAIN_TAPS = 256 }; /* A longer sum is cut into such chains, which join in float64. */

/* A banded matrix. Row i has the columns of spans[i], and room for `width` float64 weights,
 * though it holds them in the kernel's own dtype. */
typedef struct {
    tn_span *spans;
    char *weights;
    int64_t width;
} tn_taps;

/* How frames of one length are transformed. A real frame of even length is taken as half as many
 * complex points. The transform is in place, and leaves frequency k at point places[k]. */
typedef struct {
    tn_transform transform;
    int64_t length, points;
    double scale;
    bool gives_negatives;
    int radices[16];
    const int32_t *places;
    const char *roots;  /* exp(-2 pi i k / length), for each k under the length. */
    const char *window; /* Or NULL. */
} tn_fourier_plan;

typedef struct {
    tn_transform transform;
    tn_dtype real;
    int64_t length, lanes; /* No lanes are given unless lines are folded. */
} tn_fourier_key;

typedef struct {
    double re, im;
} tn_turn;

static inline tn_turn tn_both_turns(tn_turn a, tn_turn b) {
    return (tn_turn){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* A folded line's points are a row-major matrix. Its columns are transformed as frames, and then
 * its rows. A line that is not folded is a single column, and has no more than the plan for that.
 */
typedef struct {
    tn_fourier_key key;
    int64_t nbytes;
    tn_fourier_plan down, across;
    int fine_bits;
    tn_turn *coarse, *fine;
    char *neighbours; /* A point of the turns by 0, 1, 2... */
    char *by_lane;    /* For each row, a point of the turns of the first columns. */
} tn_fourier_tables;

/* exp(-2 pi i k / length), for a k under the length. */
static inline tn_turn tn_turn_at(const tn_fourier_tables *t, int64_t k) {
    return tn_both_turns(t->coarse[k >> t->fine_bits],
                         t->fine[k & (((int64_t)1 << t->fine_bits) - 1)]);
}

static inline bool tn_is_real_and_odd(const tn_fourier_tables *t) {
    return t->key.transform >= TN_RFFT && t->key.length % 2;
}

/* Where the columns are real, their frequencies beyond the middle only mirror the others. */
static inline int64_t tn_rows_needed(const tn_fourier_tables *t) {
    const bool mirrors = t->key.transform == TN_RFFT && tn_is_real_and_odd(t);
    return mirrors ? t->down.points / 2 + 1 : t->down.points;
}

/* `between` holds the transposed matrix between the steps. It is y, unless the line is real and of
 * odd length. */
typedef struct {
    const tn_fourier_tables *tables;
    double scale;
    bool gives_negatives;
    const char *x;
    char *between, *y;
} tn_folded_line;

/* Row j holds element j of as many frames as there are lanes. */
typedef struct {
    char *data;
    int64_t stride;
} tn_lane_rows;

/* What a thread works in. Each of the first two has room for a frame's points or its results. */
typedef struct {
    char *points, *other;
    char *spare; /* For 2 * TN_LARGEST_RADIX vectors. */
    /* Two runs of memory that are needed next. The butterflies ask for them, a little at a time. */
    const char *soon[2];
    int64_t soon_bytes;
} tn_fourier_work;

/* For float32 or float64. In the transforms each lane of a vector is a frame of its own, and a
 * complex number is two vectors. */
typedef struct {
    /* Rows [begin, end) of the matrix times src, whose rows are `length` long and start with row
     * `origin`. Each chain is summed in order, and a product is rounded before it is added. */
    void (*combine)(char *dst, const char *src, int64_t length, const tn_taps *taps, int64_t begin,
                    int64_t end, int64_t origin);
    int64_t lanes;
    /* Both may be in `other`. A real x must be in `points`, and a real y in `other`. */
    void (*transform)(tn_lane_rows y, tn_lane_rows x, tn_fourier_work *work,
                      const tn_fourier_plan *plan);
    /* The steps of a folded line. Each takes a vector's worth, from `first` on: of the columns,
     * which it leaves as rows of `other`; of the rows; and of the pairs of frequencies that make a
     * real line's spectrum, if its length is even. */
    void (*fold[3])(const tn_folded_line *line, int64_t first, tn_fourier_work *work);
} tn_signal_kernels;

typedef struct {
    tn_signal_kernels of_float32, of_float64;
} tn_signal_table;
TN_ISA_DECLARE(tn_signal_table, tn_signal);

static inline const tn_signal_kernels *tn_signal_kernels_of(tn_dtype dtype) {
    const tn_signal_table *table = TN_ISA_PICK(tn_signal);
    return dtype == TN_FLOAT32 ? &table->of_float32 : &table->of_float64;
}

tn_status tn_cpu_resample(const tn_resampling *resampling);
tn_status tn_cpu_spectra(const tn_spectra *spectra);
tn_status tn_transform_folded(const tn_spectra *task, const tn_fourier_tables *tables);

#endif
