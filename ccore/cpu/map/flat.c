/* Operations and programs on contiguous operands, where a plan would cost more than it saves. */
#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/map/tile.h"
#include "cpu/shared/programs.h"
#include "cpu/shared/workspace.h"

/* One operation */

/* One cache line, which is all that another thread waits for before it starts. */
typedef struct {
    _Alignas(64) tn_loop loop;
    char *out;
    const char *in[TN_MAX_ARITY];
    int64_t n;
    uint8_t out_size, in_sizes[TN_MAX_ARITY], uniform;
} flat_job;

enum { FLAT_UNIT = 256 };

static void run_flat_units(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const flat_job *j = context;
    const int64_t first = begin * FLAT_UNIT;
    const void *in[TN_MAX_ARITY];
    for (int k = 0; k < TN_MAX_ARITY; k++) in[k] = j->in[k] + first * j->in_sizes[k];
    j->loop(j->out + first * j->out_size, in, tn_min(end * FLAT_UNIT, j->n) - first, j->uniform);
}

static TN_NOINLINE void share_flat(tn_loop loop, tn_op op, tn_dtype dtype, void *out,
                                   const void *const *in, int64_t n, unsigned uniform) {
    const tn_dtype result = tn_op_output_dtype(op, dtype);
    flat_job j = {.loop = loop,
                  .out = out,
                  .n = n,
                  .out_size = (uint8_t)tn_itemsize(result),
                  .uniform = (uint8_t)uniform};
    int64_t bytes = j.out_size;
    for (int k = 0; k < TN_MAX_ARITY; k++) {
        const bool given = k < tn_op_infos[op].arity;
        j.in[k] = in[given ? k : 0];
        bytes += j.in_sizes[k] = given && !(uniform >> k & 1) ? (uint8_t)tn_itemsize(dtype) : 0;
    }
    const double each = tn_loop_cost(tn_op_infos[op].cost, dtype, result) + tn_access_cost(bytes);
    const int threads =
        tn_threads_for_pass(n * tn_max(tn_itemsize(dtype), j.out_size), (double)n * each);
    tn_parallel_for(tn_ceil_div(n, FLAT_UNIT), threads, run_flat_units, &j);
}

TN_INLINE void run_flat(tn_loop loop, tn_op op, tn_dtype dtype, void *out, const void *const *in,
                        int64_t n, unsigned uniform) {
    if (TN_LIKELY(n * tn_op_infos[op].cost <= TN_SMALL_WORK))
        loop(out, in, n, uniform);
    else
        share_flat(loop, op, dtype, out, in, n, uniform);
}

void tn_cpu_flat(tn_op op, tn_dtype dtype, void *out, const void *const *in, int64_t n,
                 unsigned uniform) {
    run_flat(tn_cpu_loop(op, dtype), op, dtype, out, in, n, uniform);
}

void tn_cpu_flat_narrow(tn_op op, void *out, tn_dtype out_dtype, const void *const *in,
                        const tn_dtype *dtypes, int64_t n, unsigned uniform) {
    enum { PIECE = 1024 };
    const int arity = tn_op_infos[op].arity;
    tn_dtype narrow = out_dtype;
    unsigned wide = out_dtype == TN_FLOAT32 ? TN_WIDE_RESULT : 0;
    for (int k = 0; k < arity; k++) {
        if (dtypes[k] != TN_FLOAT32)
            narrow = dtypes[k];
        else if (!(uniform >> k & 1))
            wide |= TN_WIDE_OPERAND(k);
    }
    tn_loop loop = narrow == TN_FLOAT32 ? tn_cpu_loop(op, TN_FLOAT32)
                   : wide               ? tn_cpu_mixed_loop(op, narrow)
                                        : tn_cpu_narrow_loop(op, narrow);
    if (loop) {
        loop(out, in, n, narrow == TN_FLOAT32 ? uniform : uniform | wide);
        return;
    }
    _Alignas(64) float buffers[TN_MAX_ARITY][PIECE];
    loop = tn_cpu_loop(op, TN_FLOAT32);
    for (int64_t i = 0; i < n; i += PIECE) {
        const int64_t count = tn_min(PIECE, n - i);
        const void *pieces[TN_MAX_ARITY];
        for (int k = 0; k < arity; k++) {
            pieces[k] = (const char *)in[k] + (uniform >> k & 1 ? 0 : i * tn_itemsize(dtypes[k]));
            if (dtypes[k] == TN_FLOAT32) continue;
            tn_cpu_cast(buffers[k], TN_FLOAT32, pieces[k], dtypes[k], count);
            pieces[k] = buffers[k];
        }
        char *to = (char *)out + i * tn_itemsize(out_dtype);
        loop(out_dtype == TN_FLOAT32 ? (void *)to : buffers[0], pieces, count, uniform);
        if (out_dtype != TN_FLOAT32) tn_cpu_cast(to, out_dtype, buffers[0], TN_FLOAT32, count);
    }
}

/* Programs: each step runs over all the elements, and keeps them in a buffer of its own. */

enum { BUFFERS_BYTES = 32 << 10 };

typedef struct {
    tn_step step;
    char *data; /* Until it has run, NULL unless it is a result. */
    bool needed, uniform;
} value;

static int64_t buffer_bytes(const tn_step *step, int64_t n) {
    return tn_round_up(n * tn_itemsize(step->dtype), 64);
}

/* Finds the steps that the results need. Returns whether running them in turn is the faster. */
static bool choose_steps(value *values, const tn_program *program, unsigned varying, int64_t n) {
    int64_t bytes = 0, work = 0, widest = 0;
    int calls = 0, casts = 0;
    for (int i = program->step_count - 1; i >= 0; i--) {
        if (!values[i].needed) continue;
        tn_step *step = &values[i].step;
        *step = tn_join_narrow(program->steps, i, varying);
        const int arity = tn_step_arity(step);
        widest = tn_max(widest, step->kind == TN_STEP_CONSTANT ? 0 : tn_itemsize(step->dtype));
        if (!arity) continue;
        for (int a = 0; a < arity; a++) values[step->args[a]].needed = true;
        if (!values[i].data) bytes += buffer_bytes(step, n);
        work += step->kind == TN_STEP_OP ? n * tn_op_infos[step->op].cost : n;
        calls++, casts += step->kind == TN_STEP_CAST;
    }
    if (calls == 1 && !casts) return n * widest <= TN_FLAT_BYTES;
    return bytes <= BUFFERS_BYTES && work <= 4 * TN_SMALL_WORK && n <= TN_SMALL_WORK;
}

/* A value that is the same for all elements is computed once, and spread if it is a result. */
static void run_step(value *values, value *v, int64_t n, char **spare) {
    const tn_step *step = &v->step;
    const int arity = tn_step_arity(step);
    const tn_dtype from = values[step->args[0]].step.dtype;
    const void *in[TN_MAX_ARITY];
    unsigned uniform = 0;
    for (int a = 0; a < arity; a++) {
        in[a] = values[step->args[a]].data;
        uniform |= (unsigned)values[step->args[a]].uniform << a;
    }
    v->uniform = uniform == (1u << arity) - 1;
    const bool spreads = v->uniform && v->data && n > 1;
    const int64_t count = v->uniform ? 1 : n, size = tn_itemsize(step->dtype);
    if (!v->data) v->data = *spare, *spare += buffer_bytes(step, count);
    if (step->kind == TN_STEP_CAST)
        tn_cpu_cast(v->data, step->dtype, in[0], from, count);
    else
        run_flat(tn_cpu_step_loop(step, from), step->op,
                 tn_is_narrow(step->dtype) ? step->dtype : from, v->data, in, count,
                 v->uniform ? 0 : uniform);
    if (spreads)
        tn_cpu_move((tn_block){v->data + size, 0, size}, (tn_block){v->data, 0, 0}, 1, n - 1, size);
}

bool tn_cpu_map_flat(tn_status *status, const tn_program *program, int count,
                     tn_tensor *const *outputs, const int *results) {
    const int64_t n = outputs[0]->count;
    if (n > TN_FLAT_BYTES) return false;
    unsigned varying = 0;
    for (int k = 0; k < program->input_count; k++) {
        const tn_tensor *t = program->inputs[k];
        if (t->count == n && t->contiguous)
            varying |= 1u << k;
        else if (t->count != 1)
            return false;
    }
    value values[TN_MAX_STEPS];
    for (int i = 0; i < program->step_count; i++) values[i].data = NULL, values[i].needed = false;
    for (int k = 0; k < count; k++) {
        value *v = &values[results[k]];
        if (!outputs[k]->contiguous || v->needed || !tn_step_arity(&program->steps[results[k]]))
            return false;
        v->data = outputs[k]->data, v->needed = true;
    }
    if (!choose_steps(values, program, varying, n)) return false;

    char *spare;
    if ((*status = tn_workspace((void **)&spare, BUFFERS_BYTES)) != TN_OK) return true;
    for (value *v = values; v < values + program->step_count; v++) {
        if (!v->needed) continue;
        if (v->step.kind == TN_STEP_INPUT) {
            v->data = program->inputs[v->step.args[0]]->data;
            v->uniform = !(varying >> v->step.args[0] & 1);
        } else if (v->step.kind == TN_STEP_CONSTANT) {
            v->data = (char *)v->step.constant;
            v->uniform = true;
        } else {
            run_step(values, v, n, &spare);
        }
    }
    return true;
}
