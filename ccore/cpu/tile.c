#include "cpu/tile.h"

#include "cpu/cast.h"

/* Hands out buffers, and takes each back after the last step that reads it. */
typedef struct {
    int total, free_count;
    struct {
        int offset, size;
    } free[TN_MAX_STEPS];
} buffers;

static int take_buffer(buffers *b, int size) {
    for (int i = b->free_count - 1; i >= 0; i--) {
        if (b->free[i].size != size) continue;
        const int offset = b->free[i].offset;
        b->free[i] = b->free[--b->free_count];
        return offset;
    }
    return (b->total += size) - size;
}

/* A sixteenth of a nanosecond is about what adding one float32 takes from the second-level cache.
 */
static double cost_of(const tn_program *program, const tn_step *step) {
    if (step->kind == TN_STEP_CONSTANT) return 0;
    if (step->kind == TN_STEP_INPUT) return (double)tn_itemsize(step->dtype) / 256;
    const tn_dtype from = program->steps[step->args[0]].dtype;
    const double units = step->kind == TN_STEP_OP ? tn_op_infos[step->op].cost : 1;
    return units * (double)tn_max(tn_itemsize(from), tn_itemsize(step->dtype)) /
           (tn_is_complex(from) ? 16 : 96);
}

void tn_tile_prepare(tn_tile_plan *plan, const tn_program *program, const tn_block *layout,
                     int64_t rows, int64_t cols, int count, const int *results, unsigned in_place) {
    enum { UNUSED = -1, KEPT = TN_MAX_STEPS };
    int last_use[TN_MAX_STEPS], offsets[TN_MAX_STEPS];
    for (int i = 0; i < program->step_count; i++) {
        last_use[i] = UNUSED;
        TN_KEEP_LOOP();
    }
    for (int k = 0; k < count; k++) last_use[results[k]] = KEPT;
    for (int i = program->step_count - 1; i >= 0; i--) {
        const tn_step *step = &program->steps[i];
        for (int a = 0; last_use[i] != UNUSED && a < tn_step_arity(step); a++)
            if (last_use[step->args[a]] == UNUSED) last_use[step->args[a]] = i;
    }

    buffers b;
    b.total = b.free_count = plan->count = 0;
    plan->program = program;
    plan->packed = tn_tile_packs(rows, cols);
    plan->cost = 0;
    for (int i = 0; i < program->step_count; i++) {
        if (last_use[i] == UNUSED) continue;
        const tn_step *step = &program->steps[i];
        const int size = (int)tn_itemsize(step->dtype), arity = tn_step_arity(step);
        bool buffered = arity > 0;
        int target = -1;
        if (step->kind == TN_STEP_INPUT) {
            buffered = !tn_tile_takes(layout[step->args[0]], size, cols, plan->packed);
            if (buffered) plan->cost += 0.15;
        }
        for (int k = 0; buffered && k < count; k++)
            if (results[k] == i && in_place >> k & 1) target = k, buffered = false;
        offsets[i] = buffered ? take_buffer(&b, size) : -1;
        for (int a = 0; a < arity; a++) {
            const int arg = step->args[a];
            if (last_use[arg] != i || offsets[arg] < 0) continue;
            b.free[b.free_count].offset = offsets[arg];
            b.free[b.free_count++].size = (int)tn_itemsize(program->steps[arg].dtype);
            last_use[arg] = KEPT;
        }
        plan->cost += cost_of(program, step);
        plan->order[plan->count].step = (uint8_t)i;
        plan->order[plan->count].target = (int8_t)target;
        plan->order[plan->count].offset = offsets[i];
        plan->order[plan->count++].loop =
            step->kind == TN_STEP_OP ? tn_cpu_loop(step->op, program->steps[step->args[0]].dtype)
                                     : NULL;
    }
    /* A power of two, so that buffers are aligned; at least 16, since steps are bounded. */
    plan->capacity =
        b.total ? 1 << (31 - __builtin_clz((unsigned)(TN_ARENA_BYTES / b.total))) : INT32_MAX;
}

/* An operation or a cast. Into a buffer, along an axis where every argument is constant, it
 * computes one value, and the result is constant too. */
static inline tn_block run_step(const tn_program *program, const tn_step *step, tn_loop loop,
                                const tn_block *values, tn_block to, bool is_target, int64_t rows,
                                int64_t cols) {
    const int arity = tn_step_arity(step);
    const void *in[TN_MAX_ARITY];
    int64_t row_strides[TN_MAX_ARITY], any_row_stride = 0;
    unsigned uniform = 0;
    bool flat = true;
    for (int a = 0; a < arity; a++) {
        const tn_block *arg = &values[step->args[a]];
        in[a] = arg->data;
        any_row_stride |= row_strides[a] = arg->row_stride;
        uniform |= (unsigned)!arg->col_stride << a;
        flat &= arg->row_stride == cols * arg->col_stride;
    }
    const int64_t size = to.col_stride, all_cols = cols;
    const bool same_in_row = uniform == (1u << arity) - 1;
    if (same_in_row) cols = 1, flat = !any_row_stride;
    if (!is_target) {
        if (!any_row_stride) rows = 1;
        to.row_stride = any_row_stride ? cols * size : 0;
        to.col_stride = same_in_row ? 0 : size;
    }
    if (flat && !same_in_row && to.row_stride == cols * size) cols *= rows, rows = 1;

    for (int64_t r = 0; r < rows; r++) {
        char *out = to.data + r * to.row_stride;
        if (loop)
            loop(out, in, cols, uniform);
        else
            tn_cpu_cast(out, step->dtype, in[0], program->steps[step->args[0]].dtype, cols);
        if (is_target && same_in_row && all_cols > 1)
            tn_cpu_move((tn_block){out + size, 0, size}, (tn_block){out, 0, 0}, 1, all_cols - 1,
                        size);
        for (int a = 0; r + 1 < rows && a < arity; a++)
            in[a] = (const char *)in[a] + row_strides[a];
    }
    return to;
}

void tn_tile_run(tn_block *values, const tn_tile_plan *plan, char *arena, const tn_block *inputs,
                 const tn_block *targets, int64_t rows, int64_t cols) {
    for (int i = 0; i < plan->count; i++) {
        const int target = plan->order[i].target, offset = plan->order[i].offset;
        const tn_step *step = &plan->program->steps[plan->order[i].step];
        tn_block *value = &values[plan->order[i].step];
        if (target < 0 && offset < 0) {
            *value = step->kind == TN_STEP_INPUT ? inputs[step->args[0]]
                                                 : (tn_block){(char *)step->constant, 0, 0};
            continue;
        }
        const int64_t size = tn_itemsize(step->dtype);
        *value = target >= 0 ? targets[target]
                             : (tn_block){arena + offset * plan->capacity, cols * size, size};
        if (step->kind == TN_STEP_INPUT)
            tn_cpu_move(*value, inputs[step->args[0]], rows, cols, size);
        else
            *value = run_step(plan->program, step, plan->order[i].loop, values, *value, target >= 0,
                              rows, cols);
    }
}
