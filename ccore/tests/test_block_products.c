/* Products with blocks, against sums of the decoder's weights. The weights are an allocation of
 * their own at an odd address, so the sanitizers see its end. */
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "cpu/quant/block_product.h"
#include "cpu/quant/dequantize.h"

static uint32_t random_below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

/* Any bits, but with float16 factors between 1/2 and 2 in size. */
static void fill_blocks(char *blocks, const tn_block_type *type, int64_t count) {
    for (int64_t i = 0; i < count * type->bytes; i++) blocks[i] = (char)random_below(256);
    for (char *b = blocks; count--; b += type->bytes) {
        b[type->scale_at + 1] = (char)((b[type->scale_at + 1] & 0x87) | 0x38);
        b[type->bias_at + 1] = (char)((b[type->bias_at + 1] & 0x87) | 0x38);
    }
}

/* Whole numbers up to 127 times a power of two, with 127 among each 16: they need no rounding. */
static void fill_exactly(float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += 32) {
        const float step = ldexpf(1, -(int)random_below(4));
        for (int j = 0; j < 32; j++) x[i + j] = ((float)random_below(255) - 127) * step;
        x[i + random_below(16)] = 127 * step;
        x[i + 16 + random_below(16)] = -127 * step;
    }
}

static void multiply(float *y, const tn_block_type *type, float *x, char *blocks, int64_t m,
                     int64_t n, int64_t k) {
    const tn_block_product product = {
        .gemm = {m, n, k, .a = {(char *)x, 4 * k, 4, TN_FLOAT32},
                 .b = {blocks, 0, k / type->elements * type->bytes, TN_UINT8},
                 .c = {(char *)y, 4 * n, 4, TN_FLOAT32}, .scale = 1, .compute = TN_FLOAT32},
        .type = type};
    CHECK(tn_cpu_has_block_product(&product));
    CHECK_OK(tn_cpu_block_product(&product));
}

static void check_shape(const tn_block_type *type, int64_t m, int64_t n, int64_t k) {
    const int64_t count = n * k / type->elements;
    char *memory = malloc((size_t)(count * type->bytes + 1)), *blocks = memory + 1;
    float *w = malloc((size_t)(4 * n * k)), *x = malloc((size_t)(4 * m * k));
    float *y = malloc((size_t)(4 * m * n)), *alone = malloc((size_t)(4 * n));
    fill_blocks(blocks, type, count);
    fill_exactly(x, m * k);
    tn_widen_blocks((char *)w, TN_FLOAT32, type, blocks, count);
    multiply(y, type, x, blocks, m, n, k);
    int wrong = 0;
    for (int64_t i = 0; i < m * n; i++) {
        double sum = 0, size = 0;
        for (int64_t p = 0; p < k; p++) {
            const double term = (double)x[i / n * k + p] * w[i % n * k + p];
            sum += term, size += fabs(term);
        }
        wrong += !(fabs(y[i] - sum) <= 1e-6 * size);
    }
    if (wrong) fprintf(stderr, "%s, %d x %d x %d:\n", type->name, (int)m, (int)n, (int)k);
    CHECK(wrong == 0);
    multiply(alone, type, x + (m - 1) * k, blocks, 1, n, k);
    CHECK(memcmp(alone, y + (m - 1) * n, (size_t)(4 * n)) == 0);
    free(memory), free(w), free(x), free(y), free(alone);
}

static void test_each_type(void) {
    static const int codes[] = {TN_BLOCK_q4_0, TN_BLOCK_q4_1, TN_BLOCK_q5_0,
                                TN_BLOCK_q5_1, TN_BLOCK_q8_0, TN_BLOCK_iq4_nl,
                                TN_BLOCK_q4_k, TN_BLOCK_q5_k, TN_BLOCK_q6_k};
    for (size_t i = 0; i < sizeof codes / sizeof *codes; i++) {
        const tn_block_type *type = tn_block_type_of(codes[i]);
        for (int m = 1; m <= 14; m++) check_shape(type, m, m % 3 ? 33 + m : m, type->elements);
        check_shape(type, 13, 49, 768 + type->elements);
    }
}

int main(void) {
    run_test(test_each_type);
    return report();
}
