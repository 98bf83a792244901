/* interpolate, and its transpose. */
#include "ops/map/copy.h"
#include "ops/shared/result.h"
#include "ops/signal/signal.h"

static const tn_stretch unchanged = {1, 1, 1, TN_FILTER_NEAREST, false};

static tn_status check(const tn_tensor *x, int count, const tn_stretch *axes, bool transposed,
                       tn_dtype dtype) {
    if (tn_is_complex(x->dtype) || tn_is_complex(dtype))
        return tn_fail(TN_ERR_TYPE, "interpolate: not defined for %s", tn_dtype_name(x->dtype));
    bool fits = count >= 1 && count <= 3 && x->ndim == count + 2;
    for (int i = 0; fits && i < count; i++) {
        const tn_stretch *s = &axes[i];
        fits = s->inputs > 0 && s->outputs > 0 && s->inputs < INT64_MAX / 2 / s->outputs &&
               s->step >= 0 && s->step <= 2 * (double)s->inputs &&
               (unsigned)s->filter <= TN_FILTER_WIDE_LANCZOS &&
               x->sizes[2 + i] == (transposed ? s->outputs : s->inputs);
    }
    if (fits) return TN_OK;
    return tn_fail(TN_ERR_VALUE, "interpolate: x %s cannot be given that size", TN_SHAPE_TEXT(x));
}

/* Borrows t with its channels last. */
static void borrow_channels_last(tn_tensor *view, const tn_tensor *t) {
    tn_tensor_borrow(view, t);
    tn_insert_axis(view, t->ndim, t->sizes[1], t->strides[1]);
    tn_remove_axis(view, 1);
    tn_tensor_refresh(view);
}

/* Borrows the dense memory of t as (planes, height, width, channels). */
static void borrow_planes(tn_tensor *view, const tn_tensor *t, int64_t height, int64_t width,
                          int64_t channels) {
    tn_tensor_borrow(view, t);
    view->ndim = 0;
    tn_insert_axis(view, 0, channels, 1);
    tn_insert_axis(view, 0, width, channels);
    tn_insert_axis(view, 0, height, width * channels);
    tn_insert_axis(view, 0, t->count / (height * width * channels), height * width * channels);
    tn_tensor_refresh(view);
}

static int64_t length_after(const tn_stretch *s, bool transposed) {
    return transposed ? s->inputs : s->outputs;
}

static tn_status run(const tn_tensor *y, const tn_tensor *x, tn_stretch down, tn_stretch across,
                     int64_t channels, bool transposed, tn_dtype compute) {
    tn_tensor from, to;
    borrow_planes(&from, x, length_after(&down, !transposed), length_after(&across, !transposed),
                  channels);
    borrow_planes(&to, y, length_after(&down, transposed), length_after(&across, transposed),
                  channels);
    return tn_backend_of(x)->signals->resample(
        &(tn_resampling){&from, &to, {down, across}, transposed, compute});
}

/* x and y are dense, with `channels` elements side by side at each position. */
static tn_status fill(const tn_tensor *y, const tn_tensor *x, int count, const tn_stretch *axes,
                      int64_t channels, bool transposed) {
    const tn_dtype compute = tn_dtype_promote(tn_dtype_promote(x->dtype, y->dtype), TN_FLOAT32);
    const tn_stretch down = count > 1 ? axes[count - 2] : unchanged, across = axes[count - 1];
    if (count < 3 || tn_is_identity(&axes[0]))
        return run(y, x, down, across, channels, transposed, compute);

    /* The depth has a pass of its own, on whichever side leaves the other pass fewer planes. */
    const bool depth_first = y->sizes[2] < x->sizes[2];
    const tn_tensor *planes = depth_first ? x : y;
    const int64_t plane = planes->sizes[3] * planes->sizes[4] * channels;
    int64_t sizes[5];
    tn_copy_sizes(sizes, planes->sizes, 5);
    sizes[2] = tn_min(x->sizes[2], y->sizes[2]);
    tn_tensor *between;
    TN_TRY(tn_tensor_new_beside(&between, x, compute, 5, sizes, NULL));
    tn_status status = depth_first ? run(between, x, axes[0], unchanged, plane, transposed, compute)
                                   : run(between, x, down, across, channels, transposed, compute);
    if (status == TN_OK)
        status = depth_first ? run(y, between, down, across, channels, transposed, compute)
                             : run(y, between, axes[0], unchanged, plane, transposed, compute);
    tn_tensor_release(between);
    return status;
}

tn_status tn_resample(tn_tensor **out, const tn_tensor *x, int count, const tn_stretch *axes,
                      bool transposed, tn_dtype dtype) {
    TN_TRY(check(x, count, axes, transposed, dtype));
    int64_t sizes[5] = {x->sizes[0], x->sizes[1]};
    int order[5] = {0};
    for (int i = 0; i < count; i++) {
        sizes[2 + i] = length_after(&axes[i], transposed);
        order[1 + i] = 2 + i;
    }
    order[1 + count] = 1;
    TN_TRY(tn_check_shape("interpolate", dtype, x->ndim, sizes));
    const bool channels_last = !x->contiguous && x->sizes[1] > 1 && x->strides[1] == 1;
    tn_tensor source, *y, *copy = NULL;
    (channels_last ? borrow_channels_last : tn_tensor_borrow)(&source, x);
    TN_TRY(tn_tensor_new_beside(&y, x, dtype, x->ndim, sizes, channels_last ? order : NULL));
    tn_status status = source.contiguous ? TN_OK : tn_clone_as(&copy, &source, x->dtype);
    if (status == TN_OK && y->count) {
        tn_tensor_borrow(&source, x);
        if (copy) source.data = copy->data, source.storage = copy->storage;
        status = fill(y, &source, count, axes, channels_last ? x->sizes[1] : 1, transposed);
    }
    tn_tensor_release(copy);
    *out = NULL;
    return tn_result_end(out, y, status);
}
