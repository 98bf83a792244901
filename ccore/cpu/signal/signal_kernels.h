/* The CPU's kernels for resampling and for short transforms, and their drivers. */
#ifndef TN_CPU_SIGNAL_KERNELS_H
#define TN_CPU_SIGNAL_KERNELS_H

#include "core/backend/signal_backend.h"
#include "cpu/shared/isa.h"

/* A banded matrix. Row i has the columns of spans[i], and room for `width` float64 weights,
 * though it holds them in the kernel's own dtype. */
typedef struct {
    tn_span *spans;
    char *weights;
    int64_t width;
} tn_taps;

/* How frames of one length are transformed. A frame of even length is taken as half as many complex
 * points. The transform is in place, and leaves frequency k at point places[k]. */
typedef struct {
    int64_t length, points;
    int radices[16];
    const int32_t *places;
    const char *roots;  /* exp(-2 pi i k / length), for each k under the length. */
    const char *window; /* Or NULL. */
} tn_fourier_plan;

/* For float32 or float64. In the transforms each lane of a vector is a frame of its own, and a
 * complex number is two vectors. `spare` has room for 2 * TN_LARGEST_RADIX vectors. */
typedef struct {
    /* Rows [begin, end) of the matrix times src, whose rows are `length` long and start with row
     * `origin`. Each sum is taken in order, and a product is rounded before it is added. */
    void (*combine)(char *dst, const char *src, int64_t length, const tn_taps *taps, int64_t begin,
                    int64_t end, int64_t origin);
    int64_t lanes;
    /* From `samples`, which has room for twice as many, to the first `frames` complex numbers of
     * each row of `spectra`. */
    void (*forward)(char *spectra, int64_t row_bytes, int64_t frames, char *samples, char *spare,
                    const tn_fourier_plan *plan);
    /* From spectra to samples, in the same place. `points` has room for the plan's. */
    void (*transposed)(char *data, char *points, char *spare, const tn_fourier_plan *plan);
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
