/* Picking elements by a mask. Any byte but 0 is true. */
#ifndef TN_CPU_MASKS_H
#define TN_CPU_MASKS_H

#include "core/tensor.h"
#include "cpu/shared/isa.h"

typedef struct {
    int64_t (*count)(const char *flags, int64_t step, int64_t n);
    /* These two write `room` results at most, and return how many are right. Those after them, up
     * to `room`, may be overwritten. */

    /* first + i * stride, for each true flag i. */
    int64_t (*offsets)(int64_t *dst, int64_t room, const char *flags, int64_t step, int64_t n,
                       int64_t first, int64_t stride);
    /* Those of n contiguous items, of `size` bytes each, whose flags are true. */
    int64_t (*pick)(char *dst, int64_t room, const char *flags, int64_t step, int64_t n,
                    const char *src, int64_t size);

    /* The reverse of `pick`, for elements. It reads `room` at most, which are `src_step` bytes
     * apart: `size` or 0. Returns how many it has placed. */
    int64_t (*place)(char *dst, const char *flags, int64_t step, int64_t n, const char *src,
                     int64_t src_step, int64_t room, int64_t size);
} tn_mask_kernels;
TN_ISA_DECLARE(tn_mask_kernels, tn_masks);

/* The entries of tn_index_backend. */
tn_status tn_cpu_mask_offsets(tn_tensor *offsets, const tn_tensor *mask, const int64_t *strides);
void tn_cpu_compress(tn_tensor *dst, const tn_tensor *src, const tn_tensor *mask);
void tn_cpu_place(tn_tensor *dst, const tn_tensor *mask, const tn_tensor *values);

#endif
