/* The kernel of cpu/conv/planes.h: a template for cpu/simd/each_width.h. */

TN_INLINE void FN(add_post)(VEC *sums, int count, const char *x, int64_t pitch, const char *w,
                            int64_t step) {
    /* Or the loads that posts of all lengths share come first, and overflow the registers. */
    __asm__ volatile("" : : : "memory");
    VEC weights[TN_LONGEST_POST];
    UNROLL for (int t = 0; t < count; t++) weights[t] = NUM(*(const REAL *)(w + t * step));
    UNROLL for (int r = 0; r < TN_PLANE_ROWS + count - 1; r++, x += pitch) {
        const VEC v = (VEC)tn_held(tn_load_u8(x));
        UNROLL for (int t = 0; t < count; t++) {
            if (r >= t && r - t < TN_PLANE_ROWS) sums[r - t] = FMA(v, weights[t], sums[r - t]);
        }
    }
}

TN_INLINE void FN(sum_posts)(VEC *sums, const tn_plane_block *b, const char *corner) {
    UNROLL for (int r = 0; r < TN_PLANE_ROWS; r++) sums[r] = NUM(*(const REAL *)b->bias);
    for (const tn_post *post = b->posts; post < b->posts + b->post_count; post++) {
        const char *x = corner + post->input, *w = b->weights + post->weight;
        switch (post->count) {
        case 1: FN(add_post)(sums, 1, x, b->pitch, w, b->weight_step); break;
        case 2: FN(add_post)(sums, 2, x, b->pitch, w, b->weight_step); break;
        case 3: FN(add_post)(sums, 3, x, b->pitch, w, b->weight_step); break;
        default: FN(add_post)(sums, 4, x, b->pitch, w, b->weight_step);
        }
    }
}

TN_INLINE void FN(fetch_ahead)(const tn_plane_block *b, int64_t *fetched, int nbytes) {
    UNROLL for (int line = 0; line < nbytes; line += 64) {
        __builtin_prefetch((const void *)(b->ahead[0] + *fetched + line), 0, 2);
        __builtin_prefetch((const void *)(b->ahead[1] + *fetched + line), 0, 2);
    }
    *fetched += nbytes;
}

/* Adds a row of inputs to the three outputs over it, and returns the one that it ends. */
TN_INLINE VEC FN(slide)(VEC *open, VEC weights[3][3], VEC bias, const char *x) {
    VEC ended = open[1], middle = open[0], begun = bias;
    UNROLL for (int v = 0; v < 3; v++) {
        const VEC input = (VEC)tn_held(tn_load_u8(x + v * sizeof(REAL)));
        ended = FMA(input, weights[2][v], ended);
        middle = FMA(input, weights[1][v], middle);
        begun = FMA(input, weights[0][v], begun);
    }
    open[0] = begun, open[1] = middle;
    return ended;
}

/* A filter of 3 x 3 with no stride fits in the registers whole, and slides down each column. */
static TN_NOINLINE void FN(slide_down)(const tn_plane_block *block) {
    const tn_plane_block b = *block;
    const int64_t width = b.cols * (int64_t)sizeof(REAL);
    const VEC bias = NUM(*(const REAL *)b.bias);
    VEC weights[3][3];
    UNROLL for (int t = 0; t < 9; t++) weights[t / 3][t % 3] = NUM(((const REAL *)b.weights)[t]);
    for (int64_t next = 0, fetched = 0; next < width; next += TN_VBYTES) {
        const int64_t left = tn_min(next, width - TN_VBYTES);
        const char *x = b.input + left;
        char *to = b.sums.data + left;
        VEC open[2] = {bias, bias};
        UNROLL for (int r = 0; r < 2; r++, x += b.pitch) FN(slide)(open, weights, bias, x);
        int64_t rows = b.rows;
        for (; rows >= 4; rows -= 4) {
            FN(fetch_ahead)(&b, &fetched, 4 * TN_VBYTES);
            UNROLL for (int r = 0; r < 4; r++, x += b.pitch, to += b.sums.row_stride) {
                FN(store)(to, FN(slide)(open, weights, bias, x));
            }
        }
        for (; rows; rows--, x += b.pitch, to += b.sums.row_stride)
            FN(store)(to, FN(slide)(open, weights, bias, x));
    }
}

/* A row's last vector overlaps the one before it. */
static void FN(sum_plane)(const tn_plane_block *block) {
    if (block->slides && block->cols >= TN_LANES(REAL)) {
        FN(slide_down)(block);
        return;
    }
    const tn_plane_block b = *block;
    const int64_t width = b.cols * (int64_t)sizeof(REAL), last = tn_max(width - TN_VBYTES, 0);
    for (int64_t top = 0, fetched = 0; top < b.rows; top += TN_PLANE_ROWS)
        for (int64_t next = 0; next < width; next += TN_VBYTES) {
            const int64_t left = tn_min(next, last);
            VEC sums[TN_PLANE_ROWS];
            FN(fetch_ahead)(&b, &fetched, TN_PLANE_ROWS * TN_VBYTES);
            FN(sum_posts)(sums, &b, b.input + top * b.pitch + left);
            char *to = b.sums.data + top * b.sums.row_stride + left;
            UNROLL for (int r = 0; r < TN_PLANE_ROWS; r++, to += b.sums.row_stride) {
                if (top + r >= b.rows) break;
                if (width >= TN_VBYTES)
                    FN(store)(to, sums[r]);
                else
                    FN(store_first)(to, sums[r], b.cols);
            }
        }
}
