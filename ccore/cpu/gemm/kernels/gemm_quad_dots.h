/* `quad_dots` of cpu/gemm/gemm_kernels.h, for gemm_template.h. */

enum { QUAD_ROWS = TN_VBYTES == 32 ? 2 : 4 };

/* x86 takes one operand as unsigned, so 128 is added to b. */
TN_INLINE V quad_step(V sum, vu8 a, vu8 b) {
#ifdef TN_X86
    return (V)tn_dot_u8_i8((vi32)sum, b ^ 128, (vi8)a);
#else
    return (V)tn_dot_i8_i8((vi32)sum, (vi8)b, (vi8)a);
#endif
}

TN_INLINE void quad_steps(int rows, V sums[][DOT_COLS], const tn_gemm_block *block, const char *a,
                          const char *const *b, int64_t p, int64_t nbytes) {
    vu8 x[QUAD_ROWS];
    UNROLL for (int i = 0; i < rows; i++) x[i] =
        tn_load_some_u8(a + i * block->a.row_stride + p, nbytes);
    UNROLL for (int j = 0; j < DOT_COLS; j++) {
        const vu8 y = tn_load_some_u8(b[j] + p, nbytes);
        UNROLL for (int i = 0; i < rows; i++) sums[i][j] = quad_step(sums[i][j], x[i], y);
    }
}

/* `excess` has each row's product with a column of zeros. */
TN_INLINE void quad_tile(int rows, const tn_gemm_block *block, int64_t row, const int64_t *cols,
                         const T *excess) {
    const char *a = block->a.data + row * block->a.row_stride, *b[DOT_COLS];
    V sums[QUAD_ROWS][DOT_COLS] = {{{0}}};
    UNROLL for (int j = 0; j < DOT_COLS; j++) b[j] = block->b.data + cols[j] * block->b.col_stride;
    int64_t p = 0;
    if (rows > 1 && row == 0 && asks_ahead(block))
        for (; p + TN_VBYTES <= block->depth; p += TN_VBYTES) {
            UNROLL for (int j = 0; j < DOT_COLS; j++) tn_fetch(b[j], p + AHEAD_BYTES);
            quad_steps(rows, sums, block, a, b, p, TN_VBYTES);
        }
    for (; p + TN_VBYTES <= block->depth; p += TN_VBYTES)
        quad_steps(rows, sums, block, a, b, p, TN_VBYTES);
    if (p < block->depth) quad_steps(rows, sums, block, a, b, p, block->depth % TN_VBYTES);
    UNROLL for (int i = 0; i < rows; i++) {
        T *c = (T *)(block->c + (row + i) * block->c_stride), totals[DOT_COLS];
        total_lanes(totals, sums[i]);
        UNROLL for (int j = 0; j < DOT_COLS; j++) c[cols[j]] = totals[j] - excess[row + i];
    }
}

/* Each of a tile's columns comes from its own quarter of b, so that memory sees four long streams.
 * The last tiles may repeat the last column. */
static void quad_dots(const tn_gemm_block *block) {
    T excess[TN_GEMM_QUAD_ROWS];
    for (int64_t i = 0; i < block->rows; i++) {
        const char *a = block->a.data + i * block->a.row_stride;
        V sums = {0};
        for (int64_t p = 0; p < block->depth; p += TN_VBYTES)
            sums = quad_step(sums, tn_load_some_u8(a + p, block->depth - p), (vu8){0});
        UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
            sums = fold(sums, sums, distance);
        }
        excess[i] = sums[0];
    }
    const int64_t tiles = tn_ceil_div(block->cols, DOT_COLS);
    for (int64_t tile = 0; tile < tiles; tile++) {
        int64_t cols[DOT_COLS], i = 0;
        for (int j = 0; j < DOT_COLS; j++) cols[j] = tn_min(tile + j * tiles, block->cols - 1);
        for (; i + QUAD_ROWS <= block->rows; i += QUAD_ROWS)
            quad_tile(QUAD_ROWS, block, i, cols, excess);
        for (; QUAD_ROWS > 2 && i + 2 <= block->rows; i += 2) quad_tile(2, block, i, cols, excess);
        if (i < block->rows) quad_tile(1, block, i, cols, excess);
    }
}
