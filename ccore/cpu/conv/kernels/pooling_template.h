/* Pooling and its gradient for one width of floats; see cpu/simd/each_width.h. */

TN_INLINE VEC FN(take)(const char *p, int64_t n) {
    return n >= TN_LANES(REAL) ? FN(load)(p) : FN(load_first)(p, n);
}

TN_INLINE void FN(put)(char *p, VEC v, int64_t n) {
    if (n >= TN_LANES(REAL))
        FN(store)(p, v);
    else
        FN(store_first)(p, v, n);
}

/* Some vectors of one window, of n channels each. As in PyTorch, a maximum's gradient goes to the
 * first cell that has it, or to the last NaN. */
TN_INLINE void FN(pool_window)(task task, int vectors, tn_block x, tn_block dx, char *y,
                               tn_span rows, tn_span cols, int64_t n, bool overwrites) {
    VEC pooled[TOGETHER];
    MASK best[TOGETHER], cell = {0};
    UNROLL for (int k = 0; k < vectors; k++) {
        pooled[k] = NUM(task == AVERAGE ? 0 : -__builtin_inf()), best[k] = cell;
    }
    for (int64_t u = 0; task != SPREAD_AVERAGE && u < rows.count; u++)
        for (int64_t v = 0; v < cols.count; v++, cell += 1) {
            const char *from = x.data + u * x.row_stride + v * x.col_stride;
            UNROLL for (int k = 0; k < vectors; k++) {
                const VEC value = FN(take)(from + k * TN_VBYTES, n);
                if (task == SPREAD_MAXIMUM) {
                    const MASK wins = (MASK)(value > pooled[k]) | (MASK)(value != value);
                    best[k] = (MASK)SELECT(wins, (VEC)cell, (VEC)best[k]);
                    pooled[k] = SELECT(wins, value, pooled[k]);
                } else {
                    pooled[k] = task == AVERAGE ? pooled[k] + value : FN(maximum)(value, pooled[k]);
                }
            }
        }
    UNROLL for (int k = 0; k < vectors; k++) {
        if (task >= SPREAD_MAXIMUM) pooled[k] = FN(take)(y + k * TN_VBYTES, n);
        if (task == AVERAGE || task == SPREAD_AVERAGE)
            pooled[k] /= (REAL)((double)rows.counted * (double)cols.counted);
        if (task < SPREAD_MAXIMUM) FN(put)(y + k * TN_VBYTES, pooled[k], n);
    }
    cell = (MASK){0};
    for (int64_t u = 0; task >= SPREAD_MAXIMUM && u < rows.count; u++)
        for (int64_t v = 0; v < cols.count; v++, cell += 1) {
            char *to = dx.data + u * dx.row_stride + v * dx.col_stride;
            UNROLL for (int k = 0; k < vectors; k++, to += TN_VBYTES) {
                const VEC share =
                    task == SPREAD_AVERAGE ? pooled[k] : SELECT(best[k] == cell, pooled[k], NUM(0));
                FN(put)(to, (overwrites ? NUM(0) : FN(take)(to, n)) + share, n);
            }
        }
}

TN_INLINE void FN(pool_plane)(task task, const tn_pooled_plane *plane) {
    const tn_pooled_plane p = *plane;
    const bool overwrites = p.overwrites;
    tn_block x = {NULL, p.dilation[0] * p.x.row_stride, p.dilation[1] * p.x.col_stride};
    tn_block dx = {NULL, p.dilation[0] * p.dx.row_stride, p.dilation[1] * p.dx.col_stride};
    for (int64_t i = 0; i < p.height; i++)
        for (int64_t j = 0; j < p.width; j++) {
            const tn_span rows = p.rows[i], cols = p.cols[j];
            const int64_t row = rows.first - p.top;
            x.data = p.x.data + row * p.x.row_stride + cols.first * p.x.col_stride;
            dx.data = p.dx.data + row * p.dx.row_stride + cols.first * p.dx.col_stride;
            char *y = p.y.data + i * p.y.row_stride + j * p.y.col_stride;
            int64_t n = p.channels;
            for (; n >= TOGETHER * TN_LANES(REAL); n -= TOGETHER * TN_LANES(REAL)) {
                FN(pool_window)(task, TOGETHER, x, dx, y, rows, cols, TN_LANES(REAL), overwrites);
                x.data += TOGETHER * TN_VBYTES, dx.data += TOGETHER * TN_VBYTES,
                    y += TOGETHER * TN_VBYTES;
            }
            for (; n >= TN_LANES(REAL); n -= TN_LANES(REAL)) {
                FN(pool_window)(task, 1, x, dx, y, rows, cols, TN_LANES(REAL), overwrites);
                x.data += TN_VBYTES, dx.data += TN_VBYTES, y += TN_VBYTES;
            }
            if (n) FN(pool_window)(task, 1, x, dx, y, rows, cols, n, overwrites);
        }
}

static void FN(pool_maxima)(const tn_pooled_plane *p) { FN(pool_plane)(MAXIMUM, p); }
static void FN(pool_averages)(const tn_pooled_plane *p) { FN(pool_plane)(AVERAGE, p); }
static void FN(spread_maxima)(const tn_pooled_plane *p) { FN(pool_plane)(SPREAD_MAXIMUM, p); }
static void FN(spread_averages)(const tn_pooled_plane *p) { FN(pool_plane)(SPREAD_AVERAGE, p); }
