/* A device's matrix products. */
#ifndef TN_CORE_PRODUCT_BACKEND_H
#define TN_CORE_PRODUCT_BACKEND_H

#include "core/tensor.h"
#include "tensorn/gemm.h"

/* Strides are in bytes; any sign, or 0. An absent matrix has NULL data. */
typedef struct {
    char *data;
    int64_t row_stride, col_stride;
    tn_dtype dtype;
} tn_matrix;

/* The step in bytes along an axis of t; 0 if the axis is negative or has one element. */
static inline int64_t tn_byte_stride(const tn_tensor *t, int axis) {
    return axis < 0 || t->sizes[axis] == 1 ? 0 : t->strides[axis] * tn_itemsize(t->dtype);
}

static inline tn_matrix tn_matrix_of(const tn_tensor *t, int row_axis, int col_axis) {
    return (tn_matrix){t->data, tn_byte_stride(t, row_axis), tn_byte_stride(t, col_axis), t->dtype};
}

/* An activation as an operation of the op table, and its second operand if it takes one. */
static inline tn_op tn_activation_op(tn_activation activation) {
    static const tn_op ops[] = {
#define TN_ACTIVATION(name, op, ...) [TN_ACTIVATION_##name] = TN_OP_##op,
#include "tensorn/activation_table.h"
#undef TN_ACTIVATION
    };
    return ops[activation];
}

static inline double tn_activation_parameter(tn_activation activation) {
    static const double parameters[] = {
#define TN_ACTIVATION(name, op, parameter, ...) [TN_ACTIVATION_##name] = parameter,
#include "tensorn/activation_table.h"
#undef TN_ACTIVATION
    };
    return parameters[activation];
}

enum { TN_BATCH_OPERANDS = 5 };

/* c = activation(scale * a b + bias + residual), for a (m, k), b (k, n) and the rest (m, n). Only k
 * may be 0. Everything is computed in `compute`: float32, float64, a complex dtype, or for all
 * integers uint32 or uint64, which wrap and take no scale or activation. */
typedef struct {
    int64_t m, n, k;
    tn_matrix a, b, c, bias, residual;
    double scale;
    tn_activation activation;
    tn_dtype compute;
    /* What holds each operand, in the batch's order, for a device that tracks its memory. */
    tn_storage *storages[TN_BATCH_OPERANDS];
    /* If not 0, b is the first of some contiguous panels of the device's `panel_cols`, which are so
     * many bytes apart. They are real floats, k is not 0, and the scale is 1. */
    int64_t b_panel;
    bool conjugates; /* Of a. Only for the CPU, and a complex product with one result. */
} tn_gemm;

/* The axes over which a problem repeats, slowest first, and the bytes by which each moves the
 * operands, in the order that the problem gives. */
typedef struct {
    int ndim;
    int64_t count;
    struct {
        int64_t size, strides[TN_BATCH_OPERANDS];
    } axes[TN_MAX_DIMS];
} tn_batch;

static inline void tn_batch_offsets(int64_t *offsets, const tn_batch *batch, int64_t index) {
    for (int i = 0; i < TN_BATCH_OPERANDS; i++) offsets[i] = 0;
    for (int d = batch->ndim - 1; d >= 0; d--) {
        const int64_t outer = d ? index / batch->axes[d].size : 0;
        const int64_t position = index - outer * batch->axes[d].size;
        for (int i = 0; i < TN_BATCH_OPERANDS; i++)
            offsets[i] += position * batch->axes[d].strides[i];
        index = outer;
    }
}

/* A scale beyond this power of two, either way, may need sums in float64. */
enum { TN_MOST_SCALE_EXPONENT = 32 };

/* out = softmax(scale * q k^T + mask) v, for q (queries, width), k (keys, width), v (keys,
 * out_width) and mask (queries, keys), in float32 or float64. `keys` and `width` may be 0. */
typedef struct {
    int64_t queries, keys, width, out_width;
    tn_matrix q, k, v, out, mask;
    double scale;
    bool causal;
    tn_dtype compute;
    /* What holds each operand, in the batch's order, for a device that tracks its memory. */
    tn_storage *storages[TN_BATCH_OPERANDS];
    /* NULL, or contiguous (repeats, 2, queries) in `compute`: each query's greatest score, and its
     * sum of exp(score - greatest). Their logsumexp would lose the sum beside a large mask. */
    char *statistics;
} tn_attention_problem;

enum { TN_OF_OUT, TN_OF_Q, TN_OF_K, TN_OF_V, TN_OF_SCORES };

/* The gradients that go with an attention: that of `out` is given, and those of the others that are
 * present are written, in `compute` with contiguous rows. Each repeat has its own. */
typedef struct {
    tn_matrix of[TN_BATCH_OPERANDS];
    tn_storage *storages[TN_BATCH_OPERANDS];
    tn_batch batch; /* It has the axes of the attention's own. */
} tn_attention_gradients;

struct tn_product_backend {
    /* The batch moves a, b, c, residual and bias. */
    tn_status (*gemm)(const tn_gemm *gemm, const tn_batch *batch);
    /* The columns in a panel of a packed b; NULL if the device gains nothing from packing. */
    int64_t (*panel_cols)(tn_dtype dtype);
    /* The batch moves q, k, v, out and mask. */
    tn_status (*attention)(const tn_attention_problem *problem, const tn_batch *batch);
    /* For a problem with keys, whose `out` and statistics are what `attention` wrote. */
    tn_status (*attention_backward)(const tn_attention_problem *problem, const tn_batch *batch,
                                    const tn_attention_gradients *gradients);
    bool saves_statistics; /* If not, both of those get NULL for them. */
    /* y += alpha * x, for contiguous tensors of one size that do not overlap, both float32 or both
     * float64. Where it is NULL, an elementwise program does the work. */
    tn_status (*axpy)(tn_tensor *y, double alpha, const tn_tensor *x);
};

#endif
