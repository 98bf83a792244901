/* Matrix products and the layers built on them. `dst` is as in ops.h. Operands may have any strides
 * and dtypes. Low-precision floats are summed in float32, and the result is rounded once. */
#ifndef TENSORN_GEMM_H
#define TENSORN_GEMM_H

#include "tensorn/ops.h"

/* Which code multiplies matrices on the CPU. The choice holds for the whole process. */
typedef enum {
    TN_GEMM_AUTO,   /* By fixed rules of dtype and shape; native where OpenBLAS cannot be loaded. */
    TN_GEMM_NATIVE, /* Gives the same bits for any thread count. */
    TN_GEMM_OPENBLAS /* For the dtypes that it has; the others stay native. */
} tn_gemm_backend;

TN_API tn_gemm_backend tn_get_gemm_backend(void);
/* TN_GEMM_OPENBLAS loads the library, and fails with TN_ERR_DEVICE if it cannot. */
TN_API tn_status tn_set_gemm_backend(tn_gemm_backend backend);

/* Names the shared library of the scipy-openblas32 package, which is opened on first use. Once a
 * library is loaded, this does nothing. */
TN_API tn_status tn_set_openblas_path(const char *path);

/* Applied to a layer's result before it is rounded. The two with a parameter take its default: a
 * slope of 0.01, and an alpha of 1. Integer results take only relu, complex ones none. */
typedef enum {
    TN_ACTIVATION_NONE,
#define TN_ACTIVATION(name, ...) TN_ACTIVATION_##name,
#include "tensorn/activation_table.h"
#undef TN_ACTIVATION
    TN_ACTIVATION_COUNT_
} tn_activation;

typedef struct {
    tn_dtype dtype; /* Of the result, or TN_DTYPE_AUTO. Sums are at least as wide. */
    double scale;   /* Multiplies the sums before they are rounded; 1 for an integer result. */
} tn_matmul_options;

/* As NumPy's matmul: leading axes broadcast, and a vector is a row on the left and a column on the
 * right. NULL options are {TN_DTYPE_AUTO, 1}. */
TN_API tn_status tn_matmul(tn_tensor **dst, const tn_tensor *a, const tn_tensor *b,
                           const tn_matmul_options *options);

/* activation(x weight^T + bias) for x (..., in), weight (out, in) and bias (out,) or NULL. */
TN_API tn_status tn_linear(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                           const tn_tensor *bias, tn_activation activation);

typedef struct {
    const tn_tensor *bias;     /* (out,) or NULL. */
    const tn_tensor *residual; /* Broadcasts to the result's shape; or NULL. */
    tn_activation activation;
    tn_dtype dtype; /* Of the result, or TN_DTYPE_AUTO. Sums are at least as wide. */
} tn_linear_options;

/* activation(x weight^T + bias + residual). */
TN_API tn_status tn_linear_with(tn_tensor **dst, const tn_tensor *x, const tn_tensor *weight,
                                const tn_linear_options *options);

typedef struct {
    const tn_tensor *mask; /* Bool (true attends) or added to the scores; or NULL. */
    bool causal;           /* The last query lines up with the last key. */
    bool has_scale;        /* Without one, scores are divided by the root of the width. */
    double scale;
} tn_attention_options;

/* softmax(scale q k^T + mask) v on (..., heads, length, width), in memory linear in the lengths.
 * With fewer key heads, each serves a run of query heads. A query that sees no key gives zeros.
 * NULL options are all zero. */
TN_API tn_status tn_attention(tn_tensor **dst, const tn_tensor *q, const tn_tensor *k,
                              const tn_tensor *v, const tn_attention_options *options);

/* Each of these is one pass over memory. The first two give relu(a + b) and a * b + c, and the
 * third adds alpha * x to y, which has x's shape. */
TN_API tn_status tn_add_relu(tn_tensor **dst, tn_operand a, tn_operand b);
TN_API tn_status tn_mul_add(tn_tensor **dst, tn_operand a, tn_operand b, tn_operand c);
TN_API tn_status tn_axpy(tn_tensor *y, tn_operand alpha, const tn_tensor *x);

/* gamma * (x - mean) / sqrt(var + eps) + beta in one pass, for x (N, C, ...) and the rest (C,). */
TN_API tn_status tn_batch_norm(tn_tensor **dst, const tn_tensor *x, const tn_tensor *gamma,
                               const tn_tensor *beta, const tn_tensor *mean, const tn_tensor *var,
                               double eps);

#endif
