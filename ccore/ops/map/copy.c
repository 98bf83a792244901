/* Copies, casts and fills. */
#include "ops/map/copy.h"

#include <string.h>

#include "ops/map/small.h"
#include "ops/shared/build.h"
#include "ops/shared/result.h"

static TN_NOINLINE void cast_flat(const tn_tensor *target, const tn_tensor *src) {
    tn_tensor lines[2];
    for (int k = 0; k < 2; k++) {
        tn_tensor_borrow(&lines[k], k ? src : target);
        lines[k].ndim = 1, lines[k].sizes[0] = src->count, lines[k].strides[0] = 1;
    }
    if (src->count) tn_backend_of(target)->programs->small_copy(&lines[0], &lines[1]);
}

/* The short way: a few contiguous elements on the host. Returns false, having done nothing, for any
 * other call. */
static inline bool try_flat(tn_tensor *target, const tn_operand *value) {
    const tn_tensor *src = value->tensor;
    if (!tn_backend_of(target)->programs->flat || !target->contiguous ||
        target->count > TN_SMALL_WORK)
        return false;
    const size_t nbytes = (size_t)(target->count * tn_itemsize(target->dtype));
    if (src) {
        if (!src->contiguous || !tn_has_shape(src, target->ndim, target->sizes) ||
            !tn_device_equal(src->storage->device, target->storage->device))
            return false;
        if (src->dtype != target->dtype) {
            if (tn_tensors_overlap(target, src)) return false;
            cast_flat(target, src);
            return true;
        }
        /* The C library's long copies are slow at some distances: see cpu/map/kernels/move.c. */
        if (nbytes > 1024 && target->ndim <= 2 && !tn_tensors_overlap(target, src)) return false;
        memmove(target->data, src->data, nbytes);
        return true;
    }
    if (value->kind <= TN_SCALAR_INT && value->value.i == 0) {
        memset(target->data, 0, nbytes);
        return true;
    }
    return target->count == 1 && !tn_is_narrow(target->dtype) &&
           tn_scalar_store(target->data, target->dtype, value, "") == TN_OK;
}

/* Likewise for a small vector or matrix, whose value may be strided, broadcast or cast. */
static TN_NOINLINE bool try_small(tn_tensor *target, const tn_operand *value) {
    const tn_tensor *src = value->tensor;
    tn_held_number number;
    if (!tn_is_small_block(target) || !tn_is_small_work(target->ndim, target->sizes, 1))
        return false;
    if (src) {
        if (!tn_is_small_block(src) || !tn_broadcasts_to(src, target->ndim, target->sizes))
            return false;
        if (src->dtype == target->dtype && tn_same_elements(target, src)) return true;
        if (tn_tensors_overlap(target, src)) return false;
    } else if (!(src = tn_hold_number(&number, target->dtype, value))) {
        return false;
    }
    tn_backend_of(target)->programs->small_copy(target, src);
    return true;
}

static TN_NOINLINE tn_status assign_by_program(const char *op, tn_tensor *target,
                                               tn_operand value) {
    tn_program program;
    tn_build_start(&program);
    program.ndim = target->ndim;
    tn_copy_sizes(program.sizes, target->sizes, target->ndim);

    tn_tensor src;
    int step;
    if (value.tensor) {
        TN_TRY(tn_check_devices(op, 2, (const tn_tensor *[]){target, value.tensor}));
        TN_TRY(tn_fit_value(&src, op, value.tensor, target->ndim, target->sizes));
        if (src.dtype == target->dtype && tn_same_elements(target, &src)) return TN_OK;
        step = tn_step_cast(&program, tn_step_input(&program, &src), target->dtype);
    } else {
        TN_TRY(tn_step_constant(&step, &program, &value, target->dtype, op));
    }
    return tn_run_into(target, &program, step);
}

tn_status tn_assign(const char *op, tn_tensor *target, tn_operand value) {
    TN_TRY(tn_check_writable(op, target));
    if (try_flat(target, &value) || try_small(target, &value)) return TN_OK;
    return assign_by_program(op, target, value);
}

tn_status tn_fit_value(tn_tensor *view, const char *op, const tn_tensor *value, int ndim,
                       const int64_t *sizes) {
    tn_tensor_borrow(view, value);
    while (view->ndim > ndim && view->sizes[0] == 1) tn_remove_axis(view, 0);
    if (tn_broadcasts_to(view, ndim, sizes)) return TN_OK;
    return tn_fail(TN_ERR_VALUE, "%s: cannot broadcast shape %s to the destination's shape %s", op,
                   TN_SHAPE_TEXT(value), TN_SIZES_TEXT(ndim, sizes));
}

tn_status tn_copy(tn_tensor *target, const tn_tensor *src) {
    return tn_assign("copy", target, tn_operand_tensor(src));
}

tn_status tn_fill(tn_tensor *target, tn_operand value) { return tn_assign("fill", target, value); }

/* Clamps a real value to the finite range of a real dtype. */
static tn_status clamp(tn_term *term, tn_program *program, tn_dtype dtype) {
    tn_operand low = tn_operand_float(-tn_float_max(dtype)),
               high = tn_operand_float(tn_float_max(dtype));
    if (tn_is_integer(dtype)) {
        /* From a float, the cast to the wider integers clamps by itself. */
        if (tn_is_inexact(term->dtype) && tn_itemsize(dtype) >= 4) return TN_OK;
        low = tn_integer_limit(dtype, -1);
        high = tn_integer_limit(dtype, 1);
    } else if (dtype == TN_FLOAT64 || (!tn_is_inexact(term->dtype) && tn_float_max(dtype) < 1e5)) {
        *term = tn_term_of_step(tn_step_cast(program, term->step, TN_FLOAT64), TN_FLOAT64);
    } else if (!tn_is_inexact(term->dtype)) {
        return TN_OK;
    }
    return tn_build_op(term, program, TN_OP_clip,
                       (tn_term[]){*term, tn_term_of_number(low), tn_term_of_number(high)});
}

tn_status tn_cast(tn_tensor **out, const tn_tensor *src, tn_dtype dtype, bool saturate) {
    TN_TRY(tn_check_shape("astype", dtype, src->ndim, src->sizes));
    tn_program program;
    tn_term term;
    tn_build_start(&program);
    TN_TRY(tn_build_operand(&term, &program, &(tn_operand){.tensor = src}, "astype"));
    if (saturate && dtype != TN_BOOL) {
        if (tn_is_complex(dtype) || tn_is_complex(src->dtype))
            return tn_fail(TN_ERR_TYPE, "astype: cannot saturate from %s to %s",
                           tn_dtype_name(src->dtype), tn_dtype_name(dtype));
        TN_TRY(clamp(&term, &program, dtype));
    }
    const int step = tn_step_cast(&program, term.step, dtype);
    return tn_run_new(out, &program, 1, &step);
}

tn_status tn_clone_as(tn_tensor **out, const tn_tensor *src, tn_dtype dtype) {
    tn_tensor *copy, *result = NULL;
    TN_TRY(tn_tensor_new_beside(&copy, src, dtype, src->ndim, src->sizes, NULL));
    TN_TRY(tn_result_end(&result, copy, tn_copy(copy, src)));
    *out = result;
    return TN_OK;
}

tn_status tn_clone(tn_tensor **out, const tn_tensor *src) {
    return tn_clone_as(out, src, src->dtype);
}

tn_status tn_contiguous(tn_tensor **out, const tn_tensor *src) {
    return src->contiguous ? tn_tensor_own(out, src) : tn_clone(out, src);
}

tn_status tn_reshape(tn_tensor **out, const tn_tensor *src, int ndim, const int64_t *sizes) {
    int64_t resolved[TN_MAX_DIMS];
    tn_tensor *result;
    TN_TRY(tn_try_view(&result, resolved, "reshape", src, ndim, sizes));
    if (result) {
        *out = result;
        return TN_OK;
    }
    TN_TRY(tn_clone(&result, src));
    const tn_status status = tn_view(out, result, ndim, resolved);
    tn_tensor_release(result);
    return status;
}
