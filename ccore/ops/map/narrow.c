#include "ops/map/narrow.h"

#include "core/backend/backend.h"
#include "ops/shared/scalar.h"

static inline bool is_flat(const tn_tensor *t, const tn_tensor *lead) {
    return t->contiguous && t->storage->device.type == TN_DEVICE_CPU &&
           tn_has_shape(t, lead->ndim, lead->sizes);
}

static inline bool is_of(const tn_tensor *t, tn_dtype dtype, bool unrounded) {
    return t->dtype == dtype || (unrounded && t->dtype == TN_FLOAT32);
}

bool tn_try_narrow(tn_status *status, tn_tensor **dst, tn_op op, const tn_operand *operands,
                   tn_dtype dtype, bool unrounded) {
    const tn_op_info *info = &tn_op_infos[op];
    const tn_tensor *lead = operands[info->arity > 1 && !operands[0].tensor].tensor;
    tn_tensor *target = *dst;
    if (!lead || lead->count < 1 || lead->count > TN_SMALL_WORK / info->cost ||
        info->rule > TN_RULE_REAL || !info->has_form[TN_KIND_FLOAT] || op == TN_OP_pow)
        return false;
    if (target && !(is_of(target, dtype, unrounded) && target->writable && is_flat(target, lead)))
        return false;

    const void *in[TN_MAX_ARITY];
    tn_dtype dtypes[TN_MAX_ARITY];
    float numbers[TN_MAX_ARITY];
    unsigned uniform = 0;
    for (int k = 0; k < info->arity; k++) {
        const tn_tensor *t = operands[k].tensor;
        if (!t) {
            if (operands[k].kind == TN_SCALAR_COMPLEX ||
                tn_scalar_store(&numbers[k], TN_FLOAT32, &operands[k], info->name) != TN_OK)
                return false;
            in[k] = &numbers[k], dtypes[k] = TN_FLOAT32;
            uniform |= 1u << k;
            continue;
        }
        if (!is_of(t, dtype, unrounded) || !is_flat(t, lead) ||
            (target && t != target && tn_tensors_overlap(target, t)))
            return false;
        in[k] = t->data, dtypes[k] = t->dtype;
    }
    *status =
        target ? TN_OK
               : tn_tensor_new(dst, unrounded ? TN_FLOAT32 : dtype, lead->ndim, lead->sizes, NULL);
    if (*status == TN_OK)
        tn_backend_of(lead)->programs->flat_narrow(op, (*dst)->data, (*dst)->dtype, in, dtypes,
                                                   lead->count, uniform);
    return true;
}
