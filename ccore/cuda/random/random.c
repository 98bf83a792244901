/* Random numbers that are drawn on a GPU. */
#include "core/backend/random_backend.h"
#include "cuda/shared/plans.h"

static const tn_kernel even = {"random/draw.cu", "tn_draw", "DTYPE LAW WIDE", NULL};
static const tn_kernel uneven = {"random/sample.cu", "tn_sample", "LAW", NULL};

/* Integers wrap, so one kernel serves all dtypes of a size. */
static tn_dtype stored_as(tn_dtype dtype) {
    if (tn_is_inexact(dtype)) return dtype;
    const int64_t size = tn_itemsize(dtype);
    return size == 1 ? TN_UINT8 : size == 2 ? TN_UINT16 : size == 4 ? TN_UINT32 : TN_UINT64;
}

static tn_status draw(tn_tensor *dst, const tn_drawing *how, const tn_tensor *firsts,
                      const tn_tensor *seconds) {
    const tn_draw_params p = {*how, dst->data, tn_data_or_null(firsts), tn_data_or_null(seconds),
                              dst->count};
    const tn_uses uses =
        TN_USES(dst->storage, tn_storage_or_null(firsts), tn_storage_or_null(seconds));
    if (!tn_is_even_draw(how, firsts))
        return tn_launch_over(p.count, (tn_launch){.kernel = &uneven,
                                                   .variant = TN_VARIANT(how->law),
                                                   .params = &p,
                                                   .uses = uses});
    const bool wide = tn_is_wide_draw(how, dst->dtype);
    return tn_launch_over(tn_ceil_div(p.count, wide ? 2 : 4) + 1,
                          (tn_launch){.kernel = &even,
                                      .variant = TN_VARIANT(stored_as(dst->dtype), how->law, wide),
                                      .params = &p,
                                      .uses = uses});
}

const struct tn_random_backend tn_cuda_random = {draw, NULL};
