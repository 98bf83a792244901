/* Gather, scatter, and turning indices into offsets. */
#include <string.h>

#include "core/index_backend.h"
#include "core/iter.h"
#include "core/parallel.h"
#include "cpu/move.h"

static tn_status index_offsets(tn_tensor *offsets, const tn_tensor *indices, int axis, int64_t size,
                               int64_t stride) {
    const int64_t *in = (const int64_t *)indices->data;
    int64_t *out = (int64_t *)offsets->data;
    for (int64_t i = 0, count = indices->count; i < count; i++) {
        int64_t index = in[i];
        TN_TRY(tn_check_index(&index, axis, size));
        out[i] = index * stride;
    }
    return TN_OK;
}

static tn_status mask_offsets(tn_tensor *offsets, const tn_tensor *mask, const int64_t *strides) {
    tn_tensor steps;
    tn_tensor_borrow(&steps, mask);
    tn_copy_sizes(steps.strides, strides, mask->ndim);
    tn_iter iter;
    tn_iter_init(&iter, mask->ndim, mask->sizes, TN_ALL_AXES, 2,
                 (const tn_tensor *[]){mask, &steps});
    tn_iter_merge(&iter, 1);
    tn_cursor outer;
    tn_cursor_seek(&outer, &iter, 1, 0);

    int64_t *out = (int64_t *)offsets->data, *const end = out + offsets->count;
    const int64_t length = iter.sizes[0], mask_step = iter.strides[0][0], step = iter.strides[0][1];
    for (int64_t runs = tn_iter_count(&iter, 1); runs && out < end;
         runs--, tn_cursor_next(&outer, &iter)) {
        const char *flags = mask->data + outer.offset[0];
        for (int64_t i = 0; i < length && out < end;) {
            uint64_t word;
            const int64_t stop = tn_min(i + 8, length);
            if (mask_step == 1 && stop == i + 8 && (memcpy(&word, flags + i, 8), !word)) i = stop;
            /* Always writing, and advancing only if true, leaves no branch to mispredict. */
            for (; i < stop && out < end; i++) {
                *out = outer.offset[1] + i * step;
                out += flags[i * mask_step] != 0;
            }
        }
    }
    while (out < end) *out++ = 0; /* Another thread has changed the mask since it was counted. */
    return TN_OK;
}

enum { PLAIN, BASE, OFFSETS };

typedef struct {
    tn_iter iter;
    int64_t itemsize;
    bool scatters;
} job;

TN_INLINE void move_each(char *const *at, const int64_t *steps, int64_t n, bool scatters,
                         int size) {
    char *plain = at[PLAIN], *base = at[BASE];
    const char *offsets = at[OFFSETS];
    const int64_t plain_step = steps[PLAIN], base_step = steps[BASE], offset_step = steps[OFFSETS];
    for (int64_t i = 0; i < n; i++) {
        char *picked = base + i * base_step + *(const int64_t *)(offsets + i * offset_step) * size;
        if (scatters)
            memcpy(picked, plain + i * plain_step, (size_t)size);
        else
            memcpy(plain + i * plain_step, picked, (size_t)size);
    }
}

static void move_run(const job *j, char *const *at, int64_t n) {
    const int64_t *steps = j->iter.strides[0];
    if (!steps[OFFSETS] && n >= 8) {
        const tn_block plain = {at[PLAIN], 0, steps[PLAIN]};
        const tn_block picked = {at[BASE] + *(const int64_t *)at[OFFSETS] * j->itemsize, 0,
                                 steps[BASE]};
        tn_cpu_move(j->scatters ? picked : plain, j->scatters ? plain : picked, 1, n, j->itemsize);
        return;
    }
    switch (j->itemsize) {
    case 1: move_each(at, steps, n, j->scatters, 1); break;
    case 2: move_each(at, steps, n, j->scatters, 2); break;
    case 4: move_each(at, steps, n, j->scatters, 4); break;
    case 8: move_each(at, steps, n, j->scatters, 8); break;
    default: move_each(at, steps, n, j->scatters, 16);
    }
}

/* Elements [begin, end), in row-major order. */
static void move_range(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_iter *iter = &j->iter;
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 1, begin / iter->sizes[0]);
    for (int64_t first = begin % iter->sizes[0]; begin < end;
         first = 0, tn_cursor_next(&outer, iter)) {
        const int64_t n = tn_min(iter->sizes[0] - first, end - begin);
        char *at[3];
        for (int k = 0; k < 3; k++)
            at[k] = iter->data[k] + outer.offset[k] + first * iter->strides[0][k];
        move_run(j, at, n);
        begin += n;
    }
}

static tn_status transfer(const tn_tensor *plain, const tn_tensor *base, const tn_tensor *offsets,
                          bool scatters) {
    job j;
    j.itemsize = tn_itemsize(base->dtype);
    j.scatters = scatters;
    tn_iter_init(&j.iter, base->ndim, base->sizes, TN_ALL_AXES, 3,
                 (const tn_tensor *[]){plain, base, offsets});
    tn_iter_merge(&j.iter, 1);
    const double each =
        j.iter.strides[0][OFFSETS] || j.iter.sizes[0] < 8 ? 0.5 : (double)j.itemsize / 32;
    /* A scatter stays on one thread, so that the last of repeated indices wins. */
    tn_parallel_for(base->count, scatters ? 1 : tn_threads_for((double)base->count * each),
                    move_range, &j);
    return TN_OK;
}

static tn_status gather(tn_tensor *dst, const tn_tensor *base, const tn_tensor *offsets) {
    return transfer(dst, base, offsets, false);
}

static tn_status scatter(tn_tensor *base, const tn_tensor *offsets, const tn_tensor *values) {
    return transfer(values, base, offsets, true);
}

const struct tn_index_backend tn_cpu_indexing = {index_offsets, mask_offsets, gather, scatter};
