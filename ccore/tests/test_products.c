/* Products through the C interface, against nested loops. Values are small whole numbers, so every
 * result is exact; every operand has an allocation of its own, so the sanitizers see its ends. */
#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "core/tensor.h"
#include "ops/gemm/contract.h"
#include "tensorn/conv.h"

static uint32_t random_below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 33) % bound;
}

static tn_tensor *allocate(tn_dtype dtype, int ndim, const int64_t *sizes) {
    size_t nbytes = tn_dtype_size(dtype);
    for (int d = 0; d < ndim; d++) nbytes *= (size_t)sizes[d];
    void *data = malloc(nbytes);
    tn_storage *storage = NULL;
    tn_tensor *t = NULL;
    CHECK_OK(tn_storage_wrap(&storage, data, nbytes, true, free, data));
    CHECK_OK(tn_tensor_from_storage(&t, storage, dtype, ndim, sizes, NULL, 0));
    tn_storage_release(storage);
    return t;
}

static tn_tensor *random_doubles(int ndim, const int64_t *sizes) {
    tn_tensor *t = allocate(TN_FLOAT64, ndim, sizes);
    for (int64_t i = 0; i < t->count; i++) ((double *)t->data)[i] = random_below(5) - 2.0;
    return t;
}

static const double *doubles(const tn_tensor *t) { return (const double *)t->data; }

/* A copy in another dtype; of a matrix, optionally column-major. */
static tn_tensor *converted(const tn_tensor *src, tn_dtype dtype, bool by_columns) {
    tn_tensor *copy = allocate(dtype, src->ndim, src->sizes);
    if (by_columns) {
        copy->strides[0] = 1;
        copy->strides[1] = copy->sizes[0];
        tn_tensor_refresh(copy);
    }
    CHECK_OK(tn_copy(copy, src));
    return copy;
}

#define RELEASE(...)                                                                              \
    do {                                                                                          \
        tn_tensor *all_[] = {__VA_ARGS__};                                                        \
        for (size_t i_ = 0; i_ < sizeof all_ / sizeof all_[0]; i_++) tn_tensor_release(all_[i_]); \
    } while (0)

static bool equals(const tn_tensor *got, const tn_tensor *want, double tolerance) {
    if (!got || !tn_has_shape(got, want->ndim, want->sizes)) return false;
    tn_tensor *rounded = converted(want, got->dtype, false);
    tn_tensor *x = converted(got, TN_FLOAT64, false), *y = converted(rounded, TN_FLOAT64, false);
    bool same = true;
    for (int64_t i = 0; i < x->count; i++) same &= fabs(doubles(x)[i] - doubles(y)[i]) <= tolerance;
    RELEASE(rounded, x, y);
    return same;
}

static const tn_dtype dtypes[] = {TN_FLOAT32, TN_FLOAT64, TN_BFLOAT16,  TN_FLOAT16,
                                  TN_INT16,   TN_INT64,   TN_COMPLEX64, TN_FLOAT8_E5M2};
enum { DTYPES = sizeof dtypes / sizeof dtypes[0] };

static void matmul_agrees_with_loops(void) {
    static const int64_t shapes[][3] = {{3, 3, 3},      {1, 1, 77},    {1, 70, 37},   {70, 1, 37},
                                        {3, 37, 530},   {9, 21, 300},  {29, 67, 530}, {64, 32, 32},
                                        {5, 300, 1},    {2, 2, 33001}, {7, 5, 0},     {55, 130, 19},
                                        {11, 261, 131}, {259, 6, 140}};
    for (size_t s = 0; s < sizeof shapes / sizeof shapes[0]; s++) {
        const int64_t m = shapes[s][0], n = shapes[s][1], k = shapes[s][2];
        tn_tensor *a = random_doubles(2, SIZES(m, k)), *b = random_doubles(2, SIZES(k, n));
        tn_tensor *want = allocate(TN_FLOAT64, 2, SIZES(m, n));
        for (int64_t i = 0; i < m * n; i++) {
            double sum = 0;
            for (int64_t p = 0; p < k; p++)
                sum += doubles(a)[i / n * k + p] * doubles(b)[p * n + i % n];
            ((double *)want->data)[i] = sum;
        }
        for (int variant = 0; variant < 4 * DTYPES; variant++) {
            tn_tensor *x = converted(a, dtypes[variant / 4], variant & 1);
            tn_tensor *y = converted(b, dtypes[variant / 4], variant & 2), *got = NULL;
            CHECK_OK(tn_matmul(&got, x, y, NULL));
            CHECK(equals(got, want, 0));
            RELEASE(x, y, got);
        }
        RELEASE(a, b, want);
    }
}

static void convolution_agrees_with_loops(void) {
    for (int round = 0; round < 6 * DTYPES; round++) {
        /* Winograd's method takes wide layers, and depthwise ones have a path of their own. */
        const bool wide = round / DTYPES == 0, depthwise = round / DTYPES == 1;
        const int64_t groups = wide ? 1 : 1 + random_below(depthwise ? 40 : 3);
        const int64_t in = depthwise ? 1 : (wide ? 33 : 1) + random_below(3);
        const int64_t out = depthwise ? 1 : (wide ? 32 : 1) + random_below(8);
        const int64_t height = (wide ? 9 : 3) + random_below(9),
                      width = (wide ? 9 : 3) + random_below(40);
        const int64_t stride = wide ? 1 : 1 + random_below(3), padding = random_below(3);
        const int64_t rows = (height + 2 * padding - 3) / stride + 1;
        const int64_t cols = (width + 2 * padding - 3) / stride + 1;
        tn_tensor *x = random_doubles(3, SIZES(groups * in, height, width));
        tn_tensor *w = random_doubles(4, SIZES(groups * out, in, 3, 3));
        tn_tensor *want = allocate(TN_FLOAT64, 3, SIZES(groups * out, rows, cols));
        for (int64_t at = 0; at < want->count; at++) {
            const int64_t channel = at / (rows * cols);
            double sum = 0;
            for (int64_t tap = 0; tap < in * 9; tap++) {
                const int64_t i = at / cols % rows * stride + tap / 3 % 3 - padding;
                const int64_t j = at % cols * stride + tap % 3 - padding;
                if (i >= 0 && i < height && j >= 0 && j < width)
                    sum += doubles(w)[channel * in * 9 + tap] *
                           doubles(x)[((channel / out * in + tap / 9) * height + i) * width + j];
            }
            ((double *)want->data)[at] = sum;
        }
        tn_tensor *image = converted(x, dtypes[round % DTYPES], false);
        tn_tensor *filters = converted(w, dtypes[round % DTYPES], false), *got = NULL;
        const tn_conv_options options = {.window = {{stride, stride}, {padding, padding}, {1, 1}},
                                         .groups = groups};
        CHECK_OK(tn_conv2d(&got, image, filters, NULL, &options));
        CHECK(equals(got, want, 0));
        RELEASE(x, w, want, image, filters, got);
    }
}

/* With a scale of 0, a causal query gives the mean of the values up to its own. */
static void causal_attention_averages_a_prefix(void) {
    for (int64_t length = 1; length < 300; length = 3 * length + 1) {
        tn_tensor *v = random_doubles(2, SIZES(length, 19)),
                  *want = converted(v, TN_FLOAT64, false);
        double *means = (double *)want->data;
        for (int64_t i = 19; i < want->count; i++) means[i] += means[i - 19];
        for (int64_t i = 0; i < want->count; i++) means[i] /= (double)(i / 19 + 1);
        for (int d = 0; d < 3; d++) {
            tn_tensor *x = converted(v, dtypes[d], d == 1), *got = NULL;
            CHECK_OK(tn_attention(&got, x, x, x, &(tn_attention_options){NULL, true, true, 0}));
            CHECK(equals(got, want, d == 2 ? 0.01 : 1e-6));
            RELEASE(x, got);
        }
        RELEASE(v, want);
    }
}

static void pooling_finds_each_maximum(void) {
    tn_tensor *x = random_doubles(3, SIZES(2, 9, 21)), *got = NULL, *indices = NULL;
    const tn_pooling_options options = {.kernel = {3, 3}, .window = {{2, 2}, {1, 1}, {1, 1}}};
    CHECK_OK(tn_max_pool2d(&got, &indices, x, &options));
    CHECK(tn_has_shape(got, 3, SIZES(2, 5, 11)));
    for (int64_t at = 0; at < 2 * 55; at++) {
        const double *image = doubles(x) + at / 55 * 9 * 21;
        double most = -INFINITY;
        for (int64_t tap = 0; tap < 9; tap++) {
            const int64_t i = at % 55 / 11 * 2 + tap / 3 - 1, j = at % 11 * 2 + tap % 3 - 1;
            if (i >= 0 && i < 9 && j >= 0 && j < 21) most = fmax(most, image[i * 21 + j]);
        }
        CHECK(doubles(got)[at] == most && image[((int64_t *)indices->data)[at]] == most);
    }
    RELEASE(x, got, indices);
}

/* One operand is summed first and one is copied, since their shared axes are in opposite orders. */
static void contraction_agrees_with_loops(void) {
    tn_tensor *a = random_doubles(3, SIZES(5, 3, 4)), *b = random_doubles(4, SIZES(2, 7, 4, 3));
    tn_tensor *want = allocate(TN_FLOAT64, 2, SIZES(7, 5)), *got = NULL;
    for (int at = 0; at < 35; at++) {
        double sum = 0;
        for (int p = 0; p < 24; p++)
            sum += doubles(a)[at % 5 * 12 + p % 3 * 4 + p / 3 % 4] *
                   doubles(b)[(p / 12 * 7 + at / 5) * 12 + p % 12];
        ((double *)want->data)[at] = sum;
    }
    const uint8_t *labels[] = {(const uint8_t *)"ijk", (const uint8_t *)"slkj",
                               (const uint8_t *)"li"};
    CHECK_OK(tn_contract(
        &got,
        &(tn_contraction){"einsum", {a, b}, {labels[0], labels[1]}, 2, labels[2], TN_FLOAT64}));
    CHECK(equals(got, want, 0));
    RELEASE(a, b, want, got);
}

static void fused_chains_agree_with_loops(void) {
    tn_tensor *x = random_doubles(2, SIZES(3, 37)), *y = random_doubles(2, SIZES(3, 37));
    tn_tensor *v = random_doubles(1, SIZES(37)), *before = converted(y, TN_FLOAT64, false);
    tn_tensor *relu = NULL, *sum = NULL, *normed = NULL;
    CHECK_OK(tn_add_relu(&relu, tn_operand_tensor(x), tn_operand_tensor(y)));
    CHECK_OK(tn_mul_add(&sum, tn_operand_tensor(x), tn_operand_int(3), tn_operand_tensor(y)));
    CHECK_OK(tn_batch_norm(&normed, x, v, v, v, v, 3));
    CHECK_OK(tn_axpy(y, tn_operand_int(3), x));
    for (int i = 0; relu && sum && normed && i < 3 * 37; i++) {
        const double p = doubles(x)[i], q = doubles(before)[i], s = doubles(v)[i % 37];
        CHECK(doubles(relu)[i] == fmax(p + q, 0));
        CHECK(doubles(sum)[i] == 3 * p + q && doubles(y)[i] == 3 * p + q);
        CHECK(fabs(doubles(normed)[i] - (s * (p - s) / sqrt(s + 3) + s)) < 1e-14);
    }
    RELEASE(x, y, v, before, relu, sum, normed);
}

static void failures_leave_the_destination_alone(void) {
    tn_tensor *a = random_doubles(2, SIZES(2, 3)), *got = NULL;
    CHECK_FAILS(tn_matmul(&got, a, a, NULL), TN_ERR_VALUE, "has 3 columns");
    CHECK_FAILS(tn_linear(&got, a, a, NULL, (tn_activation)99), TN_ERR_VALUE, "not an activation");
    CHECK_FAILS(tn_conv_transpose2d(&got, a, a, NULL, NULL), TN_ERR_VALUE, "(N, C, H, W)");
    CHECK_FAILS(tn_set_gemm_backend(TN_GEMM_OPENBLAS), TN_ERR_DEVICE, "was not found");
    CHECK(!got && tn_get_gemm_backend() == TN_GEMM_AUTO);
    RELEASE(a);
}

int main(void) {
    run_test(matmul_agrees_with_loops);
    run_test(convolution_agrees_with_loops);
    run_test(causal_attention_averages_a_prefix);
    run_test(pooling_finds_each_maximum);
    run_test(contraction_agrees_with_loops);
    run_test(fused_chains_agree_with_loops);
    run_test(failures_leave_the_destination_alone);
    return report();
}
