/* Whether tensors share memory. Two elements meet when a sum of strides times bounded counts hits a
 * target, which a depth-first search from the largest stride down decides in a few steps for the
 * strides that slicing makes. */
#include "core/tensor.h"

enum { MAX_TRIES = 4096 };

typedef struct {
    int count, tries;
    struct {
        int64_t stride, most; /* Contributes stride * k, for k from 0 to most. */
        int64_t reach, gcd;   /* Of this term and all smaller ones. */
    } terms[2 * TN_MAX_DIMS + 2];
} equation;

static void add_term(equation *e, int64_t stride, int64_t most) {
    if (!stride || !most) return;
    int at = 0;
    while (at < e->count && e->terms[at].stride < stride) at++;
    if (at < e->count && e->terms[at].stride == stride) {
        e->terms[at].most += most;
        return;
    }
    for (int i = e->count++; i > at; i--) e->terms[i] = e->terms[i - 1];
    e->terms[at].stride = stride;
    e->terms[at].most = most;
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

static bool search(equation *e, int term, int64_t target) {
    if (term < 0) return target == 0;
    if (target < 0 || target > e->terms[term].reach || target % e->terms[term].gcd) return false;
    const int64_t stride = e->terms[term].stride, below = term ? e->terms[term - 1].reach : 0;
    for (int64_t k = tn_min(target / stride, e->terms[term].most);
         k >= 0 && target - k * stride <= below; k--)
        if (++e->tries > MAX_TRIES || search(e, term - 1, target - k * stride)) return true;
    return false;
}

static bool solvable(equation *e, int64_t target) {
    for (int i = 0; i < e->count; i++) {
        e->terms[i].reach = e->terms[i].stride * e->terms[i].most + (i ? e->terms[i - 1].reach : 0);
        e->terms[i].gcd = gcd(e->terms[i].stride, i ? e->terms[i - 1].gcd : 0);
    }
    return search(e, e->count - 1, target);
}

/* The address of t's lowest byte, and of the byte past its highest. */
static void bounds(uintptr_t *begin, uintptr_t *end, const tn_tensor *t) {
    const int64_t itemsize = tn_itemsize(t->dtype);
    int64_t low = 0, high = t->count * itemsize;
    if (!t->contiguous) tn_extent(&low, &high, t->ndim, t->sizes, t->strides, itemsize, itemsize);
    *begin = (uintptr_t)(t->data + low);
    *end = (uintptr_t)(t->data + high);
}

bool tn_tensors_overlap(const tn_tensor *a, const tn_tensor *b) {
    if (a->storage != b->storage && a->storage->pool && b->storage->pool) return false;
    if (!a->count || !b->count || !tn_device_equal(a->storage->device, b->storage->device))
        return false;
    uintptr_t a_begin, a_end, b_begin, b_end;
    bounds(&a_begin, &a_end, a);
    bounds(&b_begin, &b_end, b);
    if (a_begin >= b_end || b_begin >= a_end) return false;

    /* Counting up from a's lowest byte must meet counting down from b's highest. Both count in
     * whole elements where they are on one grid, which keeps the common divisors large. */
    const int64_t a_size = tn_itemsize(a->dtype), b_size = tn_itemsize(b->dtype);
    const int64_t distance = (int64_t)(b_end - a_begin), unit = gcd(gcd(a_size, b_size), distance);
    equation e;
    e.count = e.tries = 0;
    add_term(&e, unit, (a_size + b_size) / unit - 2);
    for (int i = 0; i < a->ndim; i++) add_term(&e, tn_abs(a->strides[i]) * a_size, a->sizes[i] - 1);
    for (int i = 0; i < b->ndim; i++) add_term(&e, tn_abs(b->strides[i]) * b_size, b->sizes[i] - 1);
    return solvable(&e, distance - unit);
}

/* Whether each axis steps over all that the later ones span, as it does in a slice. */
static bool is_nested(const tn_tensor *t) {
    int64_t span = 0;
    for (int axis = t->ndim - 1; axis >= 0; axis--) {
        if (t->sizes[axis] > 1 && tn_abs(t->strides[axis]) <= span) return false;
        span += tn_abs(t->strides[axis]) * (t->sizes[axis] - 1);
    }
    return true;
}

bool tn_tensor_overlaps_itself(const tn_tensor *t) {
    if (t->contiguous || is_nested(t)) return false;
    /* Take `axis` as the first on which two positions differ: by 1 or more there, and by any
     * amount, of either sign, on the later ones. */
    for (int axis = 0; axis < t->ndim; axis++) {
        if (t->sizes[axis] == 1) continue;
        equation e;
        e.count = e.tries = 0;
        int64_t target = -tn_abs(t->strides[axis]);
        add_term(&e, -target, t->sizes[axis] - 2);
        for (int i = axis + 1; i < t->ndim; i++) {
            add_term(&e, tn_abs(t->strides[i]), 2 * (t->sizes[i] - 1));
            target += tn_abs(t->strides[i]) * (t->sizes[i] - 1);
        }
        if (solvable(&e, target)) return true;
    }
    return false;
}
