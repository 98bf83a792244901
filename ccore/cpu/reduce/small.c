/* Positions of extremes, and counts, in rows that are too few and short for a plan to pay. */
#include <string.h>

#include "cpu/index/masks.h"
#include "cpu/reduce/folds.h"
#include "cpu/shared/programs.h"

enum { ROWS = 16 };

void tn_cpu_small_fold(tn_fold fold, tn_tensor *out, const tn_tensor *in) {
    const int64_t rows = out->count, cols = rows == 1 ? in->count : in->count / rows;
    const int64_t size = tn_itemsize(in->dtype);
    int64_t *results = (int64_t *)out->data;
    if (fold == TN_FOLD_SUM) {
        for (int64_t r = 0; r < rows; r++)
            results[r] = TN_ISA_PICK(tn_masks)->count(in->data + r * cols, 1, cols);
        return;
    }
    const tn_fold_kernel kernel = TN_ISA_PICK(tn_folds)->of[in->dtype][fold].along;
    for (int64_t top = 0; top < rows; top += ROWS) {
        const int64_t count = tn_min(ROWS, rows - top);
        const char *x = in->data + top * cols * size;
        _Alignas(64) char best[ROWS * 8];
        _Alignas(64) int64_t places[ROWS];
        for (int64_t r = 0; r < count; r++) {
            memcpy(best + r * size, x + r * cols * size, (size_t)size);
            places[r] = 0;
        }
        kernel((tn_accumulators){best, places}, x, cols * size, count, cols, 0);
        tn_copy_sizes(results + top, places, (int)count);
    }
}
