/* The complex kernels of cpu/gemm/gemm_kernels.h, for gemm_template.h. A vector holds the parts of
 * its numbers in turn, as memory does. The products of a's real and imaginary parts are summed
 * apart, and meet only at the end. */

#define EACH_COMPLEX_TILE(X) \
    EACH_WIDTH(X, complex, 2) EACH_WIDTH(X, complex, 4) EACH_WIDTH(X, complex, 6)
EACH_COMPLEX_TILE(DEFINE_TILE)

static void complex_panels(const tn_gemm_block *block) {
    static const tile_kernel kernels[ROWS][VECTORS] = {EACH_COMPLEX_TILE(LIST_TILE)};
    walk_tiles_of(2, block, kernels);
}

/* Dot products */

typedef struct {
    V same, crossed; /* Of like parts, and of unlike ones. */
} complex_sum;

TN_INLINE void add_products(complex_sum *sum, V x, V y) {
    sum->same = multiply_add(x, y, sum->same);
    sum->crossed = multiply_add(swapped_parts(x), y, sum->crossed);
}

TN_INLINE void store_total(char *c, complex_sum sum, const tn_gemm_block *block) {
    V total = block->conjugates ? fold(sum.same, sum.crossed * turning_signs(), 1)
                                : fold(sum.same * -turning_signs(), sum.crossed, 1);
    UNROLL for (int distance = 2; distance < LANES; distance *= 2) {
        total = fold(total, total, distance);
    }
    UNROLL for (int q = 0; q < 2; q++) {
        ((T *)c)[q] = block->accumulate ? ((T *)c)[q] + total[q] : total[q];
    }
}

/* Of the columns that are `apart` from one another. */
TN_INLINE void complex_dot_tile(const tn_gemm_block *block, const char *a, const char *b, char *c,
                                int64_t apart) {
    const int64_t b_col = block->b.col_stride * apart;
    complex_sum sums[DOT_COLS] = {{{0}, {0}}};
    int64_t left = 2 * block->depth;
    for (; left >= LANES; left -= LANES, a += TN_VBYTES, b += TN_VBYTES) {
        const V x = F(load)(a);
        UNROLL for (int j = 0; j < DOT_COLS; j++) {
            add_products(&sums[j], x, held(F(load)(b + j * b_col)));
        }
    }
    UNROLL for (int j = 0; j < DOT_COLS; j++) {
        if (left) add_products(&sums[j], load_some(a, left), load_some(b + j * b_col, left));
        store_total(c + j * apart * 2 * SIZE, sums[j], block);
    }
}

TN_INLINE void complex_dot_one(const tn_gemm_block *block, const char *a, const char *b, char *c) {
    complex_sum sums[4] = {{{0}, {0}}};
    int64_t left = 2 * block->depth;
    for (; left >= 4 * LANES; left -= 4 * LANES) {
        UNROLL for (int j = 0; j < 4; j++, a += TN_VBYTES, b += TN_VBYTES) {
            add_products(&sums[j], held(F(load)(a)), held(F(load)(b)));
        }
    }
    complex_sum sum = {(sums[0].same + sums[1].same) + (sums[2].same + sums[3].same),
                       (sums[0].crossed + sums[1].crossed) + (sums[2].crossed + sums[3].crossed)};
    for (; left > 0; left -= LANES, a += TN_VBYTES, b += TN_VBYTES)
        add_products(&sum, load_some(a, left), load_some(b, left));
    store_total(c, sum, block);
}

/* Each of a tile's columns comes from its own quarter of b, so that memory sees four long streams.
 */
static void complex_dots(const tn_gemm_block *block) {
    const int64_t tiles = block->cols / DOT_COLS;
    for (int64_t j = 0; j < block->cols; j += j + 1 == tiles ? 1 + (DOT_COLS - 1) * tiles : 1)
        for (int64_t i = 0; i < block->rows; i++) {
            const char *a = block->a.data + i * block->a.row_stride;
            const char *b = block->b.data + j * block->b.col_stride;
            char *c = block->c + i * block->c_stride + j * 2 * SIZE;
            if (j < tiles)
                complex_dot_tile(block, a, b, c, tiles);
            else
                complex_dot_one(block, a, b, c);
        }
}

/* Sums of rows */

enum { COMPLEX_STEPS = 2 * VECTORS };

TN_INLINE void complex_axpy_vector(int steps, V x[][2], const char *b, int64_t b_row, char *c,
                                   int64_t n) {
    V sums[2] = {{0}};
    UNROLL for (int p = 0; p < steps; p++) {
        const V y = held(load_some(b + p * b_row, n));
        UNROLL for (int q = 0; q < 2; q++) sums[q] = multiply_add(x[p][q], y, sums[q]);
    }
    store_some(c, load_some(c, n) + add_turned(sums[0], sums[1]), n);
}

TN_INLINE void complex_axpy_pass(int steps, const tn_gemm_block *block, int64_t first) {
    const int64_t b_row = block->b.row_stride;
    for (int64_t i = 0; i < block->rows; i++) {
        const char *a = block->a.data + i * block->a.row_stride + first * 2 * SIZE;
        const char *b = block->b.data + first * b_row;
        char *c = block->c + i * block->c_stride;
        V x[COMPLEX_STEPS][2];
        UNROLL for (int p = 0; p < 2 * steps; p++) x[p / 2][p % 2] = broadcast(a + p * SIZE);
        int64_t left = 2 * block->cols;
        for (; left >= LANES; left -= LANES, b += TN_VBYTES, c += TN_VBYTES)
            complex_axpy_vector(steps, x, b, b_row, c, LANES);
        if (left) complex_axpy_vector(steps, x, b, b_row, c, left & (LANES - 1));
    }
}

static void complex_axpys(const tn_gemm_block *block) {
    for (int64_t i = 0; !block->accumulate && i < block->rows; i++)
        memset(block->c + i * block->c_stride, 0, (size_t)block->cols * 2 * SIZE);
    int64_t p = 0;
    for (; p + COMPLEX_STEPS <= block->depth; p += COMPLEX_STEPS)
        complex_axpy_pass(COMPLEX_STEPS, block, p);
    for (; p < block->depth; p++) complex_axpy_pass(1, block, p);
}
