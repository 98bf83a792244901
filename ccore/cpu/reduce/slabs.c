/* Folding the middle axis of a shape like (N, 4, 8), where a tile for each slab would cost more
 * than its arithmetic. The accumulators of many slabs lie side by side, and are started and stored
 * together. */
#include "core/parallel.h"
#include "cpu/reduce/job.h"
#include "cpu/shared/workspace.h"

enum { LEAST_SLABS = 32, WIDEST = 128, BATCH_BYTES = 4096 };

bool tn_is_small_slabs(const job *j, const tn_program *program) {
    if (program->input_count != 1 || j->kept.ndim != 2 || j->folded.ndim != 1) return false;
    const int64_t rows = j->folded.sizes[0], cols = j->kept.sizes[0];
    const int64_t size = tn_itemsize(program->inputs[0]->dtype);
    if (j->kept.strides[0][0] != size || j->kept.sizes[1] < LEAST_SLABS || rows > TN_FOLD_HEIGHT ||
        cols > WIDEST)
        return false;
    /* The smallest are quicker to gather, with a slab in each lane. */
    return cols >= 8 || rows >= 32 || (size >= 4 && cols >= 4 && rows * cols >= 16);
}

static void fold_slabs(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_iter *kept = &j->kept;
    const tn_accumulators acc = {j->spaces[slot].values, j->spaces[slot].extra};
    const int64_t cols = kept->sizes[0], size = tn_itemsize(j->acc_dtype);
    const int64_t pitch = tn_round_up(cols * size, 64) / size;
    const int64_t batch = tn_min(BATCH_BYTES / size, TN_FOLD_WIDTH) / pitch;
    for (int64_t first = begin; first < end; first += batch) {
        const int64_t count = tn_min(batch, end - first);
        start(j, acc, count * pitch, 0);
        for (int64_t k = 0; k < count; k++)
            j->kernel(accumulators_from(j, acc, k * pitch),
                      kept->data[0] + (first + k) * kept->strides[1][0], j->folded.strides[0][0],
                      j->folded.sizes[0], cols, 0);
        settle(j, acc, count * pitch);
        const tn_block to = {kept->data[1] + first * kept->strides[1][1], kept->strides[1][1],
                             kept->strides[0][1]};
        store_rows(j, to, acc, pitch, count, cols);
    }
}

tn_status tn_fold_slabs(job *j, int64_t itemsize) {
    const int64_t slabs = j->kept.sizes[1], count = slabs * j->kept.sizes[0] * j->folded.sizes[0];
    const int threads =
        tn_threads_for_pass(count * itemsize, 10 * (double)slabs + 0.1 * (double)count);
    TN_TRY(tn_workspace((void **)&j->spaces, (size_t)threads * sizeof *j->spaces));
    tn_parallel_for(slabs, threads, fold_slabs, j);
    return TN_OK;
}
