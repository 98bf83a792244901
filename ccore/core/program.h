/* A program is a list of elementwise steps over tensors that broadcast to one shape. A single
 * operation with its casts, a copy, a fused function and the input of a reduction are all programs,
 * and a back end runs each in one pass over memory. */
#ifndef TN_CORE_PROGRAM_H
#define TN_CORE_PROGRAM_H

#include "core/iter.h"
#include "core/op_info.h"

enum { TN_MAX_STEPS = 128 };

typedef enum { TN_STEP_INPUT, TN_STEP_CONSTANT, TN_STEP_CAST, TN_STEP_OP } tn_step_kind;

/* Each step yields one value, which later steps name by its position. */
typedef struct {
    tn_step_kind kind;
    tn_dtype dtype;             /* Of the value. An operation's arguments share a compute dtype. */
    uint8_t args[TN_MAX_ARITY]; /* Of a cast or an operation; of an input, its place in `inputs`. */
    union {
        tn_op op;
        double constant[2]; /* The bytes of one element. */
    };
} tn_step;

typedef struct {
    int ndim, step_count, input_count;
    int64_t sizes[TN_MAX_DIMS];
    const tn_tensor *inputs[TN_MAX_OPERANDS]; /* Borrowed. */
    tn_step steps[TN_MAX_STEPS];
} tn_program;

static inline int tn_step_arity(const tn_step *step) {
    return step->kind == TN_STEP_OP ? tn_op_infos[step->op].arity : step->kind == TN_STEP_CAST;
}

/* The ways to fold many values into one. Sums and products take int64, float32, float64 or
 * complex128, and accumulate in 64 bits, but for short runs of float32. The others take any dtype
 * but bool and the narrow ones. */
typedef enum {
    TN_FOLD_SUM,
    TN_FOLD_SQUARES, /* The sum of squared magnitudes; not for int64. */
    TN_FOLD_PRODUCT, /* Not for float32. */
    TN_FOLD_MIN,
    TN_FOLD_MAX,
    TN_FOLD_ARGMIN,
    TN_FOLD_ARGMAX,
    TN_FOLD_COUNT
} tn_fold;

/* The squared magnitudes of some values, or if `centred` of their deviations from their mean,
 * summed and divided by `divisor`; or the root of that. */
typedef struct {
    bool centred, root;
    double divisor;
} tn_spread;

enum { TN_SEVERAL_COPIES = 16 };

struct tn_program_backend {
    /* Writes the value of step results[k] to outputs[k], which has the program's shape and that
     * step's dtype. A lone output may be the very elements of an input. Inputs and outputs together
     * number at most TN_MAX_OPERANDS. */
    tn_status (*map)(const tn_program *program, int count, tn_tensor *const *outputs,
                     const int *results);

    /* Folds the value of step `result` over `axes`, divides a float sum by `divisor`, and casts to
     * the output, whose shape is the program's with size 1 on those axes. The order of the folding
     * does not depend on the number of threads. */
    tn_status (*reduce)(const tn_program *program, int result, tn_axes axes, tn_fold fold,
                        double divisor, tn_tensor *output);

    /* The short way for one operation on contiguous elements of a compute dtype, TN_FLAT_BYTES of
     * each operand at most; the arguments are those of tn_loop. NULL where the host cannot reach
     * the memory. */
    void (*flat)(tn_op op, tn_dtype dtype, void *out, const void *const *in, int64_t n,
                 unsigned uniform);

    /* Likewise in float32, for TN_SMALL_WORK at most. Each input is cast from its own dtype, and
     * the result to `out_dtype`. Those are float32 or one narrow dtype; a uniform input is float32.
     */
    void (*flat_narrow)(tn_op op, void *out, tn_dtype out_dtype, const void *const *in,
                        const tn_dtype *dtypes, int64_t n, unsigned uniform);

    /* The short ways for TN_SMALL_WORK at most, with two axes at most and any strides; NULL
     * where `flat` is. The inputs broadcast to `out` and are cast, for an operation to `dtype`; of
     * a 0-d one, only the dtype and the data are read. An operation's input may be the very
     * elements of `out`. */
    void (*small)(tn_op op, tn_dtype dtype, tn_tensor *out, const tn_tensor *const *in);
    void (*small_copy)(tn_tensor *out, const tn_tensor *in);

    /* Of each row of a small row-major tensor, whose rows are as many as `out` has int64 elements:
     * the place of its extreme, or for TN_FOLD_SUM how many of its bools are true. NULL where
     * `flat` is. */
    void (*small_fold)(tn_fold fold, tn_tensor *out, const tn_tensor *in);

    /* A centred `spread` of a whole tensor, for the dtypes and layouts that have a kernel of one
     * pass. It may be NULL. If it is not `done`, it has written nothing. */
    tn_status (*variance)(bool *done, const tn_tensor *x, tn_axes axes, tn_spread how,
                          tn_tensor *output);

    /* Element i of part k becomes element i * count + k of `out`. That is row-major, and the parts
     * are evenly strided. All have one dtype of up to 8 bytes, and there are at least two parts. It
     * may be NULL. */
    void (*interleave)(const tn_tensor *out, int64_t count, const tn_tensor *const *parts);

    /* The rest spare a device launches, and may be NULL. */

    /* As `reduce`, in one pass. The step is one that TN_FOLD_SQUARES takes; float32 if centred. */
    tn_status (*spread)(const tn_program *program, int result, tn_axes axes, tn_spread how,
                        tn_tensor *output);
    /* to[k] = from[k], for up to TN_SEVERAL_COPIES pairs of equal shapes, whose targets have one
     * dtype and storage. If it is not `done`, it has written nothing. */
    tn_status (*copy_several)(bool *done, int count, const tn_tensor *to,
                              const tn_tensor *const *from);
};

enum {
    TN_SMALL_WORK = 16384,  /* Up to this many elements times their cost, threads never pay. */
    TN_FLAT_BYTES = 2 << 20 /* Beyond this, a plan costs nothing beside the work. */
};

#endif
