#include "ops/quant/blocks.h"

#include "cpu/quant/quantize.h"
#include "ops/gemm/product_rules.h"
#include "ops/map/copy.h"

/* The type, and the shape of the elements that the blocks stand for. */
static tn_status read_blocks(const tn_block_type **type, int64_t *sizes, const char *op,
                             const tn_tensor *blocks, int code) {
    *type = tn_block_type_of(code);
    if (!*type) return tn_fail(TN_ERR_TYPE, "%s: GGUF type %d is not supported", op, code);
    const int last = blocks->ndim - 1;
    if (blocks->dtype != TN_UINT8 || last < 0 || blocks->sizes[last] % (*type)->bytes)
        return tn_fail(TN_ERR_VALUE, "%s: %s of shape %s is not rows of %s blocks", op,
                       tn_dtype_name(blocks->dtype), TN_SHAPE_TEXT(blocks), (*type)->name);
    tn_copy_sizes(sizes, blocks->sizes, last);
    sizes[last] = blocks->sizes[last] / (*type)->bytes * (*type)->elements;
    return TN_OK;
}

static bool is_real_float(tn_dtype dtype) {
    return tn_dtype_is_valid(dtype) && tn_is_inexact(dtype) && !tn_is_complex(dtype);
}

static tn_status widen(tn_tensor *y, const tn_block_type *type, const tn_tensor *blocks) {
    tn_tensor *packed;
    TN_TRY(tn_contiguous(&packed, blocks));
    const tn_status status = tn_backend_of(y)->blocks->dequantize(y, type, packed);
    tn_tensor_release(packed);
    return status;
}

tn_status tn_dequantize(tn_tensor **dst, const tn_tensor *blocks, int code, tn_dtype dtype) {
    static const char op[] = "dequantize";
    const tn_block_type *type;
    int64_t sizes[TN_MAX_DIMS];
    TN_TRY(read_blocks(&type, sizes, op, blocks, code));
    if (!is_real_float(dtype))
        return tn_fail(TN_ERR_TYPE, "%s: the dtype must be a real float, not %s", op,
                       tn_dtype_name(dtype));
    tn_tensor *y;
    TN_TRY(tn_result_begin(&y, op, *dst, dtype, blocks->ndim, sizes, true, 1, &blocks));
    return tn_result_end(dst, y, y->count ? widen(y, type, blocks) : TN_OK);
}

tn_status tn_quantize(tn_tensor **out, const tn_tensor *x, int code) {
    if (!tn_can_quantize(code))
        return tn_fail(TN_ERR_VALUE, "quantize: GGUF type %d cannot be written", code);
    const tn_block_type *type = tn_block_type_of(code);
    if (!is_real_float(x->dtype))
        return tn_fail(TN_ERR_TYPE, "quantize: x must be real floats, not %s",
                       tn_dtype_name(x->dtype));
    if (x->ndim == 0 || x->sizes[x->ndim - 1] % type->elements)
        return tn_fail(TN_ERR_VALUE,
                       "quantize: the rows of x %s are not whole %s blocks of %d elements",
                       TN_SHAPE_TEXT(x), type->name, type->elements);
    if (x->storage->device.type != TN_DEVICE_CPU)
        return tn_fail(TN_ERR_VALUE, "quantize: x must be on the CPU");
    int64_t sizes[TN_MAX_DIMS];
    tn_copy_sizes(sizes, x->sizes, x->ndim);
    sizes[x->ndim - 1] = sizes[x->ndim - 1] / type->elements * type->bytes;
    tn_tensor *packed, *blocks = NULL;
    TN_TRY(tn_contiguous(&packed, x));
    tn_status status = tn_tensor_new_beside(&blocks, x, TN_UINT8, x->ndim, sizes, NULL);
    if (status == TN_OK && x->count) status = tn_cpu_quantize(blocks, type, packed);
    tn_tensor_release(packed);
    return tn_result_end(out, blocks, status);
}

/* Products */

static const char linear[] = "linear";

/* Whether all the rows along t's last axis are evenly spaced; if so, they are `matrix`. */
static bool as_matrix(tn_matrix *matrix, const tn_tensor *t) {
    *matrix = tn_matrix_of(t, -1, t->ndim - 1);
    int64_t rows = 1;
    for (int d = t->ndim - 2; d >= 0; rows *= t->sizes[d--])
        if (rows == 1)
            matrix->row_stride = tn_byte_stride(t, d);
        else if (t->sizes[d] > 1 && tn_byte_stride(t, d) != rows * matrix->row_stride)
            return false;
    return true;
}

/* Makes `matrix` of t, or of a copy that the caller releases. */
static tn_status stage(tn_matrix *matrix, tn_storage **storage, tn_tensor **copy,
                       const tn_tensor *t, tn_dtype dtype) {
    const bool has_rows = t->sizes[t->ndim - 1] == 1 || t->strides[t->ndim - 1] == 1;
    if (t->dtype != dtype || !has_rows || !as_matrix(matrix, t)) {
        TN_TRY(tn_clone_as(copy, t, dtype));
        as_matrix(matrix, t = *copy);
    }
    matrix->col_stride = tn_itemsize(dtype);
    *storage = t->storage;
    return TN_OK;
}

/* A sum of no terms needs no weight. */
static tn_status multiply_empty(tn_tensor *c, const tn_block_call *call) {
    tn_tensor empty;
    tn_tensor_borrow(&empty, call->blocks);
    empty.sizes[0] = 0;
    empty.sizes[1] = c->sizes[c->ndim - 1];
    tn_tensor_refresh(&empty);
    return tn_product(&c, &(tn_product_call){.op = linear,
                                             .a = call->x,
                                             .b = &empty,
                                             .bias = call->options.bias,
                                             .residual = call->options.residual,
                                             .activation = call->options.activation,
                                             .options = {c->dtype, 1}});
}

static tn_status multiply(tn_tensor *c, const tn_block_call *call, const tn_block_type *type,
                          tn_dtype compute) {
    const tn_tensor *bias = call->options.bias, *residual = call->options.residual;
    const int64_t n = c->sizes[c->ndim - 1], k = call->x->sizes[c->ndim - 1];
    if (k == 0) return multiply_empty(c, call);
    const tn_matrix absent = {NULL, 0, 0, compute};
    tn_block_product product = {
        .gemm = {.m = c->count / n,
                 .n = n,
                 .k = k,
                 .c = {c->data, n * tn_itemsize(c->dtype), tn_itemsize(c->dtype), c->dtype},
                 .bias = bias ? tn_matrix_of(bias, -1, 0) : absent,
                 .residual = absent,
                 .scale = 1,
                 .activation = call->options.activation,
                 .compute = compute,
                 .storages = {[2] = c->storage, [4] = bias ? bias->storage : NULL}},
        .type = type,
        .backward = call->backward};
    tn_gemm *g = &product.gemm;
    tn_tensor *copies[3] = {NULL, NULL, NULL};
    tn_status status = stage(&g->a, &g->storages[0], &copies[0], call->x, compute);
    if (status == TN_OK) status = stage(&g->b, &g->storages[1], &copies[1], call->blocks, TN_UINT8);
    if (status == TN_OK && residual)
        status = stage(&g->residual, &g->storages[3], &copies[2], residual, residual->dtype);
    if (!call->backward) g->b = (tn_matrix){g->b.data, 1, g->b.row_stride, TN_UINT8};
    if (status == TN_OK) status = tn_backend_of(c)->blocks->multiply(&product);
    for (int i = 0; i < 3; i++) tn_tensor_release(copies[i]);
    return status;
}

tn_status tn_block_linear(tn_tensor **dst, const tn_block_call *asked) {
    const tn_block_type *type;
    int64_t weight[TN_MAX_DIMS], sizes[TN_MAX_DIMS];
    TN_TRY(read_blocks(&type, weight, linear, asked->blocks, asked->type));
    if (asked->blocks->ndim != 2)
        return tn_fail(TN_ERR_VALUE, "linear: weight must be (out, in), not %s",
                       TN_SIZES_TEXT(asked->blocks->ndim, weight));
    tn_block_call checked = *asked, *call = &checked;
    tn_tensor spread;
    const int64_t outputs = weight[call->backward];
    TN_TRY(tn_check_linear(&spread, call->x, outputs, weight[!call->backward], &call->options));
    tn_copy_sizes(sizes, call->x->sizes, call->x->ndim);
    sizes[call->x->ndim - 1] = outputs;
    tn_dtype given = tn_promote_with(tn_promote_with(call->x->dtype, call->options.bias),
                                     call->options.residual);
    if (!tn_is_inexact(given)) given = TN_FLOAT32;
    const tn_dtype dtype =
        call->options.dtype == TN_DTYPE_AUTO ? tn_widen_for(*dst, given) : call->options.dtype;
    if (!is_real_float(given) || !is_real_float(dtype))
        return tn_fail(TN_ERR_TYPE, "linear: a quantised weight needs real floats, not %s",
                       tn_dtype_name(is_real_float(given) ? dtype : given));
    TN_TRY(tn_check_activation(linear, call->options.activation, dtype));
    const tn_dtype compute = given == TN_FLOAT64 || dtype == TN_FLOAT64 ? TN_FLOAT64 : TN_FLOAT32;
    const tn_tensor *inputs[] = {call->x, call->blocks, call->options.bias, call->options.residual};
    if (call->options.residual) call->options.residual = &spread;
    tn_tensor *c;
    TN_TRY(tn_result_begin(&c, linear, *dst, dtype, call->x->ndim, sizes, true, 4, inputs));
    return tn_result_end(dst, c, c->count ? multiply(c, call, type, compute) : TN_OK);
}
