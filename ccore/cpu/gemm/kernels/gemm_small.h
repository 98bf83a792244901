/* `small` and `stacked` of cpu/gemm/gemm_kernels.h, for gemm_template.h. */

/* A complex number has 2 `parts`, and those of a each weigh the rows of b. */
TN_INLINE void small_rows(int rows, int parts, const tn_gemm_block *block, const V *b,
                          const char *a, char *c, int64_t lanes) {
    V sums[4][2] = {{{0}}};
    for (int64_t p = 0; p < block->depth; p++, a += block->a.col_stride) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int q = 0; q < parts; q++) {
                const V x = broadcast(a + i * block->a.row_stride + q * SIZE);
                sums[i][q] = multiply_add(x, b[p], sums[i][q]);
            }
        }
    }
    UNROLL for (int i = 0; i < rows; i++, c += block->c_stride)
        store_some(c, parts == 2 ? add_turned(sums[i][0], sums[i][1]) : sums[i][0], lanes);
}

TN_INLINE void small_of(int parts, const tn_gemm_block *block) {
    const tn_block a = block->a, b = block->b;
    const bool dense = b.col_stride == parts * SIZE || block->cols == 1;
    for (int64_t j = 0; j < block->cols * parts; j += LANES) {
        const int64_t lanes = tn_min(block->cols * parts - j, LANES);
        V rows[TN_GEMM_SMALL];
        for (int64_t p = 0; p < block->depth; p++) {
            const char *from = b.data + p * b.row_stride + j / parts * b.col_stride;
            rows[p] = dense ? load_some(from, lanes) : (V){0};
            for (int64_t q = 0; !dense && q < lanes; q++)
                rows[p][q] = ((const T *)(from + q / parts * b.col_stride))[q % parts];
        }
        const char *from = a.data;
        char *c = block->c + j * SIZE;
        int64_t left = block->rows;
        for (; left >= 4; left -= 4, from += 4 * a.row_stride, c += 4 * block->c_stride)
            small_rows(4, parts, block, rows, from, c, lanes);
        for (; left; left--, from += a.row_stride, c += block->c_stride)
            small_rows(1, parts, block, rows, from, c, lanes);
    }
}

/* A row of b is one vector. With the depth known, they all stay in registers. */
TN_INLINE void shallow_stack(int parts, int depth, const tn_gemm_block *given,
                             tn_gemm_stack stack) {
    tn_block a = given->a, b = given->b, c = {given->c, given->c_stride, 0};
    const int64_t count = given->rows, lanes = given->cols * parts;
    for (; stack.count--; a.data += stack.a, b.data += stack.b, c.data += stack.c) {
        V rows[4];
        UNROLL for (int p = 0; p < depth; p++) rows[p] =
            load_some(b.data + p * b.row_stride, lanes);
        for (int64_t i = 0; i < count; i++) {
            V sums[2] = {{0}};
            UNROLL for (int p = 0; p < depth; p++) {
                const char *x = a.data + i * a.row_stride + p * a.col_stride;
                UNROLL for (int q = 0; q < parts; q++) {
                    sums[q] = multiply_add(broadcast(x + q * SIZE), rows[p], sums[q]);
                }
            }
            store_some(c.data + i * c.row_stride,
                       parts == 2 ? add_turned(sums[0], sums[1]) : sums[0], lanes);
        }
    }
}

TN_INLINE void stacked_of(int parts, tn_gemm_kernel one, const tn_gemm_block *given,
                          tn_gemm_stack stack) {
    const bool dense = given->b.col_stride == parts * SIZE || given->cols == 1;
    switch (dense && given->cols * parts <= LANES ? given->depth : 0) {
    case 2: shallow_stack(parts, 2, given, stack); return;
    case 3: shallow_stack(parts, 3, given, stack); return;
    case 4: shallow_stack(parts, 4, given, stack); return;
    }
    tn_gemm_block block = *given;
    for (; stack.count--; block.a.data += stack.a, block.b.data += stack.b, block.c += stack.c)
        one(&block);
}

#define DEFINE_SMALL(suffix, parts)                                                               \
    static TN_NOINLINE void small##suffix(const tn_gemm_block *block) { small_of(parts, block); } \
    static void stacked##suffix(const tn_gemm_block *block, const tn_gemm_stack *stack) {         \
        stacked_of(parts, small##suffix, block, *stack);                                          \
    }
DEFINE_SMALL(, 1)
#if IS_FLOAT
DEFINE_SMALL(_complex, 2)
#endif
