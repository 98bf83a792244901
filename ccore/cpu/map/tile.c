#include "cpu/map/tile.h"

#include "cpu/map/cast.h"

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
    call->loop = step->kind == TN_STEP_OP ? tn_cpu_step_loop(step, call->from) : NULL;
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
    const bool by_blocks = call->loop && !call->spreads && step->dtype == call->from;
    call->block_loop = by_blocks ? tn_cpu_block_loop(step->op, call->from) : NULL;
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
        tile->values[at] = target < 0 ? held : &tile->targets[target];
        if (plan->order[i].linked) continue;
        tn_tile_call *call = &tile->calls[tile->call_count++];
        call->to = tile->values[at];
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
    if (call->block_loop) {
        call->block_loop(call->to, call->args[0], call->args[1], call->rows, call->cols);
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
        if (tile->plan->fetched && !tile->plan->chained && rows == 1) fetch_share(tile, i);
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
    if (tile->plan->chained)
        tn_chain_run(&tile->plan->chain, tile->values, rows, cols,
                     tile->arena + TN_ARENA_BYTES - TN_CHAIN_SCRATCH_BYTES);
}
