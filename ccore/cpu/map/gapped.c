#include "cpu/map/gapped.h"

#include "core/parallel.h"
#include "cpu/map/tile.h"

typedef struct {
    const tn_iter *iter;
    tn_block_loop loop;
    int operands[3]; /* The result, and the two arguments; -1 for a constant. */
    const void *constant;
} job;

static void run_share(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_iter *iter = j->iter;
    tn_cursor outer;
    (void)slot;
    tn_cursor_seek(&outer, iter, 1, begin / iter->sizes[0]);
    for (int64_t first = begin % iter->sizes[0], n; begin < end; begin += n, first = 0) {
        tn_block blocks[3];
        for (int i = 0; i < 3; i++) {
            const int k = j->operands[i];
            const int64_t step = k < 0 ? 0 : iter->strides[0][k];
            blocks[i] = (tn_block){k < 0 ? (char *)j->constant
                                         : iter->data[k] + outer.offset[k] + first * step,
                                   0, step};
        }
        n = tn_min(iter->sizes[0] - first, end - begin);
        j->loop(&blocks[0], &blocks[1], &blocks[2], 1, n);
        tn_cursor_next(&outer, iter);
    }
}

bool tn_try_gapped(const tn_iter *iter, const tn_program *program, int result, int64_t touched) {
    const tn_step *step = &program->steps[result];
    /* Divisions are too slow one at a time. */
    if (iter->sizes[0] < 64 || step->kind != TN_STEP_OP || step->op == TN_OP_divide) return false;
    job j = {iter, tn_cpu_block_loop(step->op, step->dtype), {0}, NULL};
    if (!j.loop) return false;
    const int64_t size = tn_itemsize(step->dtype);
    int gapped = iter->strides[0][0] != size;
    for (int a = 0; a < 2; a++) {
        const tn_step *arg = &program->steps[step->args[a]];
        if (tn_step_arity(arg) || (arg->kind == TN_STEP_CONSTANT && j.constant)) return false;
        const int k = j.operands[1 + a] = arg->kind == TN_STEP_INPUT ? 1 + arg->args[0] : -1;
        if (k < 0)
            j.constant = arg->constant;
        else
            gapped += iter->strides[0][k] && iter->strides[0][k] != size;
    }
    if (gapped < 2) return false;
    const int64_t count = tn_iter_count(iter, 0);
    tn_parallel_for(
        count, tn_threads_for_pass(tn_pass_bytes(program, count, touched), 0.5 * (double)count),
        run_share, &j);
    return true;
}
