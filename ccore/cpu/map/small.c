/* One operation or copy on a vector or a matrix that is too small for a plan to pay. */
#include "cpu/map/loops.h"
#include "cpu/shared/programs.h"

enum { BUFFER_BYTES = 2048 };

static inline tn_block block_of(const tn_tensor *t) {
    const int64_t size = tn_itemsize(t->dtype);
    return (tn_block){t->data, tn_broadcast_stride(t, 2, 0) * size,
                      tn_broadcast_stride(t, 2, 1) * size};
}

/* What the loop cannot take where it lies goes through a buffer, a piece of a row at a time. */
static TN_NOINLINE void run_by_pieces(tn_op op, tn_dtype dtype, tn_tensor *out,
                                      const tn_tensor *const *in, int64_t rows, int64_t cols) {
    _Alignas(64) char buffers[TN_MAX_ARITY + 1][BUFFER_BYTES];
    const int arity = tn_op_infos[op].arity;
    const tn_loop loop = tn_cpu_loop(op, dtype);
    const int64_t size = tn_itemsize(dtype), out_size = tn_itemsize(out->dtype);
    const tn_block target = block_of(out);
    const bool direct = target.col_stride == out_size || cols == 1;
    tn_block from[TN_MAX_ARITY];
    unsigned uniform = 0, buffered = 0;
    for (int k = 0; k < arity; k++) {
        from[k] = block_of(in[k]);
        const bool same = !from[k].col_stride && (arity > 1 || cols == 1);
        uniform |= (unsigned)same << k;
        buffered |= (unsigned)(in[k]->dtype != dtype || !(same || from[k].col_stride == size)) << k;
    }
    const int64_t width = buffered || !direct ? BUFFER_BYTES >> __builtin_ctzll(size) : cols;
    for (int64_t r = 0; r < rows; r++)
        for (int64_t c = 0; c < cols; c += width) {
            const int64_t n = tn_min(width, cols - c);
            const void *pieces[TN_MAX_ARITY];
            for (int k = 0; k < arity; k++) {
                tn_block piece = from[k];
                piece.data += r * piece.row_stride + c * piece.col_stride;
                pieces[k] = buffered >> k & 1 ? buffers[k] : piece.data;
                if (buffered >> k & 1)
                    tn_cpu_convert(
                        (tn_block){buffers[k], 0, size}, dtype,
                        (tn_block){piece.data, 0,
                                   uniform >> k & 1 ? tn_itemsize(in[k]->dtype) : piece.col_stride},
                        in[k]->dtype, 1, uniform >> k & 1 ? 1 : n);
            }
            tn_block to = target;
            to.data += r * to.row_stride + c * to.col_stride;
            loop(direct ? to.data : buffers[TN_MAX_ARITY], pieces, n, uniform);
            if (!direct)
                tn_cpu_move(to, (tn_block){buffers[TN_MAX_ARITY], 0, out_size}, 1, n, out_size);
        }
}

void tn_cpu_small(tn_op op, tn_dtype dtype, tn_tensor *out, const tn_tensor *const *in) {
    const int64_t rows = out->ndim == 2 ? out->sizes[0] : 1;
    const int64_t cols = out->ndim ? out->sizes[out->ndim - 1] : 1;
    const tn_block_loop loop = tn_cpu_block_loop(op, dtype);
    if (!loop || in[0]->dtype != dtype || in[1]->dtype != dtype) {
        run_by_pieces(op, dtype, out, in, rows, cols);
        return;
    }
    const tn_block blocks[] = {block_of(out), block_of(in[0]), block_of(in[1])};
    loop(&blocks[0], &blocks[1], &blocks[2], rows, cols);
}

void tn_cpu_small_copy(tn_tensor *out, const tn_tensor *in) {
    tn_cpu_convert(block_of(out), out->dtype, block_of(in), in->dtype,
                   out->ndim == 2 ? out->sizes[0] : 1, out->ndim ? out->sizes[out->ndim - 1] : 1);
}
