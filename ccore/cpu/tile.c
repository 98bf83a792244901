#include "cpu/tile.h"

#include "cpu/cast.h"

/* Inputs this large come from the last cache or from memory. */
enum { FETCH_FROM_BYTES = 8 << 20 };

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

/* A cache delivers about 80 bytes in a nanosecond, and a loop that costs 1 keeps up with it. Dearer
 * ones have their costs given for AVX-512. */
static double cost_of(const tn_step *steps, const tn_step *step) {
    if (step->kind == TN_STEP_CONSTANT) return 0;
    if (step->kind == TN_STEP_INPUT) return (double)tn_itemsize(step->dtype) / 128;
    const tn_dtype from = steps[step->args[0]].dtype;
    int units = step->kind == TN_STEP_OP ? tn_op_infos[step->op].cost : 1;
    if (units > 1) units <<= TN_ISA_AVX512 - tn_isa_level;
    if (tn_is_complex(from)) units *= 3;
    return units * (double)tn_max(tn_itemsize(from), tn_itemsize(step->dtype)) / 96;
}

bool tn_tile_packs(const tn_block *layout, int count, int64_t rows, int64_t cols) {
    /* A repeated row is written out once, a repeated column for each tile, and any other copied. */
    int64_t longest = rows >= 64 ? 256 : TN_SHORT_ROW;
    for (int k = 0; k < count; k++)
        if (layout[k].row_stride && layout[k].row_stride != cols * layout[k].col_stride)
            longest = tn_min(longest, layout[k].col_stride ? TN_SHORT_ROW : 64);
    return cols < longest && rows > 4;
}

/* Makes one step of a rounding, the operation before it and the widening of its inputs. */
static void join_narrow(tn_step *rounding, const tn_step *steps, const tn_block *layout) {
    tn_step joined = steps[rounding->args[0]];
    if (joined.kind != TN_STEP_OP || joined.dtype != TN_FLOAT32 ||
        !tn_cpu_narrow_loop(joined.op, rounding->dtype))
        return;
    int inputs = 0;
    for (int a = 0; a < 2; a++) {
        const tn_step *arg = &steps[joined.args[a]];
        if (arg->kind == TN_STEP_CONSTANT) continue;
        if (arg->kind != TN_STEP_CAST) return;
        const tn_step *input = &steps[joined.args[a] = arg->args[0]];
        if (input->kind != TN_STEP_INPUT || input->dtype != rounding->dtype ||
            !layout[input->args[0]].col_stride)
            return;
        inputs++;
    }
    joined.dtype = rounding->dtype;
    if (inputs) *rounding = joined;
}

void tn_tile_prepare(tn_tile_plan *plan, const tn_program *program, const tn_block *layout,
                     int64_t rows, int64_t cols, bool packed, int count, const int *results,
                     unsigned in_place) {
    enum { UNUSED = -1, KEPT = TN_MAX_STEPS };
    int last_use[TN_MAX_STEPS], offsets[TN_MAX_STEPS];
    bool steady[TN_MAX_STEPS];
    tn_step *steps = plan->steps;
    for (int i = 0; i < program->step_count; i++) {
        last_use[i] = UNUSED;
        steps[i] = program->steps[i];
        if (steps[i].kind == TN_STEP_CAST && tn_is_narrow(steps[i].dtype))
            join_narrow(&steps[i], program->steps, layout);
    }
    for (int k = 0; k < count; k++) last_use[results[k]] = KEPT;
    for (int i = program->step_count - 1; i >= 0; i--) {
        const tn_step *step = &steps[i];
        for (int a = 0; last_use[i] != UNUSED && a < tn_step_arity(step); a++)
            if (last_use[step->args[a]] == UNUSED) last_use[step->args[a]] = i;
    }

    buffers b;
    b.total = b.free_count = plan->count = 0;
    plan->packed = packed;
    plan->widest = 0;
    plan->cost = 0;
    int passes = 0;
    int64_t bytes = 0;
    unsigned contiguous = 0;
    for (int i = 0; i < program->step_count; i++) {
        if (last_use[i] == UNUSED) continue;
        const tn_step *step = &steps[i];
        const int size = (int)tn_itemsize(step->dtype), arity = tn_step_arity(step);
        bool buffered = arity > 0;
        int target = -1;
        steady[i] = true;
        for (int a = 0; a < arity; a++) steady[i] &= steady[step->args[a]];
        if (step->kind == TN_STEP_INPUT) {
            const tn_block input = layout[step->args[0]];
            buffered = !tn_tile_takes(input, size, cols, packed);
            steady[i] = !input.row_stride && (rows > 1 || !input.col_stride);
            if (buffered && !steady[i]) plan->cost += 0.15;
            if (!steady[i] && input.col_stride == size)
                contiguous |= 1u << step->args[0], bytes += size;
        }
        for (int k = 0; buffered && k < count; k++)
            if (results[k] == i && in_place >> k & 1) target = k, buffered = steady[i] = false;
        offsets[i] = !buffered ? -1 : steady[i] ? (b.total += size) - size : take_buffer(&b, size);
        if (buffered && !steady[i]) plan->widest = tn_max(plan->widest, size);
        for (int a = 0; a < arity; a++) {
            const int arg = step->args[a];
            if (last_use[arg] != i || offsets[arg] < 0 || steady[arg]) continue;
            b.free[b.free_count].offset = offsets[arg];
            b.free[b.free_count++].size = (int)tn_itemsize(steps[arg].dtype);
            last_use[arg] = KEPT;
        }
        if (!steady[i]) plan->cost += cost_of(steps, step), passes += arity > 0;
        plan->order[plan->count].step = (uint8_t)i;
        plan->order[plan->count].target = (int8_t)target;
        plan->order[plan->count].steady = steady[i];
        plan->order[plan->count++].offset = offsets[i];
    }
    plan->fetched = passes > 1 && bytes && rows * cols >= FETCH_FROM_BYTES / bytes ? contiguous : 0;
    /* A power of two, so that buffers are aligned; at least 16, since steps are bounded. */
    plan->capacity =
        b.total ? 1 << (31 - __builtin_clz((unsigned)(TN_ARENA_BYTES / b.total))) : INT32_MAX;
}

/* An operation or a cast. Into a buffer, along an axis where every argument is constant, it
 * computes one value, and the result is constant too. */
static void bind_step(tn_tile_call *call, const tn_tile *tile, const tn_step *step,
                      tn_block *buffer) {
    const int arity = tn_step_arity(step);
    bool flat = true, same_in_column = true;
    call->uniform = 0;
    for (int a = 0; a < TN_MAX_ARITY; a++) {
        const tn_block *arg = call->args[a] = tile->values[step->args[a < arity ? a : 0]];
        same_in_column &= !arg->row_stride;
        call->uniform |= (unsigned)(a < arity && !arg->col_stride) << a;
        flat &= arg->row_stride == call->cols * arg->col_stride;
    }
    call->from = tile->plan->steps[step->args[0]].dtype;
    call->loop = step->kind != TN_STEP_OP    ? NULL
                 : tn_is_narrow(step->dtype) ? tn_cpu_narrow_loop(step->op, step->dtype)
                                             : tn_cpu_loop(step->op, call->from);
    call->cast = call->loop ? NULL : TN_ISA_PICK(tn_casts)->direct[step->dtype][call->from];

    const int64_t size = tn_itemsize(step->dtype);
    const bool same_in_row = call->uniform == (1u << arity) - 1;
    call->spreads = same_in_row && !buffer && call->cols > 1;
    if (same_in_row) call->cols = 1;
    if (buffer) {
        if (same_in_column) call->rows = 1;
        buffer->row_stride = same_in_column ? 0 : call->cols * size;
        buffer->col_stride = same_in_row ? 0 : size;
    }
    if (same_in_row && buffer) { /* Then it is a column that the loop runs along. */
        flat = true;
        for (int a = 0; a < arity; a++) {
            const int64_t stride = call->args[a]->row_stride;
            flat &= !stride || stride == tn_itemsize(call->from);
        }
        for (int a = 0; flat && a < arity; a++)
            call->uniform &= ~((unsigned)(call->args[a]->row_stride != 0) << a);
    }
    if (flat && (buffer || !same_in_row) && call->to->row_stride == call->cols * size)
        call->cols *= call->rows, call->rows = 1;
    call->plain = call->rows == 1 && !call->spreads && (call->loop || call->cast);
}

static TN_NOINLINE void bind(tn_tile *tile, int64_t rows, int64_t cols) {
    const tn_tile_plan *plan = tile->plan;
    tile->rows = rows;
    tile->cols = cols;
    tile->call_count = tile->steady_count = 0;
    for (int i = 0; i < plan->count; i++) {
        const int at = plan->order[i].step, target = plan->order[i].target;
        const int offset = plan->order[i].offset;
        const tn_step *step = &plan->steps[at];
        tn_block *held = &tile->held[at];
        const tn_block *input = step->kind == TN_STEP_INPUT ? &tile->inputs[step->args[0]] : NULL;
        if (input && plan->order[i].steady) {
            tile->steady[tile->steady_count].input = input;
            tile->steady[tile->steady_count++].data = input->data;
        }
        if (target < 0 && offset < 0) {
            *held = (tn_block){(char *)step->constant, 0, 0};
            tile->values[at] = input ? input : held;
            continue;
        }
        const int64_t size = tn_itemsize(step->dtype);
        if (target < 0)
            *held = (tn_block){tile->arena + offset * plan->capacity, cols * size, size};
        tn_tile_call *call = &tile->calls[tile->call_count++];
        call->to = tile->values[at] = target < 0 ? held : &tile->targets[target];
        call->kind = step->kind;
        call->dtype = step->dtype;
        call->steady = plan->order[i].steady;
        call->rows = rows;
        call->cols = cols;
        call->args[0] = input;
        call->plain = false;
        if (!input)
            bind_step(call, tile, step, target < 0 ? held : NULL);
        else if (call->steady && !plan->packed)
            call->rows = 1, held->row_stride = 0;
    }
}

static TN_NOINLINE void call_by_rows(const tn_tile_call *call, int64_t tile_cols) {
    const int64_t size = tn_itemsize(call->dtype);
    if (call->kind == TN_STEP_INPUT) {
        tn_cpu_move(*call->to, *call->args[0], call->rows, call->cols, size);
        return;
    }
    for (int64_t r = 0; r < call->rows; r++) {
        char *out = call->to->data + r * call->to->row_stride;
        const void *in[TN_MAX_ARITY];
#pragma GCC unroll 3
        for (int a = 0; a < TN_MAX_ARITY; a++)
            in[a] = call->args[a]->data + r * call->args[a]->row_stride;
        if (call->loop)
            call->loop(out, in, call->cols, call->uniform);
        else
            tn_cpu_cast(out, call->dtype, in[0], call->from, call->cols);
        if (call->spreads)
            tn_cpu_move((tn_block){out + size, 0, size}, (tn_block){out, 0, 0}, 1, tile_cols - 1,
                        size);
    }
}

/* Before each call, asks for a share of the inputs two tiles on, into the second-level cache. The
 * hardware would fetch only during the calls that read them. Unless it is inlined, GCC takes it
 * for a function without effects and drops it. */
TN_INLINE void fetch_share(const tn_tile *tile, int call) {
    const int64_t share = tn_ceil_div(tile->cols, tile->call_count);
    for (unsigned left = tile->plan->fetched; left; left &= left - 1) {
        const tn_block input = tile->inputs[__builtin_ctz(left)];
        const uintptr_t first =
            (uintptr_t)input.data + (uintptr_t)((2 * tile->cols + call * share) * input.col_stride);
        for (int64_t i = 0; i < share * input.col_stride; i += 64)
            __builtin_prefetch((const void *)(first + (uintptr_t)i), 0, 2);
    }
}

void tn_tile_run(tn_tile *tile, int64_t rows, int64_t cols) {
    bool fresh = rows != tile->rows || cols != tile->cols;
    if (fresh) bind(tile, rows, cols);
    for (int k = 0; k < tile->steady_count; k++) {
        fresh |= tile->steady[k].data != tile->steady[k].input->data;
        tile->steady[k].data = tile->steady[k].input->data;
    }
    for (int i = 0; i < tile->call_count; i++) {
        const tn_tile_call *call = &tile->calls[i];
        if (call->steady && !fresh) continue;
        if (tile->plan->fetched && rows == 1) fetch_share(tile, i);
        if (!call->plain) {
            call_by_rows(call, cols);
            continue;
        }
        const void *in[] = {call->args[0]->data, call->args[1]->data, call->args[2]->data};
        if (call->loop)
            call->loop(call->to->data, in, call->cols, call->uniform);
        else
            call->cast(call->to->data, in[0], call->cols);
    }
}
