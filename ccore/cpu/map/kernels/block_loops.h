/* Arithmetic on strided blocks: a template for cpu/simd/each_width.h. */

#define COMBINE(op, x, y)               \
    (op == TN_OP_add        ? (x) + (y) \
     : op == TN_OP_subtract ? (x) - (y) \
     : op == TN_OP_multiply ? (x) * (y) \
                            : (x) / (y))

TN_INLINE VEC FN(vector_at)(tn_op op, const REAL *x, const REAL *y, int64_t i, VEC same,
                            unsigned uniform) {
    return COMBINE(op, uniform & 1 ? same : FN(load)(x + i), uniform & 2 ? same : FN(load)(y + i));
}

/* Along a row, each operand is contiguous, or else uniform as the bit set says. A row's last vector
 * overlaps the one before it. It is computed first, since the result may replace an operand. */
TN_INLINE void FN(by_vectors)(tn_op op, tn_block out, tn_block a, tn_block b, int64_t rows,
                              int64_t cols, unsigned uniform) {
    enum { LANES = TN_LANES(REAL) };
    const int64_t end = cols - LANES;
    for (; rows;
         rows--, out.data += out.row_stride, a.data += a.row_stride, b.data += b.row_stride) {
        REAL *to = (REAL *)out.data;
        const REAL *x = (const REAL *)a.data, *y = (const REAL *)b.data;
        const VEC same = FN(splat)(uniform & 1 ? *x : *y);
        if (end < 0) {
            FN(store_first)(to,
                            COMBINE(op, uniform & 1 ? same : FN(load_first)(x, cols),
                                    uniform & 2 ? same : FN(load_first)(y, cols)),
                            cols);
            continue;
        }
        const VEC last = FN(vector_at)(op, x, y, end, same, uniform);
        int64_t i = 0;
        for (; i + LANES < end; i += 2 * LANES) {
            const VEC first = FN(vector_at)(op, x, y, i, same, uniform);
            const VEC second = FN(vector_at)(op, x, y, i + LANES, same, uniform);
            FN(store)(to + i, first);
            FN(store)(to + i + LANES, second);
        }
        if (i < end) FN(store)(to + i, FN(vector_at)(op, x, y, i, same, uniform));
        FN(store)(to + end, last);
    }
}

#if defined(__AVX512F__) && TN_WIDTH == 32
/* Sixteen elements that are 1 to 4 apart. It reads up to the next one. */
TN_INLINE VEC FN(load_near)(const char *p, int64_t stride) {
    const int step = (int)stride / 4;
    const __m512i picks = (__m512i)(tn_word_numbers() * step);
    VEC v[4];
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++) v[k] = FN(load)(p + tn_min(k, step - 1) * TN_VBYTES);
    return FN(select)((MASK)picks < 32, _mm512_permutex2var_ps(v[0], picks, v[1]),
                      _mm512_permutex2var_ps(v[2], picks, v[3]));
}

TN_INLINE bool FN(is_near)(int64_t stride) { return stride > 0 && stride <= 16 && stride % 4 == 0; }
#endif

/* Does the start of a row whose operands have small gaps, and gives its length. */
TN_INLINE int64_t FN(by_near_vectors)(tn_op op, tn_block out, tn_block a, tn_block b,
                                      int64_t cols) {
    int64_t i = 0;
#if defined(__AVX512F__) && TN_WIDTH == 32
    if (cols < 64 || out.col_stride != 4 || !FN(is_near)(a.col_stride) ||
        !FN(is_near)(b.col_stride))
        return 0;
    for (; i + 16 < cols; i += 16) {
        const VEC x = FN(load_near)(a.data + i * a.col_stride, a.col_stride);
        const VEC y = FN(load_near)(b.data + i * b.col_stride, b.col_stride);
        FN(store)(out.data + i * 4, COMBINE(op, x, y));
    }
#else
    (void)op, (void)out, (void)a, (void)b, (void)cols;
#endif
    return i;
}

TN_INLINE void FN(by_elements)(tn_op op, tn_block out, tn_block a, tn_block b, int64_t rows,
                               int64_t cols) {
    const int64_t first = rows == 1 ? FN(by_near_vectors)(op, out, a, b, cols) : 0;
    for (int64_t r = 0; r < rows; r++) {
        char *to = out.data + r * out.row_stride;
        const char *x = a.data + r * a.row_stride, *y = b.data + r * b.row_stride;
#pragma GCC unroll 4
        for (int64_t i = first; i < cols; i++)
            *(REAL *)(to + i * out.col_stride) = COMBINE(op, *(const REAL *)(x + i * a.col_stride),
                                                         *(const REAL *)(y + i * b.col_stride));
    }
}

#define BLOCK_LOOP(name)                                                                    \
    static void FN(block_##name)(const tn_block *out, const tn_block *a, const tn_block *b, \
                                 int64_t rows, int64_t cols) {                              \
        const int64_t size = sizeof(REAL);                                                  \
        const bool dense = out->col_stride == size;                                         \
        if (dense && a->col_stride == size && b->col_stride == size)                        \
            FN(by_vectors)(TN_OP_##name, *out, *a, *b, rows, cols, 0);                      \
        else if (dense && !a->col_stride && b->col_stride == size)                          \
            FN(by_vectors)(TN_OP_##name, *out, *a, *b, rows, cols, 1);                      \
        else if (dense && a->col_stride == size && !b->col_stride)                          \
            FN(by_vectors)(TN_OP_##name, *out, *a, *b, rows, cols, 2);                      \
        else                                                                                \
            FN(by_elements)(TN_OP_##name, *out, *a, *b, rows, cols);                        \
    }
BLOCK_LOOP(add)
BLOCK_LOOP(subtract)
BLOCK_LOOP(multiply)
BLOCK_LOOP(divide)

#undef BLOCK_LOOP
#undef COMBINE
