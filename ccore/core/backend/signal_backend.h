/* A device's resampling, and its Fourier transforms of many short frames. */
#ifndef TN_CORE_SIGNAL_BACKEND_H
#define TN_CORE_SIGNAL_BACKEND_H

#include "core/backend/backend.h"

#include "signal/taps.h"

/* x and y are row-major (planes, height, width, channels), of any real dtypes. y is x with each
 * stretch's matrix, or its transpose, applied along the height and the width. */
typedef struct {
    const tn_tensor *x;
    tn_tensor *y;
    tn_stretch axes[2];
    bool transposed;
    tn_dtype compute; /* float32 or float64. */
} tn_resampling;

static inline bool tn_is_identity(const tn_stretch *s) {
    return s->inputs == s->outputs && s->step == 1;
}

/* NumPy's transforms, with no division by the length. The last gives the real part of the forward
 * transform of a half spectrum that zeros have filled up. */
typedef enum { TN_FFT, TN_IFFT, TN_RFFT, TN_IRFFT, TN_RFFT_TRANSPOSED } tn_transform;

/* y = scale * the transform of each frame of x. Both are (signals, frames, elements), with any
 * strides, in single or double precision. TN_RFFT gives the negative frequencies too, if y is as
 * long as x. */
typedef struct {
    const tn_tensor *x, *y;
    tn_transform transform;
    double scale;
    const tn_tensor
        *window; /* A real x is first multiplied by this, which is contiguous or NULL. */
    /* Whether the frames are taken one by one, each folded into a matrix, which suits few or long
     * ones. They may then be longer than TN_LONGEST_FRAME, but have no gaps, no window and no
     * TN_RFFT_TRANSPOSED. */
    bool folds;
} tn_spectra;

static inline int64_t tn_frame_length(const tn_spectra *task) {
    return (task->transform == TN_RFFT ? task->x : task->y)->sizes[2];
}

static inline bool tn_gives_negatives(const tn_spectra *task) {
    return task->transform == TN_RFFT && task->y->sizes[2] == task->x->sizes[2];
}

enum { TN_LONGEST_FRAME = 1 << 16, TN_LARGEST_RADIX = 251 };

struct tn_signal_backend {
    tn_status (*resample)(const tn_resampling *resampling);
    /* The length and its prime factors are within the limits above. NULL where a library's
     * transforms serve. */
    tn_status (*spectra)(const tn_spectra *spectra);
};

#endif
