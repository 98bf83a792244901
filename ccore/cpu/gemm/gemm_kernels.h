/* The kernels of the native GEMM. They run on the calling thread, check nothing and allocate
 * nothing. Every size is at least 1, and every stride is in bytes. */
#ifndef TN_CPU_GEMM_KERNELS_H
#define TN_CPU_GEMM_KERNELS_H

#include "core/dtype.h"
#include "cpu/map/loops.h"
#include "cpu/map/move.h"
#include "cpu/shared/isa.h"

enum {
    TN_GEMM_ROWS = 6,      /* Of a register tile. */
    TN_GEMM_DOT_COLS = 4,  /* Of a tile of `dots`. Columns left over are summed in another order. */
    TN_GEMM_STREAMED = 32, /* The most depth that `streamed` takes. */
    TN_PANEL_ADDENDS = 3,  /* Earlier sums, a bias and a residual. */
    TN_GEMM_QUAD_ROWS = 16, /* The most rows that `quad_dots` takes. */
    TN_GEMM_SMALL = 16      /* The most depth that `small` takes. */
};

/* Where one step of the sum finds its operands: offsets from a's row and from b's panel. */
typedef struct {
    int64_t a, b;
} tn_tap;

/* c = a b, or c += a b, for a (rows, depth) and b (depth, cols). The rows of c are contiguous. */
typedef struct {
    int64_t rows, cols, depth;
    tn_block a, b;
    int64_t b_panel; /* For `panels`: from each panel of b to the next. */
    char *c;
    int64_t c_stride;
    bool accumulate;
    bool conjugates; /* For complex `dots`: whether they take the conjugate of a. */
    bool asks_ahead; /* Whether real `axpys`, and dot products of several rows, fetch all of b. */
    const tn_tap *taps; /* For `tapped`: `depth` of them, in place of the strides along the sum. */
    const char *bias;   /* For `tapped`, unless it accumulates: one for each row, or NULL; */
    bool relu;          /* and what follows that. */
} tn_gemm_block;

typedef void (*tn_gemm_kernel)(const tn_gemm_block *block);

/* `count` products of one shape, and the bytes from each one's operands to the next's. */
typedef struct {
    int64_t count, a, b, c;
} tn_gemm_stack;

typedef void (*tn_stack_kernel)(const tn_gemm_block *first, const tn_gemm_stack *stack);

/* c = activation(a b + the addends), for one whole and contiguous panel b. All rows are contiguous.
 * Meanwhile `ahead` is fetched into the second-level cache. */
typedef struct {
    int64_t rows, depth, a_stride, c_stride, ahead_bytes;
    const char *a, *b, *ahead;
    char *c;
    int addend_count;
    tn_block addends[TN_PANEL_ADDENDS];
    tn_loop activation; /* Or NULL. */
    const void *parameter;
    double tail; /* If not 0, the activation takes sums under this as -0. */
} tn_panel_block;

typedef void (*tn_panel_kernel)(const tn_panel_block *block);

typedef struct {
    int64_t lanes, panel_cols;

    /* Sums in the order of depth, a register tile at a time. a has any strides; b is in panels of
     * `panel_cols` contiguous columns, and the last is read up to a whole vector. */
    tn_gemm_kernel panels;
    /* The same for complex numbers, of which a panel has half as many columns. */
    tn_gemm_kernel complex_panels;
    /* As `panels`, with taps. Only for floats. */
    tn_gemm_kernel tapped;
    /* For a short depth; a and b have any strides. It never accumulates. */
    tn_gemm_kernel small, small_complex;
    /* The same for each of a stack. */
    tn_stack_kernel stacked, stacked_complex;

    /* These read b once, in place, and are indexed by its dtype; NULL where there is no kernel. The
     * rows of a are contiguous. `dots` takes contiguous columns of b, `axpys` contiguous rows.
     * If b is complex, so are a and c. */
    tn_gemm_kernel dots[TN_DTYPE_COUNT_], axpys[TN_DTYPE_COUNT_];

    /* As `dots`, for one row and so little depth that adding up the lanes is much of the work. It
     * never accumulates. Only for floats. */
    tn_gemm_kernel short_dots;

    /* As `panels`, for 4 rows or some more, and whole panels. It reads
     * contiguous rows of b once, in place, and fetches ahead. Indexed likewise; only for floats. */
    tn_gemm_kernel streamed[TN_DTYPE_COUNT_];

    /* Only for floats. The second are for so few rows that fetching must go as fast as reading, and
     * are indexed by b's dtype. */
    tn_panel_kernel prepacked, prepacked_few[TN_DTYPE_COUNT_];

    /* Copies (depth, cols) elements to panels, and pads the last vector with zeros. The source has
     * contiguous rows or contiguous columns. dst.col_stride leads from each panel to the next. */
    void (*pack)(tn_block dst, tn_block src, int64_t depth, int64_t cols);

    /* For CPUs with AVX512-BF16, and otherwise NULL or not to be called. `paired` is `panels`
     * where each element is two bfloat16 numbers, neighbours in the sum; it takes subnormal
     * operands and sums as 0. `pack_pairs` packs contiguous rows of bfloat16 for it, and `has_tiny`
     * says whether such rows hold a number for which that could matter. */
    tn_gemm_kernel paired;
    void (*pack_pairs)(tn_block dst, tn_block src, int64_t depth, int64_t cols);
    bool (*has_tiny)(tn_block x, int64_t rows, int64_t cols);

    /* For uint32, `paired` takes two int16 in each element, and `quads` four bytes: those of b are
     * signed, and so are those of a, unless there is a `lift`. Either may be NULL, and `quads`
     * needs tn_has_byte_dots. It adds the row after a panel's last to all its sums. `interleave`
     * packs contiguous rows of 1 or 2 bytes for them. */
    tn_gemm_kernel quads;
    void (*interleave)(tn_block dst, tn_block src, int64_t depth, int64_t cols);

    /* Adds 128 to contiguous rows of bytes, and writes whole vectors. */
    void (*lift)(tn_block dst, tn_block src, int64_t rows, int64_t cols);
    /* With `quads`: as `dots`, for int8 operands. It never accumulates. */
    tn_gemm_kernel quad_dots;

    /* Copies (rows, cols) elements to contiguous rows. The source's columns are 1 or 2 elements
     * apart. It is made for short rows, and pads each in turn with zeros to a whole vector. */
    void (*gather)(tn_block dst, tn_block src, int64_t rows, int64_t cols);

    /* dst = src + addend, then relu if asked. The rows of dst and src are contiguous, and may be
     * the same. Those of the addend are too, or have a col_stride of 0; its data may be NULL. */
    void (*add)(tn_block dst, tn_block src, tn_block addend, int64_t rows, int64_t cols, bool relu);

    /* y = alpha * x, or y += that, rounding the product first as an elementwise program does. Only
     * for floats. */
    void (*axpy)(char *y, double alpha, const char *x, int64_t n, bool accumulate);
} tn_gemm_kernels;

TN_ISA_DECLARE(tn_gemm_kernels, tn_gemm_f32);
TN_ISA_DECLARE(tn_gemm_kernels, tn_gemm_f64);
TN_ISA_DECLARE(tn_gemm_kernels, tn_gemm_u32);
TN_ISA_DECLARE(tn_gemm_kernels, tn_gemm_u64);

/* For a complex dtype, those of its parts. */
static inline const tn_gemm_kernels *tn_gemm_kernels_for(tn_dtype compute) {
    switch (tn_real_dtype(compute)) {
    case TN_FLOAT32: return TN_ISA_PICK(tn_gemm_f32);
    case TN_FLOAT64: return TN_ISA_PICK(tn_gemm_f64);
    case TN_UINT32: return TN_ISA_PICK(tn_gemm_u32);
    default: return TN_ISA_PICK(tn_gemm_u64);
    }
}

static inline tn_gemm_kernel tn_gemm_small_kernel(tn_dtype compute) {
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(compute);
    return tn_is_complex(compute) ? kernels->small_complex : kernels->small;
}

static inline tn_stack_kernel tn_gemm_stack_kernel(tn_dtype compute) {
    const tn_gemm_kernels *kernels = tn_gemm_kernels_for(compute);
    return tn_is_complex(compute) ? kernels->stacked_complex : kernels->stacked;
}

#endif
