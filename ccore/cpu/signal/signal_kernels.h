/* The CPU's kernels for resampling and for short transforms, and their drivers. */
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
    int radices[16];
    const int32_t *places;
    const char *roots;  /* exp(-2 pi i k / length), for each k under the length. */
    const char *window; /* Or NULL. */
    const char *turns;  /* For each element, its turn in each lane of the first frames; or NULL. */
} tn_fourier_plan;

/* Row j holds element j of as many frames as there are lanes. */
typedef struct {
    char *data;
    int64_t stride;
} tn_lane_rows;

/* What a thread works in. Each of the first two has room for a frame's points and one more. */
typedef struct {
    char *points, *other;
    char *spare; /* For 2 * TN_LARGEST_RADIX vectors. */
    char *turns; /* What the plan's lack for these frames: a complex number for each element. */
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

#endif
