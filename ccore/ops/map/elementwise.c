/* One operation of the op table. */
#include "ops/map/narrow.h"
#include "ops/map/small.h"
#include "ops/map/transfer.h"
#include "ops/reduce/reduce.h"
#include "ops/shared/result.h"

/* Whether operands that promote to a dtype are computed in it, by the operation's own loop. */
static inline bool computes_in(const tn_op_info *info, tn_dtype dtype) {
    const tn_kind kind = tn_kind_of(dtype);
    const bool stays = kind >= TN_KIND_FLOAT ? !tn_is_narrow(dtype)
                                             : kind != TN_KIND_BOOL || info->rule != TN_RULE_NUMBER;
    return stays && info->has_form[kind] && info->rule != TN_RULE_SELECT;
}

/* The short way: contiguous, not large, one shape and one dtype that needs no cast. Returns
 * false, having done nothing, for any other call, the wrong ones included. */
static inline bool try_flat(tn_status *status, tn_tensor **dst, tn_op op,
                            const tn_operand *operands) {
    const tn_op_info *info = &tn_op_infos[op];
    const tn_tensor *lead = operands[info->arity > 1 && !operands[0].tensor].tensor;
    if (!lead || !lead->contiguous || lead->count < 1 ||
        lead->count * tn_itemsize(lead->dtype) > TN_FLAT_BYTES)
        return false;
    const tn_dtype dtype = lead->dtype;
    const struct tn_program_backend *backend = tn_backend_of(lead)->programs;
    if (!computes_in(info, dtype) || op == TN_OP_pow || !backend->flat) return false;

    tn_tensor *target = *dst;
    const tn_dtype result = tn_op_output_dtype(op, dtype);
    if (target && !(target->dtype == result && target->writable && target->contiguous &&
                    tn_has_shape(target, lead->ndim, lead->sizes) &&
                    target->storage->device.type == lead->storage->device.type))
        return false;

    const void *in[TN_MAX_ARITY];
    double numbers[TN_MAX_ARITY][2];
    unsigned uniform = 0;
    for (int k = 0; k < info->arity; k++) {
        const tn_tensor *t = operands[k].tensor;
        if (!t) {
            if (tn_promote_scalar(dtype, operands[k].kind) != dtype ||
                tn_scalar_store(numbers[k], dtype, &operands[k], info->name) != TN_OK)
                return false;
            in[k] = numbers[k];
            uniform |= 1u << k;
            continue;
        }
        if (t->dtype != dtype || !t->contiguous ||
            t->storage->device.type != lead->storage->device.type)
            return false;
        if (!tn_has_shape(t, lead->ndim, lead->sizes)) {
            if (t->count != 1 || t->ndim > lead->ndim) return false;
            uniform |= 1u << k;
        }
        if (target && t != target && tn_tensors_overlap(target, t)) return false;
        in[k] = t->data;
    }
    tn_operand inverse;
    if (op == TN_OP_divide && lead->count >= 256 && !operands[1].tensor && !tn_is_complex(dtype) &&
        tn_scalar_invert(&inverse, &operands[1])) {
        tn_scalar_store(numbers[1], dtype, &inverse, info->name);
        op = TN_OP_multiply;
    }
    *status = target ? TN_OK : tn_tensor_new(dst, result, lead->ndim, lead->sizes, NULL);
    if (*status == TN_OK) backend->flat(op, dtype, (*dst)->data, in, lead->count, uniform);
    return true;
}

/* Likewise for nothing but real numbers, of which the first is a float, as in sqrt(2.0). */
static TN_NOINLINE bool try_numbers(tn_status *status, tn_tensor **dst, tn_op op,
                                    const tn_operand *operands) {
    const tn_op_info *info = &tn_op_infos[op];
    const void *in[TN_MAX_ARITY];
    double numbers[TN_MAX_ARITY];
    if (*dst || operands[0].kind != TN_SCALAR_FLOAT || op == TN_OP_pow ||
        !computes_in(info, TN_FLOAT64))
        return false;
    for (int k = 0; k < info->arity; k++) {
        if (operands[k].tensor || operands[k].kind == TN_SCALAR_COMPLEX ||
            tn_scalar_store(&numbers[k], TN_FLOAT64, &operands[k], info->name) != TN_OK)
            return false;
        in[k] = &numbers[k];
    }
    *status = tn_tensor_new(dst, tn_op_output_dtype(op, TN_FLOAT64), 0, NULL, NULL);
    if (*status == TN_OK)
        tn_backend_of(*dst)->programs->flat(op, TN_FLOAT64, (*dst)->data, in, 1, 0);
    return true;
}

/* The promoted dtype and the broadcast shape, of which the last `*ndim` sizes count; or false. */
static inline bool survey_small(tn_dtype *dtype, int *ndim, int64_t sizes[2], int arity,
                                const tn_operand *operands) {
    bool inexact = false;
    for (int k = 0; k < arity; k++) {
        const tn_tensor *t = operands[k].tensor;
        if (!t) continue;
        if (!tn_is_small_block(t)) return false;
        inexact |= tn_is_inexact(t->dtype);
        *dtype = *dtype == TN_DTYPE_AUTO || *dtype == t->dtype ? t->dtype
                                                               : tn_dtype_promote(*dtype, t->dtype);
        *ndim = (int)tn_max(*ndim, t->ndim);
        for (int i = 0; i < t->ndim; i++) {
            int64_t *size = &sizes[2 - t->ndim + i];
            if (*size == 1) *size = t->sizes[i];
            if (t->sizes[i] != *size && t->sizes[i] != 1) return false;
        }
    }
    /* Integers that promote to a float have rules of their own. */
    if (*dtype == TN_DTYPE_AUTO || tn_is_inexact(*dtype) != inexact) return false;
    for (int k = 0; k < arity; k++)
        if (!operands[k].tensor) *dtype = tn_promote_scalar(*dtype, operands[k].kind);
    return true;
}

/* Whether a call for each row, and a cast, would cost more than a plan. Plain arithmetic on floats
 * has a loop over rows. */
static bool rows_cost_more(tn_op op, tn_dtype dtype, const tn_operand *operands, int64_t rows,
                           int64_t cols) {
    for (int k = 0; k < tn_op_infos[op].arity; k++)
        if (operands[k].tensor && operands[k].tensor->dtype != dtype) return cols < 256;
    return rows > 80 && cols < 64 && (op > TN_OP_divide || tn_kind_of(dtype) != TN_KIND_FLOAT);
}

/* The short way for small vectors and matrices on the host, which may be strided, broadcast or of
 * several dtypes. Like try_flat, it leaves alone what it cannot do. */
static TN_NOINLINE bool try_small(tn_status *status, tn_tensor **dst, tn_op op,
                                  const tn_operand *operands) {
    const tn_op_info *info = &tn_op_infos[op];
    tn_dtype dtype = TN_DTYPE_AUTO;
    int ndim = 0;
    int64_t both[2] = {1, 1};
    if (!survey_small(&dtype, &ndim, both, info->arity, operands) || !computes_in(info, dtype))
        return false;
    if (op == TN_OP_pow) {
        const tn_operand *power = &operands[1];
        if (power->tensor || !(power->kind == TN_SCALAR_INT && power->value.i == 2)) return false;
        info = &tn_op_infos[op = TN_OP_square];
    }
    const int64_t *sizes = both + 2 - ndim;
    const tn_dtype result = tn_op_output_dtype(op, dtype);
    tn_tensor *target = *dst;
    if (!tn_is_small_work(ndim, sizes, info->cost)) return false;
    if (both[0] > 24 && rows_cost_more(op, dtype, operands, both[0], both[1])) return false;
    if (target && !(target->dtype == result && target->writable && tn_is_small_block(target) &&
                    tn_has_shape(target, ndim, sizes) && !tn_tensor_overlaps_itself(target)))
        return false;

    const tn_tensor *in[TN_MAX_ARITY];
    tn_held_number numbers[TN_MAX_ARITY];
    for (int k = 0; k < info->arity; k++) {
        const tn_tensor *t = operands[k].tensor;
        if (t && target && t != target && tn_tensors_overlap(target, t) &&
            !tn_same_elements(target, t))
            return false;
        in[k] = t ? t : tn_hold_number(&numbers[k], dtype, &operands[k]);
        if (!in[k]) return false;
    }
    *status = target ? TN_OK : tn_tensor_new(dst, result, ndim, sizes, NULL);
    if (*status == TN_OK) tn_backend_of(*dst)->programs->small(op, dtype, *dst, in);
    return true;
}

static tn_status check_exponents(const tn_tensor *exponents) {
    tn_program program;
    tn_term term, negative;
    tn_tensor *any = NULL;
    tn_build_start(&program);
    TN_TRY(tn_build_operand(&term, &program, &(tn_operand){.tensor = exponents}, "pow"));
    TN_TRY(tn_build_op(&negative, &program, TN_OP_less,
                       (tn_term[]){term, tn_term_of_number(tn_operand_int(0))}));
    TN_TRY(tn_reduce_term(&any, TN_REDUCE_ANY, &program, negative, NULL));
    bool found = false;
    const tn_status status = tn_read_element(&found, any);
    tn_tensor_release(any);
    return found ? tn_fail_negative_power() : status;
}

static TN_NOINLINE tn_status run_program(tn_tensor **dst, tn_op op, const tn_operand *operands) {
    const tn_op_info *info = &tn_op_infos[op];
    const tn_tensor *tensors[TN_MAX_ARITY + 1] = {*dst};
    tn_term terms[TN_MAX_ARITY], result;
    tn_program program;
    tn_build_start(&program);
    for (int k = 0; k < info->arity; k++) {
        TN_TRY(tn_build_operand(&terms[k], &program, &operands[k], info->name));
        tensors[k + 1] = operands[k].tensor;
    }
    TN_TRY(tn_check_devices(info->name, info->arity + 1, tensors));
    TN_TRY(tn_build_op(&result, &program, op, terms));
    if (op == TN_OP_pow && tn_is_integer(result.dtype) && operands[1].tensor &&
        tn_kind_of(terms[1].dtype) == TN_KIND_INT)
        TN_TRY(check_exponents(operands[1].tensor));

    tn_tensor *target = *dst;
    const int step = tn_build_store(&program, result, target ? target->dtype : result.dtype);
    if (!target) return tn_run_new(dst, &program, 1, &step);
    tn_broadcast_shape(&program.ndim, program.sizes, target->ndim, target->sizes);
    TN_TRY(tn_check_destination(info->name, target, result.dtype, program.ndim, program.sizes));
    return tn_run_into(target, &program, step);
}

tn_status tn_elementwise(tn_tensor **dst, tn_op op, const tn_operand *operands) {
    if (TN_UNLIKELY((unsigned)op >= TN_OP_COUNT_))
        return tn_fail(TN_ERR_VALUE, "elementwise: %d is no operation", op);
    tn_status status;
    if (try_flat(&status, dst, op, operands)) return status;
    const tn_tensor *lead = operands[tn_op_infos[op].arity > 1 && !operands[0].tensor].tensor;
    const bool done = !lead ? try_numbers(&status, dst, op, operands)
                      : tn_is_narrow(lead->dtype)
                          ? tn_try_narrow(&status, dst, op, operands, lead->dtype, false)
                          : try_small(&status, dst, op, operands);
    return done ? status : run_program(dst, op, operands);
}
