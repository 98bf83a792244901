/* `dots`, `short_dots` and `axpys` of cpu/gemm/gemm_kernels.h, for gemm_template.h. */

enum { AHEAD_BYTES = 1024 };

/* It is only set with AVX-512. */
TN_INLINE bool asks_ahead(const tn_gemm_block *block) {
    return TN_VBYTES == 64 && block->asks_ahead;
}

TN_INLINE void fetch_streams(int count, const char *first, int64_t apart, int64_t ahead) {
    UNROLL for (int j = 0; j < count; j++) tn_fetch(first, ahead + j * apart);
}

/* Dot products: each lane sums its own share of the depth, and the lanes are added at the end. */

TN_INLINE V held(V x) { return (V)tn_held((vu8)x); }

TN_INLINE void dot_step(int rows, tn_dtype source, V sums[][DOT_COLS], const char *a, int64_t a_row,
                        const char *b, int64_t b_col, int64_t n) {
    if (rows == 3) { /* With 16 registers, there is room for these rows and one column. */
        V x[3];
        UNROLL for (int i = 0; i < rows; i++) x[i] = held(load_some(a + i * a_row, n));
        UNROLL for (int j = 0; j < DOT_COLS; j++) {
            const V y = held(load_source(source, b + j * b_col, n));
            UNROLL for (int i = 0; i < rows; i++) sums[i][j] = multiply_add(x[i], y, sums[i][j]);
        }
        return;
    }
    V y[DOT_COLS];
    UNROLL for (int j = 0; j < DOT_COLS; j++) y[j] = load_source(source, b + j * b_col, n);
    UNROLL for (int i = 0; i < rows; i++) {
        const V x = held(load_some(a + i * a_row, n));
        UNROLL for (int j = 0; j < DOT_COLS; j++) sums[i][j] = multiply_add(x, y[j], sums[i][j]);
    }
}

/* The lane totals of four vectors. */
TN_INLINE void total_lanes(T *totals, const V *sums) {
    V low = fold(sums[0], sums[1], 1), high = fold(sums[2], sums[3], 1);
    if (LANES == 2) {
        memcpy(totals, &low, 2 * SIZE);
        memcpy(totals + 2, &high, 2 * SIZE);
        return;
    }
    low = fold(low, high, 2 % LANES);
    UNROLL for (int distance = 4; distance < LANES; distance *= 2) low = fold(low, low, distance);
    memcpy(totals, &low, tn_min(4 * SIZE, sizeof low));
}

/* Takes columns that are `apart` from one another, and fetches DOT_FETCHES such at `ahead` from b.
 */
TN_INLINE void dot_tile(int rows, tn_dtype source, const tn_gemm_block *block, const char *a,
                        const char *b, char *c, int64_t apart, int64_t ahead) {
    const int64_t a_row = block->a.row_stride, b_col = block->b.col_stride * apart;
    V sums[DOT_ROWS][DOT_COLS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < DOT_COLS; j++) sums[i][j] = (V){0};
    }
    int64_t left = block->depth;
    const int64_t b_step = LANES * tn_itemsize(source);
    if (rows > 1 && asks_ahead(block) && a == block->a.data)
        for (; left >= LANES; left -= LANES, a += TN_VBYTES, b += b_step) {
            fetch_streams(DOT_COLS, b, b_col, AHEAD_BYTES);
            dot_step(rows, source, sums, a, a_row, b, b_col, LANES);
        }
    for (; left >= LANES; left -= LANES, a += TN_VBYTES, b += b_step) {
        UNROLL for (int j = 0; j < DOT_FETCHES; j++) {
            if (rows > 1) __builtin_prefetch(b + ahead + j * b_col, 0, 2);
        }
        dot_step(rows, source, sums, a, a_row, b, b_col, LANES);
    }
    if (left) dot_step(rows, source, sums, a, a_row, b, b_col, left & (LANES - 1));
    UNROLL for (int i = 0; i < rows; i++, c += block->c_stride) {
        T __attribute__((vector_size(DOT_COLS * SIZE))) totals, old;
        total_lanes((T *)&totals, sums[i]);
        if (apart > 1) {
            UNROLL for (int j = 0; j < DOT_COLS; j++) {
                T *to = (T *)c + j * apart;
                *to = block->accumulate ? totals[j] + *to : totals[j];
            }
            continue;
        }
        if (block->accumulate) {
            memcpy(&old, c, sizeof old);
            totals += old;
        }
        memcpy(c, &totals, sizeof totals);
    }
}

TN_INLINE T dot_one(tn_dtype source, const char *a, const char *b, int64_t left) {
    const int64_t b_step = LANES * tn_itemsize(source);
    V sums[4] = {{0}};
    for (; left >= 4 * LANES; left -= 4 * LANES) {
        UNROLL for (int j = 0; j < 4; j++, a += TN_VBYTES, b += b_step) {
            sums[j] = multiply_add(F(load)(a), load_source(source, b, LANES), sums[j]);
        }
    }
    V sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int64_t p = 0; p < left; p += LANES)
        sum = multiply_add(load_some(a + p * SIZE, left - p),
                           load_source(source, b + p / LANES * b_step, left - p), sum);
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) sum = fold(sum, sum, distance);
    return sum[0];
}

TN_INLINE void dots(tn_dtype source, const tn_gemm_block *block) {
    const int64_t a_row = block->a.row_stride, c_stride = block->c_stride;
    /* With few rows, memory is the limit. Each of a tile's columns then comes from its own quarter
     * of b, so that the hardware sees four long streams and not many short ones. */
    const int64_t tiles = block->cols / DOT_COLS;
    const int64_t apart =
        block->depth >= (block->rows <= 4 ? 4 : 32) * LANES && tiles >= 8 ? tiles : 1;
    for (int64_t tile = 0; tile < tiles + block->cols % DOT_COLS; tile++) {
        const int64_t cols = tile < tiles ? DOT_COLS : 1;
        const int64_t j = cols == 1   ? (DOT_COLS - 1) * tiles + tile
                          : apart > 1 ? tile
                                      : DOT_COLS * tile;
        const char *b = block->b.data + j * block->b.col_stride;
        /* Each pass over these columns fetches some of the next tile's. */
        for (int64_t i = 0, pass = 0; i < block->rows; pass++) {
            const int64_t left = block->rows - i;
            const int64_t ahead = block->b.col_stride * ((apart > 1 ? 1 : DOT_COLS) +
                                                         pass * DOT_FETCHES % DOT_COLS * apart);
            const char *a = block->a.data + i * a_row;
            char *c = block->c + i * c_stride + j * SIZE;
            if (cols == 1) {
                const T sum = dot_one(source, a, b, block->depth);
                *(T *)c = block->accumulate ? *(T *)c + sum : sum;
                i++;
            } else {
                /* A tile and a third are better done as two halves. */
                const int64_t rows = left == DOT_ROWS / 3 * 4 ? left / 2 : tn_min(left, DOT_ROWS);
                UNROLL for (int each = 1; each <= DOT_ROWS; each++) {
                    if (rows == each) dot_tile(each, source, block, a, b, c, apart, ahead);
                }
                i += rows;
            }
        }
    }
}

#if IS_FLOAT
/* A lane for each column. Past the last of `cols`, that one is taken again. */
TN_INLINE V short_dot_tile(const char *a, const char *b, int64_t b_col, int64_t depth,
                           int64_t cols) {
    V sums[LANES];
    UNROLL for (int j = 0; j < LANES; j++) sums[j] = (V){0};
    for (; depth >= LANES; depth -= LANES, a += TN_VBYTES, b += TN_VBYTES) {
        const V x = F(load)(a);
        UNROLL for (int j = 0; j < LANES; j++) {
            sums[j] = multiply_add(x, F(load)(b + tn_min(j, cols - 1) * b_col), sums[j]);
        }
    }
    if (depth) {
        const V x = F(load_first)(a, depth);
        UNROLL for (int j = 0; j < LANES; j++) {
            sums[j] =
                multiply_add(x, F(load_first)(b + tn_min(j, cols - 1) * b_col, depth), sums[j]);
        }
    }
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int j = 0; j < LANES / 2; j++) {
            if (j < LANES >> (round + 1)) sums[j] = fold(sums[2 * j], sums[2 * j + 1], 1 << round);
        }
    }
    return sums[0];
}

static void short_dots(const tn_gemm_block *block) {
    const int64_t b_col = block->b.col_stride, depth = block->depth;
    const char *a = block->a.data, *b = block->b.data;
    char *c = block->c;
    int64_t left = block->cols;
    for (; left >= LANES; left -= LANES, b += LANES * b_col, c += TN_VBYTES)
        F(store)(c, short_dot_tile(a, b, b_col, depth, LANES));
    if (left) store_some(c, short_dot_tile(a, b, b_col, depth, left), left);
}

#include "cpu/gemm/kernels/gemm_complex.h"
#endif

#ifdef HAS_QUADS
#include "cpu/gemm/kernels/gemm_quad_dots.h"
#endif

/* Sums of rows: `steps` rows of b stream past together, and their weighted sum is added to c. */

TN_INLINE void axpy_vector(int rows, int steps, tn_dtype source, V x[][8], const char *b,
                           int64_t b_row, char *c, int64_t c_stride, int64_t n, int64_t room) {
    V sums[AXPY_ROWS] = {{0}};
    UNROLL for (int p = 0; p < steps; p++) {
        const V y = load_source(source, b + p * b_row, n);
        UNROLL for (int i = 0; i < rows; i++) sums[i] = multiply_add(x[i][p], y, sums[i]);
    }
    UNROLL for (int i = 0; i < rows; i++, c += c_stride)
        store_some(c, load_some(c, room) + sums[i], room);
}

TN_INLINE void axpy_pass(int rows, int steps, tn_dtype source, const tn_gemm_block *block,
                         int64_t row, int64_t first, bool padded) {
    const int64_t b_row = block->b.row_stride, c_stride = block->c_stride;
    const char *a = block->a.data + row * block->a.row_stride + first * SIZE;
    const char *b = block->b.data + first * b_row;
    char *c = block->c + row * c_stride;
    V x[AXPY_ROWS][8];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int p = 0; p < steps; p++) {
            x[i][p] = broadcast(a + i * block->a.row_stride + p * SIZE);
        }
    }
    int64_t left = block->cols;
    const int64_t size = tn_itemsize(source);
    if (steps > 1 && row == 0 && asks_ahead(block)) {
        /* Past the end of these rows come the next pass's. */
        const int64_t width = left * size, ahead = tn_min(AHEAD_BYTES, width);
        for (; left >= LANES; left -= LANES, b += LANES * size, c += TN_VBYTES) {
            fetch_streams(steps, b, b_row,
                          left * size > ahead ? ahead : ahead - width + steps * b_row);
            axpy_vector(rows, steps, source, x, b, b_row, c, c_stride, LANES, LANES);
        }
    }
    for (; left >= LANES; left -= LANES, b += LANES * size, c += TN_VBYTES)
        axpy_vector(rows, steps, source, x, b, b_row, c, c_stride, LANES, LANES);
    left &= LANES - 1;
    if (left)
        axpy_vector(rows, steps, source, x, b, b_row, c, c_stride, left, padded ? LANES : left);
}

/* A load must wait for a store of part of a vector to reach the cache, and the passes over short
 * rows follow each other closely. So those are summed in whole vectors on the stack. */
TN_INLINE void axpys(tn_dtype source, const tn_gemm_block *given) {
    enum { SHORT_ROWS = 4, SHORT_VECTORS = 1024 / TN_VBYTES };
    V sums[SHORT_ROWS][SHORT_VECTORS];
    tn_gemm_block block = *given;
    const size_t nbytes = (size_t)block.cols * SIZE;
    const bool padded = block.rows <= SHORT_ROWS && nbytes <= sizeof *sums && block.depth >= 64;
    if (padded) block.c = (char *)sums, block.c_stride = sizeof *sums;
    for (int64_t i = 0; i < block.rows; i++) {
        char *row = block.c + i * block.c_stride;
        if (padded) sums[i][(block.cols - 1) / LANES] = (V){0};
        if (!block.accumulate)
            memset(row, 0, nbytes);
        else if (padded)
            memcpy(row, given->c + i * given->c_stride, nbytes);
    }
    int64_t p = 0;
    for (; p + 8 <= block.depth; p += 8) {
        int64_t i = 0;
        for (; AXPY_ROWS > 1 && i + 2 <= block.rows; i += 2)
            axpy_pass(tn_min(AXPY_ROWS, 2), 8, source, &block, i, p, padded);
        for (; i < block.rows; i++) axpy_pass(1, 8, source, &block, i, p, padded);
    }
    for (; p < block.depth; p++)
        for (int64_t i = 0; i < block.rows; i++) axpy_pass(1, 1, source, &block, i, p, padded);
    for (int64_t i = 0; padded && i < block.rows; i++)
        memcpy(given->c + i * given->c_stride, sums[i], nbytes);
}

#define DEFINE_SOURCE(name, dtype)                                              \
    static void dots_##name(const tn_gemm_block *block) { dots(dtype, block); } \
    static void axpys_##name(const tn_gemm_block *block) { axpys(dtype, block); }
DEFINE_SOURCE(own, DTYPE)
SOURCES(DEFINE_SOURCE)
