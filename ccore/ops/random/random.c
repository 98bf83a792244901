/* The checks before a draw. */
#include "ops/random/random.h"

#include "ops/shared/result.h"

static bool gives(int law, tn_dtype dtype, bool has_operand) {
    switch (law) {
    case TN_LAW_UNIFORM:
    case TN_LAW_NORMAL:
    case TN_LAW_EXPONENTIAL: return !has_operand && (dtype == TN_FLOAT32 || dtype == TN_FLOAT64);
    case TN_LAW_INTEGER: return has_operand ? dtype == TN_UINT64 : !tn_is_inexact(dtype);
    case TN_LAW_GAMMA:
    case TN_LAW_LOG_GAMMA: return dtype == TN_FLOAT64;
    case TN_LAW_POISSON:
    case TN_LAW_BINOMIAL: return dtype == TN_INT64;
    default: return false;
    }
}

static tn_status check_law(int law, tn_dtype dtype, bool has_operand) {
    if (gives(law, dtype, has_operand)) return TN_OK;
    return tn_fail(TN_ERR_TYPE, "draw: law %d does not give %s", law, tn_dtype_name(dtype));
}

/* A new row-major tensor of dst's shape, or the operand itself if it is one. */
static tn_status spread(tn_tensor **out, const tn_tensor *operand, const tn_tensor *dst, int law) {
    if (!operand) return TN_OK;
    if (operand->dtype != (law == TN_LAW_INTEGER ? TN_UINT64 : TN_FLOAT64))
        return tn_fail(TN_ERR_TYPE, "draw: law %d takes no parameter of %s", law,
                       tn_dtype_name(operand->dtype));
    tn_tensor *expanded;
    TN_TRY(tn_expand(&expanded, operand, dst->ndim, dst->sizes));
    const tn_status status =
        operand->storage == dst->storage ? tn_clone(out, expanded) : tn_contiguous(out, expanded);
    tn_tensor_release(expanded);
    return status;
}

tn_status tn_draw(tn_tensor *dst, const tn_drawing *how, const tn_tensor *firsts,
                  const tn_tensor *seconds) {
    TN_TRY(check_law(how->law, dst->dtype, firsts || seconds));
    TN_TRY(tn_check_devices("draw", 3, (const tn_tensor *[]){dst, firsts, seconds}));
    TN_TRY(tn_check_writable("draw", dst));
    if (!dst->contiguous) return tn_fail(TN_ERR_VALUE, "draw: the destination must be row-major");
    if (!dst->count) return TN_OK;
    tn_tensor *a = NULL, *b = NULL;
    tn_status status = spread(&a, firsts, dst, how->law);
    if (status == TN_OK) status = spread(&b, seconds, dst, how->law);
    if (status == TN_OK) status = tn_backend_of(dst)->random->draw(dst, how, a, b);
    tn_tensor_release(a), tn_tensor_release(b);
    return status;
}

tn_status tn_draw_one(void *dst, tn_dtype dtype, const tn_drawing *how) {
    TN_TRY(check_law(how->law, dtype, false));
    tn_backends[TN_DEVICE_CPU]->random->draw_one(dst, dtype, how);
    return TN_OK;
}
