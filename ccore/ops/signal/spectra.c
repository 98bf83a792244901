/* The transforms behind fft, stft and its gradient. */
#include "ops/shared/result.h"
#include "ops/signal/signal.h"

static bool has_kernel(const tn_tensor *t, int64_t length, int64_t longest) {
    if (!tn_backend_of(t)->signals->spectra || length < 1 || length > longest) return false;
    for (int64_t factor = 2; factor <= TN_LARGEST_RADIX && length > 1; factor++)
        while (length % factor == 0) length /= factor;
    return length == 1;
}

bool tn_has_spectra(const tn_tensor *t, int64_t length) {
    return has_kernel(t, length, TN_LONGEST_FRAME);
}

static bool has_gaps(const tn_tensor *t) { return t->sizes[2] > 1 && t->strides[2] != 1; }

static bool can_fold(const tn_spectra *task) {
    return !has_gaps(task->x) && !has_gaps(task->y) && !task->window && task->transform <= TN_IRFFT;
}

tn_status tn_transform_frames(const tn_spectra *task) {
    const tn_tensor *x = task->x, *y = task->y;
    const bool from_real = task->transform == TN_RFFT, to_real = task->transform > TN_RFFT;
    const tn_dtype real = tn_real_dtype(x->dtype);
    const bool alike = x->ndim == 3 && y->ndim == 3 && tn_backend_of(x) == tn_backend_of(y) &&
                       (real == TN_FLOAT32 || real == TN_FLOAT64) &&
                       tn_real_dtype(y->dtype) == real && (x->dtype == real) == from_real &&
                       (y->dtype == real) == to_real;
    const int64_t length = alike ? tn_frame_length(task) : 0, half = length / 2 + 1;
    const int64_t outputs = alike && from_real && !tn_gives_negatives(task) ? half : length;
    if (!has_kernel(x, length, task->folds ? UINT32_MAX : TN_LONGEST_FRAME) ||
        (task->folds && !can_fold(task)) || x->sizes[2] != (to_real ? half : length) ||
        !tn_has_shape(y, 3, (int64_t[]){x->sizes[0], x->sizes[1], outputs}))
        return tn_fail(TN_ERR_VALUE, "fft: no kernel transforms %s of shape %s into %s",
                       tn_dtype_name(x->dtype), TN_SHAPE_TEXT(x), tn_dtype_name(y->dtype));
    return y->count ? tn_backend_of(x)->signals->spectra(task) : TN_OK;
}

static tn_status run(tn_tensor **out, tn_spectra job, tn_dtype dtype, const int64_t *sizes) {
    const tn_tensor *x = job.x;
    tn_tensor *y, by_frames;
    *out = NULL;
    TN_TRY(tn_result_begin(&y, "stft", NULL, dtype, 3, sizes, true, 2,
                           (const tn_tensor *[]){x, job.window}));
    job.y = y;
    const tn_tensor **spectra = job.transform == TN_RFFT ? &job.y : &job.x;
    tn_tensor_borrow(&by_frames, *spectra);
    for (int axis = 1; axis < 3; axis++) {
        by_frames.sizes[axis] = (*spectra)->sizes[3 - axis];
        by_frames.strides[axis] = (*spectra)->strides[3 - axis];
    }
    tn_tensor_refresh(&by_frames);
    *spectra = &by_frames;
    return tn_result_end(out, y, tn_transform_frames(&job));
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
    return run(out, (tn_spectra){frames, NULL, TN_RFFT, 1, window, false},
               single ? TN_COMPLEX64 : TN_COMPLEX128,
               (int64_t[]){frames->sizes[0], frames->sizes[2] / 2 + 1, frames->sizes[1]});
}

tn_status tn_spectra_to_frames(tn_tensor **out, const tn_tensor *spectra, int64_t length) {
    if (spectra->ndim != 3 || !tn_is_complex(spectra->dtype) || !tn_has_spectra(spectra, length) ||
        spectra->sizes[1] != length / 2 + 1)
        return refuse(spectra);
    return run(out, (tn_spectra){spectra, NULL, TN_RFFT_TRANSPOSED, 1, NULL, false},
               tn_real_dtype(spectra->dtype),
               (int64_t[]){spectra->sizes[0], spectra->sizes[2], length});
}
