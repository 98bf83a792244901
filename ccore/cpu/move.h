/* Moving strided two-dimensional blocks of elements, on the calling thread. */
#ifndef TN_CPU_MOVE_H
#define TN_CPU_MOVE_H

#include "core/dtype.h"

/* Element (r, c) is at data + r * row_stride + c * col_stride. Strides are in bytes; any sign. */
typedef struct {
    char *data;
    int64_t row_stride, col_stride;
} tn_block;

/* Copies between blocks that do not overlap. It has fast paths for whole rows, broadcasts,
 * reversals and transposes; the caller keeps a transposed block small enough for the cache. */
void tn_cpu_move(tn_block dst, tn_block src, int64_t rows, int64_t cols, int64_t itemsize);

/* As tn_cpu_move, with a cast on the way. */
void tn_cpu_convert(tn_block dst, tn_dtype to, tn_block src, tn_dtype from, int64_t rows,
                    int64_t cols);

#endif
