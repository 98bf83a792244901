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

/* `frames` is (signals, frames, length), float32 or float64. `spectra` is (signals, length / 2 + 1,
 * frames), complex of that precision. The one that is written is row-major. Forwards, a spectrum is
 * the transform of a frame times the window, which is contiguous or NULL. Transposed, a frame is
 * the real part of the forward transform of a spectrum that zeros have filled up. */
typedef struct {
    const tn_tensor *frames, *spectra, *window;
    bool transposed;
} tn_spectra;

enum { TN_LONGEST_FRAME = 1 << 16, TN_LARGEST_RADIX = 251 };

struct tn_signal_backend {
    tn_status (*resample)(const tn_resampling *resampling);
    /* The length and its prime factors are within the limits above. NULL where a library's
     * transforms serve. */
    tn_status (*spectra)(const tn_spectra *spectra);
};

#endif
