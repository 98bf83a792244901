/* A transposed convolution as ordinary ones, for a back end that has no other way. */
#include "ops/conv/transposed.h"

#include <math.h>

#include "core/backend/phases.h"
#include "ops/conv/window.h"

typedef struct {
    int64_t first, end;
} tap_range;

/* Along an axis of a phase, the taps that fall inside the image for any output in [begin, end). */
static tap_range taps_inside(const tn_convolution *c, int axis, int64_t begin, int64_t end) {
    const int64_t padding = c->window.padding[axis], step = c->window.dilation[axis];
    const int64_t reach = tn_max(c->x->sizes[2 + axis] + padding - begin, 0);
    const tap_range taps = {tn_ceil_div(tn_max(padding - (end - 1), 0), step),
                            tn_min(tn_ceil_div(reach, step), c->weight->sizes[3 + axis])};
    return taps.first < taps.end ? taps : (tap_range){0, 0};
}

/* Where the block of outputs that starts at `begin` ends. All outputs of an exact block have the
 * same taps inside. Others are cut only under a kernel much longer than the image, which most taps
 * miss.
 */
static int64_t end_of_block(const tn_convolution *c, int axis, int64_t begin, bool exact) {
    const int64_t length = c->y->sizes[2 + axis], block = c->x->sizes[2 + axis] + 64;
    if (!exact)
        return c->weight->sizes[3 + axis] > 4 * block ? tn_min(begin + block, length) : length;
    const tap_range taps = taps_inside(c, axis, begin, begin + 1);
    int64_t end = begin + 1;
    for (; end < length; end++) {
        const tap_range next = taps_inside(c, axis, end, end + 1);
        if (next.first != taps.first || next.end != taps.end) break;
    }
    return end;
}

/* Places [first, end) along an axis of `t`, which may be NULL. */
static tn_tensor *borrow_some(tn_tensor *view, const tn_tensor *t, int axis, int64_t first,
                              int64_t end) {
    if (!t) return NULL;
    tn_tensor_borrow(view, t);
    view->data += first * tn_byte_stride(t, axis);
    view->sizes[axis] = end - first;
    tn_tensor_refresh(view);
    return view;
}

/* A phase in blocks, each without the taps that miss the image. Cuts from `axis` on. */
static tn_status convolve_blocks(const tn_convolution *c, int axis, bool exact) {
    if (axis != 0 && axis != 1) return tn_backend_of(c->y)->windows->convolve(c);
    for (int64_t begin = 0, end; begin < c->y->sizes[2 + axis]; begin = end) {
        end = end_of_block(c, axis, begin, exact);
        if (!exact && end - begin == c->y->sizes[2 + axis])
            return convolve_blocks(c, axis + 1, exact);
        const tap_range taps = taps_inside(c, axis, begin, end);
        tn_tensor y, weight, residual;
        tn_convolution block = *c;
        block.y = borrow_some(&y, c->y, 2 + axis, begin, end);
        block.residual = borrow_some(&residual, c->residual, 2 + axis, begin, end);
        block.weight = borrow_some(&weight, c->weight, 3 + axis, taps.first, taps.end);
        block.window.padding[axis] -= begin + taps.first * c->window.dilation[axis];
        TN_TRY(convolve_blocks(&block, axis + 1, exact));
    }
    return TN_OK;
}

static tn_status convolve_phases(const tn_convolution *whole, bool exact) {
    for (int64_t index = 0; index < tn_phase_count(whole); index++) {
        tn_phase phase;
        tn_take_phase(&phase, whole, index);
        TN_TRY(convolve_blocks(&phase.convolution, 0, exact));
    }
    return TN_OK;
}

/* Each phase takes a few of the taps, and would pass over all the weights to find them. So unless
 * they serve many pixels of row-major images, they are first sorted by tap, once. */
static tn_status convolve_sorted_phases(const tn_convolution *whole) {
    const tn_tensor *w = whole->weight;
    if (tn_phase_count(whole) == 1 || w->sizes[1] < 16 || w->sizes[2] < 16 ||
        (whole->x->count / whole->x->sizes[1] > 1024 && !tn_channels_are_last(whole->y)))
        return convolve_phases(whole, false);
    tn_tensor *sorted;
    TN_TRY(tn_tensor_new_beside(&sorted, w, w->dtype, 5, w->sizes, (const int[]){3, 4, 0, 2, 1}));
    tn_convolution c = *whole;
    c.weight = sorted;
    tn_status status = tn_copy(sorted, w);
    if (status == TN_OK) status = convolve_phases(&c, false);
    tn_tensor_release(sorted);
    return status;
}

/* With channels first, each phase would transpose its input again and scatter its results. So a few
 * images at a time are turned to have their channels last, and their results are turned back. */
enum { TURNED_BYTES = 16 << 20, MOST_TURNED_BYTES = 64 << 20 };

static int64_t bytes_of_image(const tn_convolution *c) {
    return (c->x->count * tn_itemsize(c->x->dtype) + c->y->count * tn_itemsize(c->y->dtype)) /
           c->y->sizes[0];
}

static bool turning_pays(const tn_convolution *c) {
    const tn_tensor *w = c->weight;
    return tn_backend_of(c->y)->windows->likes_channels_last(c->compute) && tn_phase_count(c) > 1 &&
           w->sizes[1] >= 32 && w->sizes[2] >= 16 && c->x->count / c->x->sizes[1] >= 256 &&
           !tn_channels_are_last(c->y) && bytes_of_image(c) <= MOST_TURNED_BYTES;
}

static tn_status convolve_some_turned(const tn_convolution *some) {
    const tn_tensor *x = some->x, *y = some->y;
    tn_tensor *turned = NULL;
    tn_convolution c = *some;
    TN_TRY(tn_new_images(&c.y, y, y->dtype, y->sizes, 2, true));
    tn_status status = tn_new_images(&turned, x, x->dtype, x->sizes, 2, true);
    c.x = turned;
    if (status == TN_OK) status = tn_copy(turned, x);
    if (status == TN_OK) status = convolve_sorted_phases(&c);
    if (status == TN_OK) status = tn_copy(some->y, c.y);
    tn_tensor_release(turned);
    tn_tensor_release(c.y);
    return status;
}

static tn_status in_batches(const tn_convolution *whole, int64_t each,
                            tn_status (*convolve)(const tn_convolution *some)) {
    const int64_t images = whole->y->sizes[0];
    for (int64_t first = 0; first < images; first += each) {
        const int64_t end = tn_min(first + each, images);
        tn_tensor x, y, residual;
        tn_convolution some = *whole;
        some.x = borrow_some(&x, whole->x, 0, first, end);
        some.y = borrow_some(&y, whole->y, 0, first, end);
        some.residual = borrow_some(&residual, whole->residual, 0, first, end);
        TN_TRY(convolve(&some));
    }
    return TN_OK;
}

static tn_status convolve_turned(const tn_convolution *c) {
    const int64_t images = c->y->sizes[0];
    const int64_t each = tn_ceil_div(images, tn_ceil_div(images * bytes_of_image(c), TURNED_BYTES));
    return in_batches(c, each, convolve_some_turned);
}

/* For a CPU tensor. Finite values whose sum overflows also give false. */
static tn_status sums_to_finite(bool *finite, const tn_tensor *t) {
    const tn_dtype wide = tn_is_complex(t->dtype) ? TN_COMPLEX128 : TN_FLOAT64;
    tn_tensor *sum = NULL;
    TN_TRY(tn_reduce(&sum, TN_REDUCE_SUM, t, &(tn_reduce_options){-1, NULL, false, wide, 0}));
    const double *parts = (const double *)sum->data;
    *finite = isfinite(parts[0]) && isfinite(parts[tn_is_complex(wide)]);
    tn_tensor_release(sum);
    return TN_OK;
}

/* From one pixel, each output has one tap. A call for each pays with many images and channels. */
static bool is_better_by_taps(const tn_convolution *c) {
    const int64_t *x = c->x->sizes, *w = c->weight->sizes;
    return x[2] * x[3] == 1 && x[0] >= 4 && w[1] >= 16 && w[2] >= 16 && w[3] * w[4] <= 64;
}

/* Phases multiply weights by zeros beyond the image, terms that a transposed convolution does not
 * have. They matter only if a weight is not finite, which shows in the weights and in the result,
 * so the smaller is searched. */
tn_status tn_convolve_transposed(const tn_convolution *c, const tn_tensor *weight) {
    const struct tn_conv_backend *windows = tn_backend_of(c->y)->windows;
    if (windows->convolve_transposed) return windows->convolve_transposed(c);
    if (is_better_by_taps(c)) return convolve_phases(c, true);
    if (tn_overlap_add_pays(c)) return in_batches(c, tn_overlap_add_images(c), tn_overlap_add);
    TN_TRY(turning_pays(c) ? convolve_turned(c) : convolve_sorted_phases(c));
    if (!tn_is_inexact(weight->dtype)) return TN_OK;
    bool finite = false;
    if (c->y->count < weight->count && !c->activation) TN_TRY(sums_to_finite(&finite, c->y));
    if (!finite) TN_TRY(sums_to_finite(&finite, weight));
    return finite ? TN_OK : convolve_phases(c, true);
}
