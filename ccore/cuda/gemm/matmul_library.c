/* Products by cuBLASLt: which it takes, and the copies and passes that it needs around them.
 *
 * Of its epilogues only the bias is used. Its ReLU is not promised to keep NaN, and its GELU, which
 * is the tanh form, has no stated accuracy. */
#include "cuda/gemm/cublas.h"

enum {
    MOST_SIDE = 1 << 20, /* Of the result of one call; well inside its limits. */
    MOST_BATCH = 65535,
    PANELS_OF_SUMS = 8 /* The scratch for sums that the library cannot write to c. */
};

/* The dtypes in which the library is to read the factors. */
typedef struct {
    bool possible, tf32;
    tn_dtype a, b;
} inputs;

static bool is_fp8(tn_dtype dtype) { return dtype == TN_FLOAT8_E4M3FN || dtype == TN_FLOAT8_E5M2; }
static bool is_half(tn_dtype dtype) { return dtype == TN_FLOAT16 || dtype == TN_BFLOAT16; }
static tn_dtype as_stored(tn_dtype dtype) { return dtype == TN_TF32 ? TN_FLOAT32 : dtype; }

/* Both 16-bit floats hold every fp8 value, so widening to them changes nothing. */
static inputs choose_inputs(const tn_gpu_product *p) {
    const int capability = tn_gpu_of(p->out.c.storage)->capability;
    const tn_dtype a = p->a.dtype, b = p->b.dtype, compute = p->compute;
    if (as_stored(a) == compute && as_stored(b) == compute) {
        const bool tf32 = compute == TN_FLOAT32 && capability >= 80 &&
                          ((a == TN_TF32 && b == TN_TF32) || tn_cuda_allows_tf32());
        return (inputs){tn_is_inexact(compute), tf32, compute, compute};
    }
    if (compute != TN_FLOAT32) return (inputs){0};
    if (is_fp8(a) && is_fp8(b)) {
        const bool native = capability >= 89 && p->k % 16 == 0 && p->n % 16 == 0 &&
                            (a == TN_FLOAT8_E4M3FN || b == TN_FLOAT8_E4M3FN);
        const bool brain = p->out.c.dtype == TN_BFLOAT16 && capability >= 80;
        const tn_dtype wide = brain ? TN_BFLOAT16 : TN_FLOAT16;
        return (inputs){true, false, native ? a : wide, native ? b : wide};
    }
    const tn_dtype half = is_fp8(a) ? b : is_fp8(b) || a == b ? a : TN_FLOAT32;
    return (inputs){is_half(half) && (half == TN_FLOAT16 || capability >= 80), false, half, half};
}

bool tn_library_is_narrow(const tn_gpu_product *p) {
    const inputs in = choose_inputs(p);
    return in.possible && (in.tf32 || tn_is_narrow(in.a));
}

/* Whether the library can use x's rows as they lie, as elements of `dtype`. */
static bool fits_by_rows(tn_matrices x, int64_t rows, int64_t cols, tn_dtype dtype, bool strict) {
    int64_t bits = (int64_t)(uintptr_t)x.data | (rows > 1 ? x.row : 0);
    for (int d = 0; d < TN_REPEAT_AXES; d++) {
        if (x.steps[d] < 0) return false;
        bits |= x.steps[d];
    }
    return as_stored(x.dtype) == dtype && bits % (strict ? 16 : tn_itemsize(dtype)) == 0 &&
           tn_cublas_leading(x, rows, cols);
}

/* For a, or the transpose of b. fp8 must have its terms side by side. */
static bool factor_fits(tn_matrices x, int64_t lines, int64_t k, tn_dtype dtype) {
    return fits_by_rows(x, lines, k, dtype, is_fp8(dtype)) ||
           (!is_fp8(dtype) && fits_by_rows(tn_matrices_transposed(x), k, lines, dtype, false));
}

static int longest_axis(const tn_repeat *repeat) {
    int axis = 0;
    for (int d = 1; d < repeat->ndim; d++)
        if (repeat->sizes[d] > repeat->sizes[axis]) axis = d;
    return axis;
}

bool tn_library_suits(const tn_gpu_product *p) {
    const int64_t shorter = tn_min(p->m, p->n);
    /* Given a scale of 0, it would not read the factors, and so would drop their NaNs. */
    if (shorter <= 4 || tn_max(p->m, p->n) <= 16 || tn_product_is_tiny(p) || p->k > INT32_MAX ||
        (float)p->out.scale == 0)
        return false;
    const int64_t calls = p->repeat.count / p->repeat.sizes[longest_axis(&p->repeat)];
    const double work = tn_product_work(p), small = 1 << 24;
    if (calls > 4 && work < small * (double)calls) return false;
    if (p->out.activation && p->k <= 128 && work <= small) return false; /* One launch is best. */
    const inputs in = choose_inputs(p);
    if (!in.possible) return false;
    if (factor_fits(p->a, p->m, p->k, in.a) &&
        factor_fits(tn_matrices_transposed(p->b), p->n, p->k, in.b))
        return true;
    return tn_min(shorter, p->k) >= 32 && p->k * tn_itemsize(in.a) <= tn_panel_bytes(p) / 32;
}

/* One call */

/* What the library writes: a dtype that it has, for these inputs. */
static bool writes_c(const tn_gpu_product *p, inputs in, tn_dtype dtype) {
    const bool exists =
        (int)dtype == p->compute || (is_half(dtype) && (is_fp8(in.a) || in.a == dtype));
    return exists && fits_by_rows(p->out.c, p->m, p->n, dtype, is_fp8(in.a));
}

static bool adds_bias(const tn_gpu_product *p, inputs in) {
    const tn_matrices *bias = &p->out.bias;
    return bias->data && bias->dtype == p->out.c.dtype && !tn_is_complex(bias->dtype) &&
           !is_fp8(in.a) && p->repeat.count == 1 && bias->row == 0 &&
           bias->col == tn_itemsize(bias->dtype) && (uintptr_t)bias->data % 16 == 0;
}

/* The sums go straight to c, unless rounding them there would round twice. relu does not. */
static tn_status call_library(bool *done, const tn_gpu_product *p, inputs in, bool with_bias) {
    tn_gpu_product call = *p;
    tn_epilogue rest = p->out;
    call.out = (tn_epilogue){.c = p->out.c, .scale = p->out.scale};
    call.out.c.dtype = as_stored(rest.c.dtype);
    const bool adds = (rest.bias.data && !with_bias) || rest.residual.data;
    const bool in_place = writes_c(p, in, call.out.c.dtype) &&
                          (!is_half(rest.c.dtype) || (!adds && rest.activation <= TN_GPU_RELU));
    if (!in_place) {
        TN_TRY(tn_new_matrices(&call.out.c, rest.c.storage, p->compute, p->m, p->n, &p->repeat));
    } else if (with_bias) {
        call.out.bias = rest.bias;
        call.out.bias.dtype = call.out.c.dtype;
        rest.bias = (tn_matrices){0};
    }
    tn_status status = tn_cublas_multiply(done, &call, in.tf32);
    if (status == TN_OK && *done &&
        (!in_place || adds || rest.activation || rest.c.dtype == TN_TF32))
        status = tn_finish_sums(&rest, &call.out.c, p->m, p->n, &p->repeat);
    if (!in_place) tn_storage_release(call.out.c.storage);
    return status;
}

/* The library may still have no algorithm for what its manual allows. */
static tn_status multiply_panel(const tn_gpu_product *p, inputs in) {
    bool done = false;
    if (adds_bias(p, in)) TN_TRY(call_library(&done, p, in, true));
    if (!done) TN_TRY(call_library(&done, p, in, false));
    return done ? TN_OK : tn_multiply_by_kernels(p);
}

/* Panels */

/* Replaces a factor by a copy that fits. The caller releases `*copy`, even after a failure. */
static tn_status stage(tn_storage **copy, tn_matrices *x, int64_t lines, int64_t k, tn_dtype dtype,
                       int64_t count) {
    return tn_stage_matrices(copy, x, dtype, lines, k, tn_repeat_of(count, 1));
}

typedef struct {
    inputs in;
    bool copies_a, copies_b;
    int64_t rows, cols, count; /* Of a panel. */
} panels;

static panels plan_panels(const tn_gpu_product *p, int64_t count) {
    const inputs in = choose_inputs(p);
    panels plan = {in,
                   !factor_fits(p->a, p->m, p->k, in.a),
                   !factor_fits(tn_matrices_transposed(p->b), p->n, p->k, in.b),
                   tn_min(p->m, MOST_SIDE),
                   tn_min(p->n, MOST_SIDE),
                   tn_min(count, MOST_BATCH)};
    const int64_t line = tn_round_up(p->k * tn_itemsize(in.a), 16);
    const int64_t lines = tn_max(tn_panel_bytes(p) / line / 16 * 16, 16);
    if (plan.copies_a) plan.rows = tn_min(plan.rows, lines);
    if (plan.copies_b) plan.cols = tn_min(plan.cols, lines);
    if (plan.copies_a && p->a.steps[0]) plan.count = tn_min(plan.count, lines / plan.rows);
    if (plan.copies_b && p->b.steps[0]) plan.count = tn_min(plan.count, lines / plan.cols);
    const bool plain = !p->out.bias.data && !p->out.residual.data && !p->out.activation;
    const tn_dtype c = as_stored(p->out.c.dtype);
    if (!writes_c(p, in, c) || (is_half(c) && !plain)) {
        const int64_t sums = PANELS_OF_SUMS * tn_panel_bytes(p) / tn_itemsize(p->compute);
        plan.cols = tn_min(plan.cols, sums / 64);
        const int64_t rows = sums / tn_round_up(plan.cols, 4);
        plan.rows = tn_min(plan.rows, rows);
        plan.count = tn_min(plan.count, rows / plan.rows);
    }
    return plan;
}

static void move_results(tn_epilogue *out, int64_t row, int64_t col) {
    tn_matrices *const all[] = {&out->c, &out->bias, &out->residual};
    for (int i = 0; i < 3; i++) tn_matrices_move(all[i], row * all[i]->row + col * all[i]->col);
}

static tn_status multiply_rows(const tn_gpu_product *p, const panels *plan) {
    tn_status status = TN_OK;
    for (int64_t top = 0; top < p->m && status == TN_OK; top += plan->rows) {
        tn_gpu_product part = *p;
        tn_storage *copy = NULL;
        part.m = tn_min(p->m - top, plan->rows);
        part.a.data += top * p->a.row;
        move_results(&part.out, top, 0);
        if (plan->copies_a)
            status = stage(&copy, &part.a, part.m, p->k, plan->in.a, p->repeat.count);
        if (status == TN_OK) status = multiply_panel(&part, plan->in);
        tn_storage_release(copy);
    }
    return status;
}

static tn_status multiply_columns(const tn_gpu_product *p, const panels *plan) {
    tn_status status = TN_OK;
    for (int64_t left = 0; left < p->n && status == TN_OK; left += plan->cols) {
        tn_gpu_product part = *p;
        tn_storage *copy = NULL;
        part.n = tn_min(p->n - left, plan->cols);
        part.b.data += left * p->b.col;
        move_results(&part.out, 0, left);
        if (plan->copies_b) {
            tn_matrices lines = tn_matrices_transposed(part.b);
            status = stage(&copy, &lines, part.n, p->k, plan->in.b, p->repeat.count);
            part.b = tn_matrices_transposed(lines);
        }
        if (status == TN_OK) status = multiply_rows(&part, plan);
        tn_storage_release(copy);
    }
    return status;
}

/* The repeats from `first` on along `axis`, as the only axis; `index` counts through the others. */
static tn_gpu_product take_repeats(const tn_gpu_product *p, int axis, int64_t first, int64_t count,
                                   int64_t index) {
    tn_gpu_product part = *p;
    tn_matrices *const all[] = {&part.a, &part.b, &part.out.c, &part.out.bias, &part.out.residual};
    part.repeat = tn_repeat_of(count, 1);
    for (int i = 0; i < TN_BATCH_OPERANDS; i++) {
        const int64_t step = all[i]->steps[axis];
        int64_t rest = index;
        for (int d = 0; d < p->repeat.ndim; d++) {
            tn_matrices_move(all[i],
                             (d == axis ? first : rest % p->repeat.sizes[d]) * all[i]->steps[d]);
            if (d != axis) rest /= p->repeat.sizes[d];
            all[i]->steps[d] = 0;
        }
        all[i]->steps[0] = count > 1 ? step : 0;
    }
    return part;
}

tn_status tn_multiply_by_library(const tn_gpu_product *given) {
    const bool flip = tn_abs(given->out.c.row) < tn_abs(given->out.c.col);
    const tn_gpu_product p = flip ? tn_product_transposed(given) : *given;
    const int axis = longest_axis(&p.repeat);
    const int64_t length = p.repeat.sizes[axis];
    for (int64_t index = 0; index < p.repeat.count / length; index++) {
        tn_gpu_product part = take_repeats(&p, axis, 0, length, index);
        const panels plan = plan_panels(&part, length);
        for (int64_t first = 0; first < length; first += plan.count) {
            part = take_repeats(&p, axis, first, tn_min(length - first, plan.count), index);
            TN_TRY(multiply_columns(&part, &plan));
        }
    }
    return TN_OK;
}
