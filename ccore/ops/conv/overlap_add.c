/* A transposed convolution as one matrix product, which gives each pixel's patch of the result, and
 * the sum of those patches where they overlap. It reads the weights where they lie. */
#include "ops/conv/transposed.h"
#include "ops/conv/window.h"
#include "ops/gemm/product_rules.h"
#include "ops/rows/operands.h"

enum { MOST_LAYERS = 16, LEAST_WEIGHTS = 32768 };
enum { PATCH_BYTES = 16 << 20, MOST_PATCH_BYTES = 64 << 20 };

/* How many patches overlap along an axis. */
static int64_t layers_along(const tn_convolution *c, int axis) {
    return tn_ceil_div(c->weight->sizes[3 + axis], c->window.stride[axis]);
}

static double patch_bytes_of_image(const tn_convolution *c) {
    const int64_t *x = c->x->sizes;
    return (double)(x[2] * x[3] * tn_itemsize(c->compute)) * (double)(c->weight->count / x[1]);
}

bool tn_overlap_add_pays(const tn_convolution *c) {
    const int64_t *w = c->weight->sizes, *stride = c->window.stride;
    if (w[0] != 1 || !c->x->count || !c->weight->count ||
        !tn_fills_in_order(c->weight, (const int[]){0, 2, 1, 3, 4}) ||
        (c->compute != TN_FLOAT32 && c->compute != TN_FLOAT64) ||
        patch_bytes_of_image(c) > MOST_PATCH_BYTES ||
        layers_along(c, 0) * layers_along(c, 1) > MOST_LAYERS)
        return false;
    for (int axis = 0; axis < 2; axis++)
        if (c->window.dilation[axis] != 1 || c->window.padding[axis] < 0 ||
            stride[axis] > w[3 + axis])
            return false;
    /* Phases would leave lanes empty, or lay out weights that few pixels use. Against that, the
     * shorter the stride, the more it costs to add a patch. */
    const int64_t inputs = w[2], outputs = w[1], pixels = c->x->count / inputs, run = stride[1];
    if (outputs <= 8) return inputs * run >= 32 * outputs && (run > 1 || inputs >= 64);
    if (c->weight->count < LEAST_WEIGHTS) return false;
    if (run > 1 && w[3] == stride[0] && w[4] == run) return run >= 4 || pixels <= 4 * inputs;
    return (run > 1 ? 2 : 4) * pixels <= inputs * run;
}

int64_t tn_overlap_add_images(const tn_convolution *c) {
    return tn_max((int64_t)(PATCH_BYTES / patch_bytes_of_image(c)), 1);
}

/* Of a tensor without gaps. */
static void borrow_matrix(tn_tensor *view, const tn_tensor *t, int64_t rows, bool by_rows) {
    const int64_t cols = t->count / rows;
    tn_tensor_borrow(view, t);
    view->ndim = 2;
    view->sizes[0] = rows, view->sizes[1] = cols;
    view->strides[0] = by_rows ? cols : 1, view->strides[1] = by_rows ? 1 : rows;
    tn_tensor_refresh(view);
}

/* (N H W, K kH kW) */
static tn_status make_patches(tn_tensor **patches, const tn_convolution *c) {
    const tn_tensor *images = c->x;
    const int64_t *sizes = images->sizes;
    const bool is_planar = sizes[0] == 1 && images->contiguous;
    tn_tensor x, w, *turned = NULL;
    if (!is_planar && !tn_fills_in_order(images, (const int[]){0, 2, 3, 1}))
        TN_TRY(tn_new_images(&turned, images, images->dtype, sizes, 2, true));
    borrow_matrix(&x, turned ? turned : images, images->count / sizes[1], !is_planar);
    borrow_matrix(&w, c->weight, sizes[1], true);
    tn_status status = turned ? tn_copy(turned, images) : TN_OK;
    const tn_product_call call = {"conv_transpose", &x, &w, .options = {c->compute, 1}};
    if (status == TN_OK) status = tn_product(patches, &call);
    tn_tensor_release(turned);
    return status;
}

static tn_status add_to(tn_tensor *sums, const tn_tensor *terms) {
    return tn_elementwise(&sums, TN_OP_add,
                          (tn_operand[]){tn_operand_tensor(sums), tn_operand_tensor(terms)});
}

/* The parts of all patches that start at tap (u, v), and are a stride long each way, do not
 * overlap. They are added in one pass over (N, K, H, rows, W, columns). */
static tn_status add_layer(const tn_tensor *sums, const tn_tensor *patches, const tn_convolution *c,
                           int64_t u, int64_t v) {
    const int64_t *x = c->x->sizes, *w = c->weight->sizes, *stride = c->window.stride;
    const int64_t size = tn_itemsize(c->compute), patch = patches->sizes[1], row = sums->sizes[3];
    const int64_t sizes[] = {
        x[0], w[1], x[2], tn_min(stride[0], w[3] - u), x[3], tn_min(stride[1], w[4] - v)};
    const int64_t apart[] = {
        sums->strides[0], sums->strides[1], stride[0] * row, row, stride[1], 1};
    const int64_t taken[] = {x[2] * x[3] * patch, w[3] * w[4], x[3] * patch, w[4], patch, 1};
    tn_tensor to, from;
    tn_tensor_borrow(&to, sums);
    tn_tensor_borrow(&from, patches);
    to.ndim = from.ndim = 6;
    for (int d = 0; d < 6; d++) {
        to.sizes[d] = from.sizes[d] = sizes[d];
        to.strides[d] = apart[d], from.strides[d] = taken[d];
    }
    to.data += (u * row + v) * size;
    from.data += (u * w[4] + v) * size;
    tn_tensor_refresh(&to);
    tn_tensor_refresh(&from);
    return add_to(&to, &from);
}

static tn_status start_with_bias(tn_tensor *sums, const tn_tensor *bias) {
    if (!bias) return tn_fill(sums, tn_operand_int(0));
    tn_tensor planes;
    tn_tensor_borrow(&planes, bias);
    tn_insert_axis(&planes, 1, 1, 0);
    tn_insert_axis(&planes, 1, 1, 0);
    return tn_copy(sums, &planes);
}

/* Drops the padding, and gives the rest its residual and its activation. */
static tn_status finish(const tn_convolution *c, const tn_tensor *sums) {
    tn_tensor inner, *kept = &inner;
    tn_tensor_borrow(kept, sums);
    for (int axis = 0; axis < 2; axis++) {
        kept->data += c->window.padding[axis] * kept->strides[2 + axis] * tn_itemsize(c->compute);
        kept->sizes[2 + axis] = c->y->sizes[2 + axis];
    }
    tn_tensor_refresh(kept);
    if (c->residual) TN_TRY(add_to(kept, c->residual));
    const tn_operand operands[] = {tn_operand_tensor(kept),
                                   tn_operand_float(tn_activation_parameter(c->activation))};
    if (c->activation) TN_TRY(tn_elementwise(&kept, tn_activation_op(c->activation), operands));
    return tn_copy(c->y, kept);
}

tn_status tn_overlap_add(const tn_convolution *c) {
    const int64_t *w = c->weight->sizes, *stride = c->window.stride;
    int64_t sizes[4] = {c->y->sizes[0], c->y->sizes[1]};
    for (int axis = 0; axis < 2; axis++)
        sizes[2 + axis] = tn_max((c->x->sizes[2 + axis] - 1) * stride[axis] + w[3 + axis],
                                 c->window.padding[axis] + c->y->sizes[2 + axis]);
    tn_tensor *patches = NULL, *sums = NULL;
    tn_status status = make_patches(&patches, c);
    if (status == TN_OK) status = tn_tensor_new_beside(&sums, c->y, c->compute, 4, sizes, NULL);
    if (status == TN_OK) status = start_with_bias(sums, c->bias);
    for (int64_t u = 0; u < w[3]; u += stride[0])
        for (int64_t v = 0; v < w[4] && status == TN_OK; v += stride[1])
            status = add_layer(sums, patches, c, u, v);
    if (status == TN_OK) status = finish(c, sums);
    tn_tensor_release(patches);
    tn_tensor_release(sums);
    return status;
}
