/* The transforms behind stft and its gradient. */
#include "ops/shared/result.h"
#include "ops/signal/signal.h"

bool tn_has_spectra(const tn_tensor *t, int64_t length) {
    if (!tn_backend_of(t)->signals->spectra || length < 1 || length > TN_LONGEST_FRAME)
        return false;
    for (int64_t factor = 2; factor <= TN_LARGEST_RADIX && length > 1; factor++)
        while (length % factor == 0) length /= factor;
    return length == 1;
}

static tn_status run(tn_tensor **out, tn_spectra job, tn_dtype dtype, const int64_t *sizes) {
    const tn_tensor *x = job.transposed ? job.spectra : job.frames;
    tn_tensor *y;
    *out = NULL;
    TN_TRY(tn_result_begin(&y, "stft", NULL, dtype, 3, sizes, true, 2,
                           (const tn_tensor *[]){x, job.window}));
    *(job.transposed ? &job.frames : &job.spectra) = y;
    return tn_result_end(out, y, y->count ? tn_backend_of(x)->signals->spectra(&job) : TN_OK);
}

static tn_status refuse(const tn_tensor *x) {
    return tn_fail(TN_ERR_VALUE, "stft: no kernel transforms %s of shape %s",
                   tn_dtype_name(x->dtype), TN_SHAPE_TEXT(x));
}

tn_status tn_frames_to_spectra(tn_tensor **out, const tn_tensor *frames, const tn_tensor *window) {
    const bool single = frames->dtype == TN_FLOAT32;
    if (frames->ndim != 3 || !(single || frames->dtype == TN_FLOAT64) ||
        !tn_has_spectra(frames, frames->sizes[2]))
        return refuse(frames);
    if (window && !(window->dtype == frames->dtype && window->contiguous &&
                    tn_has_shape(window, 1, &frames->sizes[2])))
        return refuse(window);
    return run(out, (tn_spectra){frames, NULL, window, false},
               single ? TN_COMPLEX64 : TN_COMPLEX128,
               (int64_t[]){frames->sizes[0], frames->sizes[2] / 2 + 1, frames->sizes[1]});
}

tn_status tn_spectra_to_frames(tn_tensor **out, const tn_tensor *spectra, int64_t length) {
    if (spectra->ndim != 3 || !tn_is_complex(spectra->dtype) || !tn_has_spectra(spectra, length) ||
        spectra->sizes[1] != length / 2 + 1)
        return refuse(spectra);
    return run(out, (tn_spectra){NULL, spectra, NULL, true}, tn_real_dtype(spectra->dtype),
               (int64_t[]){spectra->sizes[0], spectra->sizes[2], length});
}
