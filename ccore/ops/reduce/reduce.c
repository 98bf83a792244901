/* Reductions: their dtypes and empty cases, and how each is made of the back end's folds. */
#include "ops/reduce/reduce.h"

#include <math.h>

#include "ops/shared/result.h"

static const struct {
    const char *name;
    tn_fold fold;
    bool needs_elements;
    double of_nothing;
} reductions[] = {
    [TN_REDUCE_SUM] = {"sum", TN_FOLD_SUM, false, 0},
    [TN_REDUCE_PROD] = {"prod", TN_FOLD_PRODUCT, false, 1},
    [TN_REDUCE_MEAN] = {"mean", TN_FOLD_SUM, false, NAN},
    [TN_REDUCE_VAR] = {"var", TN_FOLD_SQUARES, false, NAN},
    [TN_REDUCE_STD] = {"std", TN_FOLD_SQUARES, false, NAN},
    [TN_REDUCE_MIN] = {"min", TN_FOLD_MIN, true, 0},
    [TN_REDUCE_MAX] = {"max", TN_FOLD_MAX, true, 0},
    [TN_REDUCE_ARGMIN] = {"argmin", TN_FOLD_ARGMIN, true, 0},
    [TN_REDUCE_ARGMAX] = {"argmax", TN_FOLD_ARGMAX, true, 0},
    [TN_REDUCE_ANY] = {"any", TN_FOLD_MAX, false, 0},
    [TN_REDUCE_ALL] = {"all", TN_FOLD_MIN, false, 1},
    [TN_REDUCE_LOGSUMEXP] = {"logsumexp", TN_FOLD_SUM, false, -INFINITY},
    [TN_REDUCE_NORM] = {"norm", TN_FOLD_SQUARES, false, 0},
};

typedef struct {
    tn_program *program;
    tn_axes axes;
    double count;      /* Of the elements that make one result. */
    tn_tensor *output; /* With the reduced axes kept. */
} job;

static tn_dtype result_dtype(tn_reduction reduction, tn_dtype dtype) {
    const tn_dtype inexact = tn_is_inexact(dtype) ? dtype : TN_FLOAT64;
    switch (reduction) {
    case TN_REDUCE_SUM:
    case TN_REDUCE_PROD: return tn_sum_dtype(dtype);
    case TN_REDUCE_MEAN:
    case TN_REDUCE_LOGSUMEXP: return inexact;
    case TN_REDUCE_MIN:
    case TN_REDUCE_MAX: return dtype;
    case TN_REDUCE_ARGMIN:
    case TN_REDUCE_ARGMAX: return TN_INT64;
    case TN_REDUCE_ANY:
    case TN_REDUCE_ALL: return TN_BOOL;
    default: return tn_real_dtype(inexact);
    }
}

/* The dtype in which a back end takes values for a fold. */
static tn_dtype fold_dtype(tn_fold fold, tn_dtype dtype) {
    dtype = tn_compute_dtype(dtype);
    if (fold >= TN_FOLD_MIN) return dtype == TN_BOOL ? TN_UINT8 : dtype;
    if (!tn_is_inexact(dtype)) return TN_INT64;
    return tn_is_complex(dtype) ? TN_COMPLEX128 : fold == TN_FOLD_PRODUCT ? TN_FLOAT64 : dtype;
}

static tn_status fold_into(tn_tensor *output, const job *j, tn_fold fold, int step,
                           double divisor) {
    step = tn_step_cast(j->program, step, fold_dtype(fold, j->program->steps[step].dtype));
    return tn_backend_of(output)->programs->reduce(j->program, step, j->axes, fold, divisor,
                                                   output);
}

/* Leaves *out for the caller to release, also on failure. */
static tn_status fold_new(tn_tensor **out, tn_dtype dtype, const job *j, tn_fold fold, int step,
                          double divisor) {
    TN_TRY(tn_tensor_new_beside(out, j->output, dtype, j->output->ndim, j->output->sizes, NULL));
    return fold_into(*out, j, fold, step, divisor);
}

/* Starts a program over the shape of the result. */
static void start_finish(tn_program *finish, const job *j) {
    tn_build_start(finish);
    finish->ndim = j->output->ndim;
    tn_copy_sizes(finish->sizes, j->output->sizes, finish->ndim);
}

static tn_status run_finish(tn_program *finish, const job *j, int step) {
    return tn_run_into(j->output, finish, tn_step_cast(finish, step, j->output->dtype));
}

static int unary(tn_program *p, tn_op op, int x) { return tn_step_op(p, op, x, 0, 0); }
static int binary(tn_program *p, tn_op op, int x, int y) { return tn_step_op(p, op, x, y, 0); }

/* Two passes. The deviations are taken from the mean as rounded to the values' dtype, and what that
 * rounding adds to their squares, count * (mean - rounded)^2, is taken off at the end. */
static tn_status variance(tn_tensor *temporary[2], const job *j, int x, double ddof, bool root) {
    tn_program *p = j->program, finish;
    const tn_dtype dtype = p->steps[x].dtype, wide = tn_dtype_promote(dtype, TN_FLOAT64);
    TN_TRY(fold_new(&temporary[0], wide, j, TN_FOLD_SUM, x, j->count));
    const int centre = tn_step_cast(p, tn_step_input(p, temporary[0]), dtype);
    TN_TRY(fold_new(&temporary[1], TN_FLOAT64, j, TN_FOLD_SQUARES,
                    binary(p, TN_OP_subtract, x, centre), 1));

    start_finish(p = &finish, j);
    int squares = tn_step_input(p, temporary[1]);
    if (dtype != wide) {
        const int mean = tn_step_input(p, temporary[0]);
        const int rounded = tn_step_cast(p, tn_step_cast(p, mean, dtype), wide);
        const int error = unary(p, TN_OP_abs, binary(p, TN_OP_subtract, mean, rounded));
        const int excess = binary(p, TN_OP_multiply, unary(p, TN_OP_square, error),
                                  tn_step_number(p, j->count, TN_FLOAT64));
        squares = unary(p, TN_OP_relu, binary(p, TN_OP_subtract, squares, excess));
    }
    const int var =
        binary(p, TN_OP_divide, squares, tn_step_number(p, fmax(j->count - ddof, 0), TN_FLOAT64));
    return run_finish(p, j, root ? unary(p, TN_OP_sqrt, var) : var);
}

/* The greatest value is taken out before the exponential, unless it is not finite. */
static int shift_of(tn_program *p, const tn_tensor *greatest) {
    const int value = tn_step_input(p, greatest);
    const int finite = tn_step_cast(p, unary(p, TN_OP_isfinite, value), greatest->dtype);
    return tn_step_op(p, TN_OP_where, finite, value, tn_step_number(p, 0, greatest->dtype));
}

static tn_status logsumexp(tn_tensor *temporary[2], const job *j, int x) {
    tn_program *p = j->program, finish;
    TN_TRY(fold_new(&temporary[0], p->steps[x].dtype, j, TN_FOLD_MAX, x, 1));
    start_finish(&finish, j);
    TN_TRY(tn_run_into(temporary[0], &finish, shift_of(&finish, temporary[0])));
    const int terms =
        unary(p, TN_OP_exp, binary(p, TN_OP_subtract, x, tn_step_input(p, temporary[0])));
    TN_TRY(fold_new(&temporary[1], TN_FLOAT64, j, TN_FOLD_SUM, terms, 1));

    start_finish(p = &finish, j);
    return run_finish(p, j,
                      binary(p, TN_OP_add, unary(p, TN_OP_log, tn_step_input(p, temporary[1])),
                             tn_step_cast(p, tn_step_input(p, temporary[0]), TN_FLOAT64)));
}

static tn_status norm(tn_tensor **temporary, const job *j, int x) {
    tn_program finish;
    TN_TRY(fold_new(temporary, TN_FLOAT64, j, TN_FOLD_SQUARES, x, 1));
    start_finish(&finish, j);
    return run_finish(&finish, j, unary(&finish, TN_OP_sqrt, tn_step_input(&finish, *temporary)));
}

static tn_status compute(const job *j, tn_reduction reduction, int step, double ddof) {
    tn_program *p = j->program;
    const tn_fold fold = reductions[reduction].fold;
    const tn_dtype dtype = p->steps[step].dtype;
    if (reduction == TN_REDUCE_ANY || reduction == TN_REDUCE_ALL)
        step = tn_step_cast(p, step, TN_BOOL);
    if (fold != TN_FOLD_SQUARES && reduction != TN_REDUCE_MEAN && reduction != TN_REDUCE_LOGSUMEXP)
        return fold_into(j->output, j, fold, step, 1);

    step = tn_step_cast(p, step, tn_is_inexact(dtype) ? tn_compute_dtype(dtype) : TN_FLOAT64);
    if (reduction == TN_REDUCE_MEAN) return fold_into(j->output, j, fold, step, j->count);
    const struct tn_program_backend *programs = tn_backend_of(j->output)->programs;
    const bool centred = reduction != TN_REDUCE_NORM;
    const tn_spread how = {centred, reduction != TN_REDUCE_VAR,
                           centred ? fmax(j->count - ddof, 0) : 1};
    if (programs->variance && fold == TN_FOLD_SQUARES && centred &&
        p->steps[step].kind == TN_STEP_INPUT) {
        const tn_tensor *x = p->inputs[p->steps[step].args[0]];
        bool done = false;
        if (tn_has_shape(x, p->ndim, p->sizes))
            TN_TRY(programs->variance(&done, x, j->axes, how, j->output));
        if (done) return TN_OK;
    }
    if (programs->spread && fold == TN_FOLD_SQUARES &&
        (!centred || p->steps[step].dtype == TN_FLOAT32)) {
        step = tn_step_cast(p, step, fold_dtype(fold, p->steps[step].dtype));
        return programs->spread(p, step, j->axes, how, j->output);
    }
    tn_tensor *temporary[2] = {NULL, NULL};
    const tn_status status = reduction == TN_REDUCE_NORM ? norm(temporary, j, step)
                             : reduction == TN_REDUCE_LOGSUMEXP
                                 ? logsumexp(temporary, j, step)
                                 : variance(temporary, j, step, ddof, reduction == TN_REDUCE_STD);
    tn_tensor_release(temporary[0]);
    tn_tensor_release(temporary[1]);
    return status;
}

/* On the CPU a variance would compute its values twice, so those that fit the cache are stored. */
static bool is_better_stored(const job *j, tn_reduction reduction, int step) {
    const double count = j->count * (double)j->output->count;
    return (reduction == TN_REDUCE_VAR || reduction == TN_REDUCE_STD) &&
           j->program->steps[step].kind == TN_STEP_OP && count <= 1 << 21 &&
           !tn_backend_of(j->output)->programs->spread;
}

static TN_NOINLINE tn_status compute_stored(job j, tn_reduction reduction, int step, double ddof) {
    tn_tensor *stored;
    tn_program reading;
    tn_term term;
    TN_TRY(tn_run_new(&stored, j.program, 1, &step));
    tn_build_start(j.program = &reading);
    tn_status status = tn_build_operand(&term, &reading, &(tn_operand){.tensor = stored}, "var");
    if (status == TN_OK) status = compute(&j, reduction, term.step, ddof);
    tn_tensor_release(stored);
    return status;
}

tn_status tn_reduce_term(tn_tensor **dst, tn_reduction reduction, tn_program *program, tn_term term,
                         const tn_reduce_options *options) {
    static const tn_reduce_options everything = {.naxes = -1, .dtype = TN_DTYPE_AUTO};
    if ((unsigned)reduction > TN_REDUCE_NORM)
        return tn_fail(TN_ERR_VALUE, "reduce: %d is no reduction", reduction);
    if (!options) options = &everything;
    const char *op = reductions[reduction].name;
    job j = {program, 0, 1, NULL};
    TN_TRY(tn_check_axes(&j.axes, op, options->naxes, options->axes, program->ndim));
    if (reduction == TN_REDUCE_LOGSUMEXP && tn_is_complex(term.dtype))
        return tn_fail(TN_ERR_TYPE, "%s: not defined for %s", op, tn_dtype_name(term.dtype));

    tn_dtype dtype = options->dtype;
    if (dtype == TN_DTYPE_AUTO && *dst && reduction <= TN_REDUCE_STD) {
        /* A wider destination gets what the result's own dtype could not hold. */
        const tn_dtype own = result_dtype(reduction, term.dtype), given = (*dst)->dtype;
        const bool holds =
            tn_dtype_promote(own, given) == given || tn_dtype_promote(term.dtype, given) == given;
        if (given != own && holds && tn_is_inexact(given) &&
            (reduction <= TN_REDUCE_MEAN || !tn_is_complex(given)))
            dtype = given;
    }
    if (dtype == TN_DTYPE_AUTO) {
        dtype = result_dtype(reduction, term.dtype);
    } else {
        TN_TRY(tn_check_shape(op, dtype, 0, NULL));
        /* The values take the dtype first, as in NumPy, unless that only rounds them twice. */
        const bool rounds = tn_kind_of(dtype) == tn_kind_of(term.dtype) && tn_is_inexact(dtype) &&
                            tn_dtype_promote(dtype, term.dtype) != dtype;
        if (reduction <= TN_REDUCE_MEAN && !rounds)
            term.step = tn_step_cast(program, term.step, dtype);
        if (reduction > TN_REDUCE_MEAN && dtype == TN_FLOAT64 && !tn_is_complex(term.dtype))
            term.step = tn_step_cast(program, term.step, dtype);
    }

    int ndim = 0;
    int64_t sizes[TN_MAX_DIMS];
    for (int i = 0; i < program->ndim; i++) {
        if (!tn_has_axis(j.axes, i)) {
            sizes[ndim++] = program->sizes[i];
            continue;
        }
        j.count *= (double)program->sizes[i];
        if (options->keepdims) sizes[ndim++] = 1;
    }
    if (j.count == 0 && reductions[reduction].needs_elements)
        return tn_fail(TN_ERR_VALUE, "%s: cannot reduce an empty axis of shape %s", op,
                       TN_SHAPE_TEXT(program));

    tn_tensor *result, output;
    TN_TRY(tn_result_begin(&result, op, *dst, dtype, ndim, sizes, false, program->input_count,
                           program->inputs));
    tn_tensor_borrow(j.output = &output, result);
    for (int i = 0; !options->keepdims && i < program->ndim; i++)
        if (tn_has_axis(j.axes, i)) tn_insert_axis(&output, i, 1, 0);
    tn_status status = TN_OK;
    if (result->count && j.count == 0)
        status = tn_fill(result, tn_operand_float(reductions[reduction].of_nothing));
    else if (result->count && is_better_stored(&j, reduction, term.step))
        status = compute_stored(j, reduction, term.step, options->ddof);
    else if (result->count)
        status = compute(&j, reduction, term.step, options->ddof);
    return tn_result_end(dst, result, status);
}

/* The short way to positions and counts, over all axes or the last. Returns false, having done
 * nothing, for any other call. */
static inline bool try_small(tn_status *status, tn_tensor **dst, tn_reduction reduction,
                             const tn_tensor *src, const tn_reduce_options *options) {
    /* Many short rows are left to a plan, which crosses them. */
    enum { FEW_ROWS = 16, LONG_ROW = 16 };
    const tn_dtype dtype = src->dtype;
    const bool finds = (reduction == TN_REDUCE_ARGMIN || reduction == TN_REDUCE_ARGMAX) &&
                       !tn_is_narrow(dtype) && !tn_is_complex(dtype);
    if (!(finds || (reduction == TN_REDUCE_SUM && dtype == TN_BOOL)) || *dst || !src->contiguous ||
        src->count < 1 || src->count * tn_itemsize(dtype) > 4 * TN_SMALL_WORK ||
        !tn_backend_of(src)->programs->small_fold)
        return false;
    int kept = 0;
    if (options && (options->keepdims || options->dtype != TN_DTYPE_AUTO)) return false;
    if (options && options->naxes >= 0) {
        kept = src->ndim - 1;
        if (options->naxes != 1 || kept < 0 ||
            (options->axes[0] != -1 && options->axes[0] != kept) ||
            (src->sizes[kept] < LONG_ROW && src->count > FEW_ROWS * src->sizes[kept]))
            return false;
    }
    *status = tn_tensor_new(dst, TN_INT64, kept, src->sizes, NULL);
    if (*status == TN_OK)
        tn_backend_of(src)->programs->small_fold(reductions[reduction].fold, *dst, src);
    return true;
}

tn_status tn_reduce(tn_tensor **dst, tn_reduction reduction, const tn_tensor *src,
                    const tn_reduce_options *options) {
    tn_status status;
    if (try_small(&status, dst, reduction, src, options)) return status;
    tn_program program;
    tn_term term;
    tn_build_start(&program);
    TN_TRY(tn_build_operand(&term, &program, &(tn_operand){.tensor = src}, "reduce"));
    return tn_reduce_term(dst, reduction, &program, term, options);
}
