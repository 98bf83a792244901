/* The entries of the CPU's tn_row_backend, which split the work and feed the kernels. */
#ifndef TN_CPU_ROWS_DRIVERS_H
#define TN_CPU_ROWS_DRIVERS_H

#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/map/move.h"
#include "cpu/rows/kernels.h"

tn_status tn_cpu_normalize(tn_tensor *dst, const tn_tensor *src, const tn_normalization *how);
tn_status tn_cpu_scan(tn_tensor *dst, const tn_tensor *src, int axis, bool product);
tn_status tn_cpu_topk(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, int axis);
tn_status tn_cpu_rotate(tn_tensor *dst, const tn_tensor *src, const tn_rotation *how);
tn_status tn_cpu_drop(tn_tensor *dst, const tn_tensor *src, const tn_dropping *how);
tn_status tn_cpu_softmax_gradient(tn_tensor *dst, const tn_tensor *y, const tn_tensor *g, int axis,
                                  bool log);
tn_status tn_cpu_group_norm(tn_tensor *dst, const tn_tensor *src, const tn_grouping *how);
tn_status tn_cpu_norm_gradient(tn_tensor *dst, tn_tensor *sums, const tn_tensor *src,
                               const tn_tensor *g, const tn_grouping *how);
tn_status tn_cpu_channels_last_norm(bool *done, tn_tensor *dst, tn_tensor *sums,
                                    const tn_tensor *src, const tn_tensor *g,
                                    const tn_grouping *how);
tn_status tn_cpu_cross_entropy(tn_tensor *loss, tn_tensor *notes, const tn_tensor *logits,
                               const tn_labelling *how);
tn_status tn_cpu_cross_entropy_gradient(tn_tensor *dst, const tn_tensor *notes,
                                        const tn_tensor *logits, const tn_tensor *g,
                                        const tn_labelling *how);
tn_status tn_cpu_update(int64_t count, const tn_update *updates, const tn_optimizer *how);

/* Casts `rows` runs of `cols` elements. The strides between runs count elements. */
static inline void tn_cast_runs(void *dst, tn_dtype to, int64_t dst_stride, const void *src,
                                tn_dtype from, int64_t src_stride, int64_t rows, int64_t cols) {
    const int64_t d = tn_itemsize(to), s = tn_itemsize(from);
    if (rows == 1 || (dst_stride == cols && src_stride == cols))
        tn_cpu_cast(dst, to, src, from, rows * cols);
    else
        tn_cpu_convert((tn_block){dst, dst_stride * d, d}, to,
                       (tn_block){(char *)src, src_stride * s, s}, from, rows, cols);
}

static inline double tn_number_at(const void *values, tn_dtype compute, int64_t i) {
    return compute == TN_FLOAT64 ? ((const double *)values)[i] : ((const float *)values)[i];
}

/* n elements in their compute dtype: where they are, or widened into `room`. */
static inline const void *tn_widened(float *room, const void *src, tn_dtype dtype, int64_t n) {
    if (!tn_is_narrow(dtype)) return src;
    tn_cpu_cast(room, TN_FLOAT32, src, dtype, n);
    return room;
}

/* The size of the fewest even parts of n that are `most` at most, as a multiple of `unit`. */
static inline int64_t tn_even_part(int64_t n, int64_t most, int64_t unit) {
    return n <= most ? n : tn_round_up(tn_ceil_div(n, tn_ceil_div(n, most)), unit);
}

/* How many threads to use for so many items, of about this much work in all. */
static inline int tn_threads_for_items(int64_t items, double nanoseconds) {
    return (int)tn_min(items, tn_threads_for(nanoseconds));
}

#endif
