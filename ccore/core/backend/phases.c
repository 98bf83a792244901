#include "core/backend/phases.h"

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

/* The x in [0, modulus) for which a x leaves 1, where a and the modulus share no factor. */
static int64_t inverse(int64_t a, int64_t modulus) {
    a %= modulus;
    return a <= 1 ? a : (1 + modulus * (a - inverse(modulus, a))) / a;
}

/* Narrows the weights and the window to one phase of an axis. */
static void narrow(tn_tensor *weight, tn_window *window, int axis, int64_t phase) {
    const int64_t stride = window->stride[axis], dilation = window->dilation[axis];
    const int64_t reach = phase + window->padding[axis], size = weight->sizes[3 + axis];
    const int64_t common = gcd(stride, dilation), period = stride / common;
    /* The first tap whose distance from `reach` is a multiple of the stride, if there is one. */
    const int64_t solution = reach / common % period * inverse(dilation / common, period) % period;
    const int64_t first = reach % common ? size : tn_min(solution, size);
    const int64_t taps = tn_ceil_div(size - first, period), last = first + (taps - 1) * period;
    if (taps) weight->data += last * tn_byte_stride(weight, 3 + axis);
    weight->sizes[3 + axis] = taps;
    weight->strides[3 + axis] *= taps > 1 ? -period : 0;
    window->stride[axis] = 1;
    window->dilation[axis] = dilation / common;
    window->padding[axis] = (last * dilation - reach) / stride;
}

static const tn_tensor *borrow_phase(tn_tensor *view, const tn_tensor *t, const int64_t *strides,
                                     const int64_t *phases) {
    if (!t) return NULL;
    tn_tensor_borrow(view, t);
    for (int axis = 0; axis < 2; axis++) {
        view->data += phases[axis] * tn_byte_stride(t, 2 + axis);
        view->sizes[2 + axis] = tn_ceil_div(t->sizes[2 + axis] - phases[axis], strides[axis]);
        view->strides[2 + axis] *= view->sizes[2 + axis] > 1 ? strides[axis] : 0;
    }
    tn_tensor_refresh(view);
    return view;
}

void tn_take_phase(tn_phase *phase, const tn_convolution *whole, int64_t index) {
    const int64_t across = tn_phases_along(whole, 1), phases[] = {index / across, index % across};
    tn_convolution *c = &phase->convolution;
    *c = *whole;
    c->y = &phase->y;
    c->weight = &phase->weight;
    borrow_phase(c->y, whole->y, whole->window.stride, phases);
    c->residual = borrow_phase(&phase->residual, whole->residual, whole->window.stride, phases);
    tn_tensor_borrow(&phase->weight, whole->weight);
    for (int axis = 0; axis < 2; axis++) narrow(&phase->weight, &c->window, axis, phases[axis]);
    tn_tensor_refresh(&phase->weight);
}

/* Borrows `count` channels from `first` on, as the first axis; the second is what was first. */
static void borrow_swapped(tn_tensor *view, const tn_tensor *t, int64_t first, int64_t count) {
    tn_tensor_borrow(view, t);
    view->data += first * tn_byte_stride(t, 1);
    tn_remove_axis(view, 1);
    tn_insert_axis(view, 0, count, t->strides[1]);
    tn_tensor_refresh(view);
}

void tn_take_filter_gradient(tn_phase *part, const tn_convolution *whole, int64_t group) {
    const int64_t outputs = whole->weight->sizes[1], inputs = whole->weight->sizes[2];
    borrow_swapped(&part->x, whole->x, group * inputs, inputs);
    borrow_swapped(&part->weight, whole->y, group * outputs, outputs);
    tn_insert_axis(&part->weight, 0, 1, 0);
    tn_tensor filters;
    tn_tensor_borrow(&filters, whole->weight);
    filters.data += group * tn_byte_stride(&filters, 0);
    tn_remove_axis(&filters, 0);
    borrow_swapped(&part->y, &filters, 0, inputs);
    part->convolution = (tn_convolution){
        .x = &part->x, .weight = &part->weight, .y = &part->y, .compute = whole->compute};
    for (int axis = 0; axis < 2; axis++) {
        part->convolution.window.stride[axis] = whole->window.dilation[axis];
        part->convolution.window.padding[axis] = whole->window.padding[axis];
        part->convolution.window.dilation[axis] = whole->window.stride[axis];
    }
}
