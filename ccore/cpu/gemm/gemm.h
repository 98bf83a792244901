/* The CPU's GEMM. A plan picks a method from shapes, strides and dtypes alone; the method does one
 * tile of the result on one thread; tn_cpu_gemm hands out the tiles. No native method's order of
 * summation depends on where tiles end, so the thread count cannot change a result. */
#ifndef TN_CPU_GEMM_H
#define TN_CPU_GEMM_H

#include "core/backend/product_backend.h"
#include "cpu/gemm/blas.h"
#include "cpu/gemm/gemm_kernels.h"

typedef struct tn_gemm_plan tn_gemm_plan;

/* What one thread works with. */
typedef struct {
    tn_block sums; /* In the compute dtype, with contiguous rows: c itself, or scratch. */
    char *a, *b;   /* Scratch, of the plan's a_bytes and b_bytes. */
} tn_gemm_space;

/* Computes and finishes a tile that is within the plan's bounds. */
typedef void (*tn_gemm_method)(const tn_gemm_plan *plan, const tn_gemm *tile,
                               const tn_gemm_space *space);

struct tn_gemm_plan {
    tn_gemm_method method;
    tn_stack_kernel direct; /* If not NULL, all that the method does for a stack of tiles. */
    const tn_gemm_kernels *kernels;
    const tn_blas *blas;         /* NULL for a native method. */
    bool flipped;                /* The method sees the transposed problem. */
    bool copy_a, copy_b, copy_c; /* Whether each passes through scratch. */
    bool halves_symmetric;       /* Whether it pays to compute one triangle of a a^T. */
    int64_t rows, cols, depth;   /* The largest tile, and the depth of a block. */
    int64_t row_step, col_step;  /* Tiles start at multiples of these. */
    int64_t a_bytes, b_bytes, c_bytes;
    int64_t streamed_bytes; /* What a skinny product reads in place. No result depends on it. */
    atomic_bool *spoilt;    /* See tn_gemm_plan_paired. */
};

/* The entries of the device table. */
tn_status tn_cpu_gemm(const tn_gemm *gemm, const tn_batch *batch);
int64_t tn_cpu_panel_cols(tn_dtype dtype);
tn_status tn_cpu_attention(const tn_attention_problem *problem, const tn_batch *batch);
tn_status tn_cpu_attention_backward(const tn_attention_problem *problem, const tn_batch *batch,
                                    const tn_attention_gradients *gradients);

/* tn_cpu_gemm for a b that is in panels. */
tn_status tn_cpu_gemm_prepacked(const tn_gemm *gemm, const tn_batch *batch);

/* One product of a batch. */
tn_gemm tn_gemm_item(const tn_gemm *gemm, const tn_batch *batch, int64_t index);
/* The items from `begin` on that lie along the batch's last axis, and before `end`. */
tn_gemm_stack tn_gemm_stack_at(const tn_batch *batch, int64_t begin, int64_t end);

/* Multiplies a stack of tiny matrices that need converting, or returns false if this is none. */
bool tn_gemm_try_tiny(const tn_gemm *gemm, const tn_batch *batch, int threads);

/* Plans `gemm`, whose k is not 0. The plan also serves any problem of the same strides and dtypes
 * that is no larger. With a NULL `blas` it is native. */
void tn_gemm_plan_init(tn_gemm_plan *plan, const tn_gemm *gemm, const tn_blas *blas);
void tn_gemm_plan_blas(tn_gemm_plan *plan, const tn_gemm *gemm);

/* For a skinny product's block: one of dot products, or else of sums of rows. */
bool tn_gemm_asks_ahead(double streamed_bytes, bool dots);

/* Plans a product of bfloat16 for the CPU's own instruction, if it has one that pays. That method
 * sets *spoilt if it meets a number too small for it, and the product must then be done again. */
bool tn_gemm_plan_paired(tn_gemm_plan *plan, const tn_gemm *gemm, atomic_bool *spoilt);

/* Plans a product of narrow integers, if the CPU has instructions for them. `plan` has kernels. */
bool tn_gemm_plan_narrow(tn_gemm_plan *plan, const tn_gemm *gemm);

/* Whether this is a dot product of two float vectors that both have gaps; and the plan for one. */
bool tn_gemm_is_gapped_dot(const tn_gemm *gemm);
void tn_gemm_plan_gapped_dot(tn_gemm_plan *plan);

/* How many bytes of b a tile may pack: half of the second-level cache. */
int64_t tn_gemm_packed_bytes(void);

/* The depth of blocks that are as even as can be, in whole cache lines. */
static inline int64_t tn_gemm_even_depth(int64_t k, int64_t most) {
    return k <= most ? k : tn_round_up(tn_ceil_div(k, tn_ceil_div(k, most)), 32);
}

static inline int64_t tn_gemm_scratch_bytes(const tn_gemm_plan *plan) {
    return plan->a_bytes + plan->b_bytes + plan->c_bytes;
}

/* The whole product on the calling thread. With OpenBLAS, the caller has passed its gate. */
void tn_gemm_serial(const tn_gemm_plan *plan, const tn_gemm *gemm, char *scratch);

/* Applies the scale, bias, residual and activation to `sums`, which hold the product for the
 * (rows, cols) elements of c from (row, col) on, and stores them in c. It may overwrite them. */
void tn_gemm_finish(const tn_gemm *gemm, tn_block sums, int64_t row, int64_t col, int64_t rows,
                    int64_t cols);

static inline bool tn_gemm_has_epilogue(const tn_gemm *gemm) {
    return gemm->scale != 1 || gemm->bias.data || gemm->residual.data || gemm->activation;
}

/* Converts the filters of some outputs and channels of a convolution's weight, from the one at
 * `first` on, to a row for each output. */
void tn_copy_filters(tn_block dst, tn_dtype compute, const tn_tensor *weight, char *first,
                     int64_t outputs, int64_t channels);

/* Packs (depth, cols) elements of b as `panels` takes them, in any real compute dtype. `slab` has
 * tn_gemm_slab_bytes, and is unused where tn_gemm_packs_directly. */
void tn_gemm_pack(const tn_gemm_kernels *kernels, tn_block dst, tn_matrix b, tn_dtype compute,
                  int64_t depth, int64_t cols, char *slab);

static inline int64_t tn_gemm_slab_bytes(int64_t depth, int64_t cols) {
    return 64 * tn_max(depth, cols);
}

/* About how long one thread takes. */
static inline double tn_gemm_nanoseconds(tn_dtype compute, double m, double n, double k) {
    const double weight = tn_is_complex(compute) ? 2 : tn_is_inexact(compute) ? 1 : 4;
    return (m * n * k * weight / 320 + (m * k + k * n + m * n) / 60) * (double)tn_itemsize(compute);
}

/* Whether the bytes of a `dtype` can be read as `compute`. */
static inline bool tn_reads_as(tn_dtype dtype, tn_dtype compute) {
    return dtype == compute || (dtype == TN_TF32 && compute == TN_FLOAT32) ||
           (dtype == TN_INT32 && compute == TN_UINT32) ||
           (dtype == TN_INT64 && compute == TN_UINT64);
}

/* The index of the kernels that read a `dtype` in place. */
static inline tn_dtype tn_source_dtype(tn_dtype dtype, tn_dtype compute) {
    return tn_reads_as(dtype, compute) ? compute : dtype;
}

static inline bool tn_writes_as(tn_dtype dtype, tn_dtype compute) {
    return dtype != TN_TF32 && tn_reads_as(dtype, compute);
}

static inline tn_matrix tn_matrix_at(tn_matrix x, int64_t row, int64_t col) {
    if (x.data) x.data += row * x.row_stride + col * x.col_stride;
    return x;
}

static inline tn_matrix tn_transposed(tn_matrix x) {
    return (tn_matrix){x.data, x.col_stride, x.row_stride, x.dtype};
}

static inline tn_block tn_block_of(tn_matrix x) {
    return (tn_block){x.data, x.row_stride, x.col_stride};
}

static inline tn_block tn_block_at(tn_block x, int64_t row, int64_t col) {
    x.data += row * x.row_stride + col * x.col_stride;
    return x;
}

/* Converts a matrix to contiguous rows, and may pad each in turn with zeros to a whole vector. */
static inline void tn_gemm_stage(const tn_gemm_kernels *kernels, tn_block dst, tn_dtype compute,
                                 tn_matrix src, int64_t rows, int64_t cols) {
    const int64_t size = tn_itemsize(compute);
    if (tn_reads_as(src.dtype, compute) && !tn_is_complex(compute) &&
        (src.col_stride == size || src.col_stride == 2 * size))
        kernels->gather(dst, tn_block_of(src), rows, cols);
    else
        tn_cpu_convert(dst, compute, tn_block_of(src), src.dtype, rows, cols);
}

/* Whether the rows of x, of `cols` elements, are contiguous. */
static inline bool tn_has_rows(tn_matrix x, int64_t cols) {
    return cols == 1 || x.col_stride == tn_itemsize(x.dtype);
}

/* Whether the elements of x are evenly spaced, from row to row too. */
static inline bool tn_is_flat(tn_matrix x, int64_t rows, int64_t cols) {
    return rows == 1 || x.row_stride == cols * x.col_stride;
}

/* Whether x is nearer to column-major than to row-major. */
static inline bool tn_runs_down(tn_matrix x, int64_t rows, int64_t cols) {
    if (rows == 1 || cols == 1) return rows > 1;
    return x.row_stride && (!x.col_stride || tn_abs(x.row_stride) < tn_abs(x.col_stride));
}

static inline bool tn_gemm_packs_directly(tn_matrix b, tn_dtype compute, int64_t depth,
                                          int64_t cols) {
    return tn_reads_as(b.dtype, compute) &&
           (tn_has_rows(b, cols) || tn_has_rows(tn_transposed(b), depth));
}

/* A stride for scratch rows of this many bytes: an odd number of cache lines, so that the rows of a
 * tile fall in different sets. */
static inline int64_t tn_padded_stride(int64_t nbytes) { return tn_round_up(nbytes, 64) | 64; }

/* Points a block at the sums of a tile's rows from `row` on, and returns those. Scratch that one
 * pass fills serves each strip in turn, and its short rows lie end to end, so that one call
 * converts them. Within a panel they are stored as whole vectors, each row over the excess of the
 * last. */
static inline tn_block tn_gemm_place_strip(tn_gemm_block *block, const tn_gemm_plan *plan,
                                           const tn_gemm *tile, tn_block sums, int64_t row) {
    const bool reuses = plan->copy_c && tile->k <= plan->depth;
    if (!reuses) sums = tn_block_at(sums, row, 0);
    if (reuses && tile->n < 256 && !tn_is_complex(tile->compute)) {
        sums.row_stride = tile->n * sums.col_stride;
        if (tile->n < plan->kernels->panel_cols)
            block->cols = tn_round_up(tile->n, plan->kernels->lanes);
    }
    block->c = sums.data, block->c_stride = sums.row_stride;
    return sums;
}

/* A length, cut at multiples of `step` into pieces that are as even as can be. */
typedef struct {
    int64_t length, step, units, pieces;
} tn_cut;

/* `most`, the longest piece, is at least `step` or `length`. */
static inline tn_cut tn_cut_evenly(int64_t length, int64_t step, int64_t most) {
    if (length <= step) return (tn_cut){length, step, 1, 1};
    const int64_t units = tn_ceil_div(length, step);
    return (tn_cut){length, step, units, length <= most ? 1 : tn_ceil_div(units, most / step)};
}

/* The first piece is the longest. */
static inline int64_t tn_cut_start(const tn_cut *cut, int64_t piece) {
    if (piece == 0 || piece == cut->pieces) return piece ? cut->length : 0;
    const int64_t longer = cut->units % cut->pieces;
    return (cut->units / cut->pieces * piece + tn_min(piece, longer)) * cut->step;
}

/* Takes a piece's number off the fast end of `index`, and gives that piece's place. */
static inline void tn_cut_piece(const tn_cut *cut, int64_t *index, int64_t *start,
                                int64_t *length) {
    const int64_t piece = *index % cut->pieces;
    *index /= cut->pieces;
    *start = tn_cut_start(cut, piece);
    *length = tn_cut_start(cut, piece + 1) - *start;
}

/* The product of (rows, cols) elements of c from (row, col) on. */
static inline tn_gemm tn_gemm_part(const tn_gemm *gemm, int64_t row, int64_t col, int64_t rows,
                                   int64_t cols) {
    tn_gemm part = *gemm;
    part.m = rows;
    part.n = cols;
    part.a = tn_matrix_at(gemm->a, row, 0);
    part.b = tn_matrix_at(gemm->b, 0, col);
    part.c = tn_matrix_at(gemm->c, row, col);
    part.bias = tn_matrix_at(gemm->bias, row, col);
    part.residual = tn_matrix_at(gemm->residual, row, col);
    return part;
}

/* c^T = b^T a^T. */
static inline tn_gemm tn_gemm_flipped(const tn_gemm *gemm) {
    tn_gemm flipped = *gemm;
    flipped.m = gemm->n;
    flipped.n = gemm->m;
    flipped.a = tn_transposed(gemm->b);
    flipped.b = tn_transposed(gemm->a);
    flipped.c = tn_transposed(gemm->c);
    flipped.bias = tn_transposed(gemm->bias);
    flipped.residual = tn_transposed(gemm->residual);
    return flipped;
}

/* Whether b is a's transpose. */
static inline bool tn_gemm_is_symmetric(const tn_gemm *gemm) {
    return gemm->a.data == gemm->b.data && gemm->m == gemm->n && gemm->a.dtype == gemm->b.dtype &&
           gemm->a.row_stride == gemm->b.col_stride && gemm->a.col_stride == gemm->b.row_stride;
}

#endif
