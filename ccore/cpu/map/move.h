/* Moving strided two-dimensional blocks of elements, on the calling thread. */
#ifndef TN_CPU_MOVE_H
#define TN_CPU_MOVE_H

#include "core/dtype.h"
#include "cpu/shared/isa.h"

/* Element (r, c) is at data + r * row_stride + c * col_stride. Strides are in bytes; any sign. */
typedef struct {
    char *data;
    int64_t row_stride, col_stride;
} tn_block;

typedef struct {
    void (*move[5])(const tn_block *dst, const tn_block *src, int64_t rows, int64_t cols);
    /* Element i of each plane goes to row i. There are at least two planes, and a row of them has
     * at most 16 bytes. */
    void (*weave[4])(char *dst, int64_t stride, const char *const *planes, int count, int64_t rows);
    /* Makes contiguous rows of at most 16 bytes, from the elements at these offsets in each row of
     * the source. Returns how many it has done: none where one shuffle does not make a row, and
     * never the last few. */
    int64_t (*pick)(char *dst, const char *src, int64_t stride, int64_t rows,
                    const int64_t *offsets, int64_t cols, int64_t size);
    /* A copy whose stores bypass the cache. Call the fence before another thread may read. */
    void (*stream)(char *dst, const char *src, int64_t nbytes);
    void (*stream_fence)(void);
} tn_move_kernels;
TN_ISA_DECLARE(tn_move_kernels, tn_move);

/* Copies between blocks that do not overlap. It has fast paths for whole rows, broadcasts,
 * reversals and transposes; the caller keeps a transposed block small enough for the cache. */
static inline void tn_cpu_move(tn_block dst, tn_block src, int64_t rows, int64_t cols,
                               int64_t itemsize) {
    if (dst.row_stride == cols * dst.col_stride && src.row_stride == cols * src.col_stride) {
        cols *= rows;
        rows = 1;
    }
    TN_ISA_PICK(tn_move)->move[__builtin_ctzll((uint64_t)itemsize)](&dst, &src, rows, cols);
}

/* As tn_cpu_move, with a cast on the way. */
void tn_cpu_convert(tn_block dst, tn_dtype to, tn_block src, tn_dtype from, int64_t rows,
                    int64_t cols);

#endif
