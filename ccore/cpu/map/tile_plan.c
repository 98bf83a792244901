/* Planning how a program runs on tiles: which steps are needed, how often, and in which buffer. */
#include "cpu/map/tile.h"
#include "cpu/shared/prefetcher.h"

/* Inputs this large come from the last cache, or from memory. */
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

static double cost_of(const tn_step *steps, const tn_step *step) {
    if (step->kind == TN_STEP_CONSTANT) return 0;
    if (step->kind == TN_STEP_INPUT) return tn_access_cost(tn_itemsize(step->dtype));
    return tn_loop_cost(step->kind == TN_STEP_OP ? tn_op_infos[step->op].cost : 1,
                        steps[step->args[0]].dtype, step->dtype);
}

bool tn_tile_packs(const tn_block *layout, int count, int64_t rows, int64_t cols) {
    /* A repeated row is written out once, a repeated column for each tile, and any other copied. */
    int64_t longest = rows >= 64 ? 256 : TN_SHORT_ROW;
    for (int k = 0; k < count; k++)
        if (layout[k].row_stride && layout[k].row_stride != cols * layout[k].col_stride)
            longest = tn_min(longest, layout[k].col_stride ? TN_SHORT_ROW : 64);
    return cols < longest && rows > 4;
}

tn_step tn_join_narrow(const tn_step *steps, int i, unsigned varying) {
    const tn_step *rounding = &steps[i];
    if (rounding->kind != TN_STEP_CAST || !tn_is_narrow(rounding->dtype)) return *rounding;
    tn_step joined = steps[rounding->args[0]];
    if (joined.kind != TN_STEP_OP || joined.dtype != TN_FLOAT32 ||
        !tn_cpu_narrow_loop(joined.op, rounding->dtype))
        return *rounding;
    int inputs = 0;
    for (int a = 0; a < tn_step_arity(&joined); a++) {
        const tn_step *arg = &steps[joined.args[a]];
        if (arg->kind == TN_STEP_CONSTANT) continue;
        if (arg->kind != TN_STEP_CAST) return *rounding;
        const tn_step *input = &steps[joined.args[a] = arg->args[0]];
        if (input->kind != TN_STEP_INPUT || input->dtype != rounding->dtype ||
            !(varying >> input->args[0] & 1))
            return *rounding;
        inputs++;
    }
    joined.dtype = rounding->dtype;
    return inputs ? joined : *rounding;
}

enum { UNUSED = -1, KEPT = TN_MAX_STEPS };

/* What is known of each step. */
typedef struct {
    int last_use[TN_MAX_STEPS];
    bool steady[TN_MAX_STEPS], buffered[TN_MAX_STEPS];
    int8_t target[TN_MAX_STEPS];
    uint8_t roles[TN_MAX_STEPS];
    int passes, linked;  /* The steps that run for every tile, and those a chain would take. */
    unsigned contiguous; /* The inputs that are read from end to end, as a bit set, */
    int64_t bytes;       /* and their item sizes together. */
} survey;

static void find_uses(survey *s, tn_step *steps, const tn_program *program, const tn_tiling *t) {
    unsigned varying = 0;
    for (int k = 0; k < program->input_count; k++)
        varying |= (unsigned)!!t->layout[k].col_stride << k;
    for (int i = 0; i < program->step_count; i++) {
        s->last_use[i] = UNUSED;
        s->target[i] = -1;
        s->roles[i] = 0;
        steps[i] = tn_join_narrow(program->steps, i, varying);
    }
    for (int k = 0; k < t->count; k++) {
        s->last_use[t->results[k]] = KEPT;
        if (t->in_place >> k & 1) s->target[t->results[k]] = (int8_t)k;
    }
    for (int i = program->step_count - 1; i >= 0; i--)
        for (int a = 0; s->last_use[i] != UNUSED && a < tn_step_arity(&steps[i]); a++)
            if (s->last_use[steps[i].args[a]] == UNUSED) s->last_use[steps[i].args[a]] = i;
}

/* How a step's value varies over a tile. Returns its cost. */
static double classify(survey *s, const tn_step *steps, int i, const tn_tiling *t) {
    const tn_step *step = &steps[i];
    const int arity = tn_step_arity(step);
    bool steady = true, uniform = true, buffered = arity > 0;
    double cost = cost_of(steps, step);
    for (int a = 0; a < arity; a++) {
        steady &= s->steady[step->args[a]];
        uniform &= !!(s->roles[step->args[a]] & TN_ROLE_UNIFORM);
    }
    if (step->kind == TN_STEP_INPUT) {
        const tn_block input = t->layout[step->args[0]];
        const int64_t size = tn_itemsize(step->dtype);
        buffered = !tn_tile_takes(input, size, t->cols, t->packed);
        steady = !input.row_stride && (t->rows > 1 || !input.col_stride);
        uniform = !input.col_stride && !buffered;
        if (buffered) cost += 0.15;
        if (!steady && input.col_stride == size)
            s->contiguous |= 1u << step->args[0], s->bytes += size;
    }
    if (!buffered) s->target[i] = -1;
    if (s->target[i] >= 0 && !t->streams) steady = false;
    s->steady[i] = steady;
    s->buffered[i] = buffered;
    s->roles[i] = uniform ? TN_ROLE_UNIFORM : arity && !steady ? TN_ROLE_LINKED : 0;
    s->passes += arity && !steady;
    s->linked += s->roles[i] == TN_ROLE_LINKED;
    return steady ? 0 : cost;
}

/* A chain saves passes over the cache, and hides memory's delay behind the work. Its calls to
 * loops are short, though, and the end of a row is dear. `far` inputs are worth fetching ahead. */
static bool try_chain(tn_tile_plan *plan, survey *s, int count, const tn_tiling *t, bool far) {
    enum { LEAST_ELEMENTS = 4096 };
    const int least_steps = t->streams || (far && t->cols >= TN_LONG_RUN) ? 1 : 2;
    plan->chain.repeats = !t->overwrites && !t->streams;
    const int64_t least_run = plan->chain.repeats ? 512 : 1024;
    if (s->linked < least_steps || t->narrow || t->rows * t->cols < LEAST_ELEMENTS ||
        (!t->packed && t->cols < least_run && t->cols % TN_LONGEST_TURN))
        return false;
    for (int i = 0; i < count; i++) {
        const tn_step *step = &plan->steps[i];
        if (s->last_use[i] == KEPT && s->roles[i] & TN_ROLE_LINKED)
            s->roles[i] |= TN_ROLE_RESULT | (t->streams ? TN_ROLE_STREAMS : 0);
        if (far && s->last_use[i] != UNUSED && step->kind == TN_STEP_INPUT && !s->buffered[i] &&
            s->contiguous >> step->args[0] & 1)
            s->roles[i] |= TN_ROLE_FETCHED;
    }
    return tn_chain_prepare(&plan->chain, plan->steps, count, s->roles) &&
           (far || 3 * plan->chain.calls <= s->linked);
}

/* Returns the bytes that the buffers take for each element. */
static int place_values(tn_tile_plan *plan, survey *s, int count, const tn_tiling *t) {
    int offsets[TN_MAX_STEPS];
    buffers b;
    b.total = b.free_count = plan->count = 0;
    plan->widest = 0;
    for (int i = 0; i < count; i++) {
        const bool linked = plan->chained && s->roles[i] & TN_ROLE_LINKED;
        if (s->last_use[i] == UNUSED || (linked && s->last_use[i] != KEPT)) continue;
        const tn_step *step = &plan->steps[i];
        const int size = (int)tn_itemsize(step->dtype);
        const int target = t->streams && !linked ? -1 : s->target[i];
        const bool buffered = s->buffered[i] && target < 0;
        offsets[i] = !buffered      ? -1
                     : s->steady[i] ? (b.total += size) - size
                                    : take_buffer(&b, size);
        if (buffered && !s->steady[i]) plan->widest = tn_max(plan->widest, size);
        for (int a = 0; !plan->chained && a < tn_step_arity(step); a++) {
            const int arg = step->args[a];
            if (s->last_use[arg] != i || offsets[arg] < 0 || s->steady[arg]) continue;
            b.free[b.free_count].offset = offsets[arg];
            b.free[b.free_count++].size = (int)tn_itemsize(plan->steps[arg].dtype);
            s->last_use[arg] = KEPT;
        }
        plan->order[plan->count].step = (uint8_t)i;
        plan->order[plan->count].target = (int8_t)target;
        plan->order[plan->count].steady = s->steady[i];
        plan->order[plan->count].linked = linked;
        plan->order[plan->count++].offset = offsets[i];
    }
    return b.total;
}

void tn_tile_prepare(tn_tile_plan *plan, const tn_program *program, const tn_tiling *t) {
    survey s;
    s.passes = s.linked = 0;
    s.contiguous = 0;
    s.bytes = 0;
    plan->packed = t->packed;
    plan->cost = 0;
    find_uses(&s, plan->steps, program, t);
    for (int i = 0; i < program->step_count; i++)
        if (s.last_use[i] != UNUSED) plan->cost += classify(&s, plan->steps, i, t);
    const bool fetches = tn_prefetcher.fetching != TN_FETCH_NONE;
    const double read = fetches && t->onward ? (double)(t->rows * t->cols) * (double)s.bytes : 0;
    const bool far = (fetches && t->streams) || read >= TN_MEMORY_BYTES;
    plan->chained = try_chain(plan, &s, program->step_count, t, far);
    int bytes = place_values(plan, &s, program->step_count, t);
    if (plan->chained && bytes * TN_SHORT_ROW > TN_ARENA_BYTES - TN_CHAIN_SCRATCH_BYTES) {
        plan->chained = false;
        bytes = place_values(plan, &s, program->step_count, t);
    }
    plan->fetched =
        (plan->chained ? far : s.passes > 1 && read >= FETCH_FROM_BYTES) ? s.contiguous : 0;
    /* A power of two, so that buffers are aligned; at least TN_SHORT_ROW, as steps are bounded. */
    const int room = TN_ARENA_BYTES - (plan->chained ? TN_CHAIN_SCRATCH_BYTES : 0);
    plan->capacity = bytes ? 1 << (31 - __builtin_clz((unsigned)(room / bytes))) : INT32_MAX;
}
