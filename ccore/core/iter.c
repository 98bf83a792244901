#include "core/iter.h"

void tn_iter_init(tn_iter *iter, int ndim, const int64_t *sizes, tn_axes axes, int operands,
                  const tn_tensor *const *tensors) {
    int d = 0;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        if (sizes[axis] == 1 || !tn_has_axis(axes, axis)) continue;
        for (int k = 0; k < operands; k++)
            iter->strides[d][k] =
                tn_broadcast_stride(tensors[k], ndim, axis) * tn_itemsize(tensors[k]->dtype);
        iter->sizes[d++] = sizes[axis];
    }
    for (int k = 0; k < operands; k++) iter->data[k] = tensors[k]->data;
    iter->ndim = d;
    iter->operands = operands;
}

static void swap_axes(tn_iter *iter, int a, int b) {
    const int64_t size = iter->sizes[a];
    iter->sizes[a] = iter->sizes[b];
    iter->sizes[b] = size;
    for (int k = 0; k < iter->operands; k++) {
        const int64_t stride = iter->strides[a][k];
        iter->strides[a][k] = iter->strides[b][k];
        iter->strides[b][k] = stride;
    }
}

void tn_iter_move_axis(tn_iter *iter, int to, int from) {
    for (; from > to; from--) swap_axes(iter, from, from - 1);
    for (; from < to; from++) swap_axes(iter, from, from + 1);
}

/* Negative if axis a is the faster, positive if b is, 0 if no operand tells them apart. */
static int compare_axes(const tn_iter *iter, int a, int b) {
    for (int k = 0; k < iter->operands; k++) {
        const int64_t along_a = tn_abs(iter->strides[a][k]), along_b = tn_abs(iter->strides[b][k]);
        if (along_a && along_b && along_a != along_b) return along_a < along_b ? -1 : 1;
    }
    return 0;
}

void tn_iter_sort(tn_iter *iter) {
    for (int d = 1; d < iter->ndim; d++) {
        int place = d;
        for (int other = d - 1; other >= 0; other--) {
            const int order = compare_axes(iter, d, other);
            if (order > 0) break;
            if (order < 0) place = other;
        }
        tn_iter_move_axis(iter, place, d);
    }
}

void tn_iter_merge(tn_iter *iter, int least) {
    int kept = iter->ndim ? 1 : 0;
    for (int d = 1; d < iter->ndim; d++) {
        bool joins = true;
        for (int k = 0; k < iter->operands; k++)
            joins &= iter->strides[d][k] == iter->strides[kept - 1][k] * iter->sizes[kept - 1];
        if (joins)
            iter->sizes[kept - 1] *= iter->sizes[d];
        else if (kept++ != d)
            swap_axes(iter, kept - 1, d);
    }
    for (; kept < least; kept++) {
        iter->sizes[kept] = 1;
        for (int k = 0; k < iter->operands; k++) {
            iter->strides[kept][k] = 0;
            TN_KEEP_LOOP();
        }
    }
    iter->ndim = kept;
}

void tn_iter_narrow(tn_iter *part, const tn_iter *whole, int axis, int64_t first, int64_t length) {
    part->ndim = 0, part->operands = whole->operands;
    for (int k = 0; k < whole->operands; k++)
        part->data[k] = whole->data[k] + first * whole->strides[axis][k];
    for (int d = 0; d < whole->ndim; d++) {
        if (d == axis && length == 1) continue;
        tn_copy_sizes(part->strides[part->ndim], whole->strides[d], whole->operands);
        part->sizes[part->ndim++] = d == axis ? length : whole->sizes[d];
    }
    tn_iter_merge(part, 1);
}

void tn_cursor_seek(tn_cursor *cursor, const tn_iter *iter, int first, int64_t position) {
    cursor->first = first;
    for (int k = 0; k < iter->operands; k++) {
        cursor->offset[k] = 0;
        TN_KEEP_LOOP();
    }
    for (int d = first; d < iter->ndim; d++) {
        cursor->index[d] = 0;
        if (!position) continue;
        cursor->index[d] = position % iter->sizes[d];
        position /= iter->sizes[d];
        for (int k = 0; k < iter->operands; k++)
            cursor->offset[k] += cursor->index[d] * iter->strides[d][k];
    }
}
