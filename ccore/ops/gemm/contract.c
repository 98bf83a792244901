/* A contraction of two operands becomes a strided batch of matrix products, and an operand is
 * copied only if its axes do not step evenly. Where the matrices would have no depth, or be lone
 * numbers, it is an elementwise program instead. */
#include "ops/gemm/contract.h"

#include "ops/gemm/fused.h"
#include "ops/gemm/product_rules.h"
#include "ops/reduce/reduce.h"

/* The three tensors of a product, and the sets of them that a label can be in. */
enum { A, B, C, SIDES };
enum {
    ROWS = 1 << A | 1 << C,
    COLS = 1 << B | 1 << C,
    DEPTH = 1 << A | 1 << B,
    BATCH = ROWS | COLS
};

/* A label. Its strides are in elements, and mean nothing for the sides that it is not in. */
typedef struct {
    int64_t size, strides[SIDES];
    unsigned sides;
} axis;

/* Some labels, slowest first. */
typedef struct {
    int count;
    axis *axes[2 * TN_MAX_DIMS];
} group;

typedef struct {
    const tn_contraction *call;
    const tn_tensor *tensors[SIDES];
    tn_tensor *owned[SIDES];
    int count;
    axis axes[2 * TN_MAX_DIMS];
    axis *result[TN_MAX_DIMS];
    int64_t sizes[TN_MAX_DIMS]; /* Of the result. */
    bool empty;
} contractor;

/* A label of size 1 is in no side. */
static void read_labels(contractor *c) {
    const tn_contraction *call = c->call;
    uint8_t places[TN_LABELS] = {0}; /* Counted from 1. */
    c->count = 0;
    c->empty = false;
    for (int side = A; side <= B && call->operands[side]; side++) {
        const tn_tensor *t = call->operands[side];
        c->empty |= t->count == 0;
        for (int d = 0; d < t->ndim; d++) {
            uint8_t *place = &places[call->labels[side][d]];
            if (!*place) c->axes[(*place = (uint8_t)++c->count) - 1] = (axis){.size = 1};
            if (t->sizes[d] == 1) continue;
            axis *x = &c->axes[*place - 1];
            x->size = t->sizes[d];
            x->strides[side] += t->strides[d];
            x->sides |= 1u << side;
        }
    }
    for (int d = 0; d < call->ndim; d++) {
        axis *x = c->result[d] = &c->axes[places[call->result_labels[d]] - 1];
        c->sizes[d] = x->size;
        if (x->sides) x->sides |= 1u << C;
    }
}

/* Appends the labels that are in exactly these sides, in the result's order if it has them. */
static int gather(group *g, contractor *c, unsigned sides) {
    const bool kept = sides >> C;
    for (int i = 0; i < (kept ? c->call->ndim : c->count); i++) {
        axis *x = kept ? c->result[i] : &c->axes[i];
        if (x->sides == sides) g->axes[g->count++] = x;
    }
    return g->count;
}

static void gather_result(group *g, const contractor *c) {
    for (g->count = 0; g->count < c->call->ndim; g->count++)
        g->axes[g->count] = c->result[g->count];
}

static void append(group *g, const group *more) {
    for (int i = 0; i < more->count; i++) g->axes[g->count++] = more->axes[i];
}

static void sort_as_in_memory(group *g, int side) {
    for (int i = 1; i < g->count; i++) {
        axis *x = g->axes[i];
        int j = i;
        for (; j && tn_abs(g->axes[j - 1]->strides[side]) < tn_abs(x->strides[side]); j--)
            g->axes[j] = g->axes[j - 1];
        g->axes[j] = x;
    }
}

/* Whether the labels step through a side as one axis would. */
static bool merges(const group *g, int side) {
    for (int i = 1; i < g->count; i++)
        if (g->axes[i - 1]->strides[side] != g->axes[i]->size * g->axes[i]->strides[side])
            return false;
    return true;
}

/* Borrows a side with one axis for each label, of size 1 for those that it lacks. */
static void borrow_side(tn_tensor *view, const contractor *c, int side, const group *g) {
    tn_tensor_borrow(view, c->tensors[side]);
    view->ndim = g->count;
    for (int d = 0; d < g->count; d++) {
        const bool present = g->axes[d]->sides >> side & 1;
        view->sizes[d] = present ? g->axes[d]->size : 1;
        view->strides[d] = present ? g->axes[d]->strides[side] : 0;
    }
    tn_tensor_refresh(view);
}

/* Makes `t`, whose axes are the labels of g, a side. */
static void set_side(contractor *c, int side, const tn_tensor *t, const group *g) {
    c->tensors[side] = t;
    for (int d = 0; d < g->count; d++) g->axes[d]->strides[side] = t->strides[d];
}

static void own_side(contractor *c, int side, tn_tensor *t, const group *g) {
    tn_tensor_release(c->owned[side]);
    set_side(c, side, c->owned[side] = t, g);
}

/* Programs */

/* The product of the sides from `first` to `last`, on the labels of g, summed over all but the
 * first `kept` of them. */
static tn_status run_program(tn_tensor **dst, const contractor *c, int first, int last,
                             const group *g, int kept, tn_dtype dtype) {
    const char *op = c->call->op;
    if (g->count > TN_MAX_DIMS)
        return tn_fail(TN_ERR_VALUE, "%s: a step has over %d labels", op, TN_MAX_DIMS);
    tn_tensor views[2];
    tn_term terms[2] = {0};
    tn_program program;
    tn_build_start(&program);
    for (int side = first; side <= last; side++) {
        tn_term *term = &terms[side - first];
        borrow_side(&views[side], c, side, g);
        TN_TRY(tn_build_operand(term, &program, &(tn_operand){.tensor = &views[side]}, op));
        *term = tn_term_of_step(tn_step_cast(&program, term->step, tn_compute_dtype(dtype)), dtype);
    }
    tn_term value = terms[0];
    if (first < last) TN_TRY(tn_build_op(&value, &program, TN_OP_multiply, terms));
    if (kept == g->count) return tn_run_term(dst, &program, value, op);
    value.dtype = tn_compute_dtype(dtype); /* Only the sum is rounded. */
    int axes[TN_MAX_DIMS];
    for (int d = kept; d < g->count; d++) axes[d - kept] = d;
    return tn_reduce_term(dst, TN_REDUCE_SUM, &program, value,
                          &(tn_reduce_options){g->count - kept, axes, false, dtype, 0});
}

/* Sums an operand over the labels that it alone has. */
static tn_status sum_own_labels(contractor *c, int side) {
    group own, all;
    own.count = all.count = 0;
    if (!gather(&own, c, 1u << side)) return TN_OK;
    for (int i = 0; i < c->count; i++)
        if (c->axes[i].sides >> side & 1 && c->axes[i].sides != 1u << side)
            all.axes[all.count++] = &c->axes[i];
    const int kept = all.count;
    append(&all, &own);
    tn_tensor *sums = NULL;
    TN_TRY(run_program(&sums, c, side, side, &all, kept, tn_compute_dtype(c->call->dtype)));
    all.count = kept;
    own_side(c, side, sums, &all);
    return TN_OK;
}

static tn_status contract_one(tn_tensor **dst, contractor *c) {
    group all;
    gather_result(&all, c);
    const int kept = all.count;
    if (gather(&all, c, 1 << A) > kept || *dst || c->tensors[A]->dtype != c->call->dtype)
        return run_program(dst, c, A, A, &all, kept, c->call->dtype);
    tn_tensor view;
    borrow_side(&view, c, A, &all);
    return tn_tensor_own(dst, &view);
}

/* Matrix products */

typedef struct {
    group batch, rows, cols, depth;
} grouping;

/* Copies an operand unless both of its groups merge. Its fastest group stays the fastest. */
static tn_status make_matrices(contractor *c, int side, const group *batch, const group *free,
                               const group *depth) {
    if (merges(free, side) && merges(depth, side)) return TN_OK;
    const bool deep_first = free->count && tn_abs(free->axes[free->count - 1]->strides[side]) == 1;
    group all = *batch;
    append(&all, deep_first ? depth : free);
    append(&all, deep_first ? free : depth);
    tn_tensor view, *copy;
    borrow_side(&view, c, side, &all);
    TN_TRY(tn_clone(&copy, &view));
    own_side(c, side, copy, &all);
    return TN_OK;
}

static void borrow_matrices(tn_tensor *view, const contractor *c, int side, const group *batch,
                            const group *rows, const group *cols) {
    borrow_side(view, c, side, batch);
    for (int k = 0; k < 2; k++, view->ndim++) {
        const group *g = k ? cols : rows;
        view->sizes[view->ndim] = 1;
        for (int i = 0; i < g->count; i++) view->sizes[view->ndim] *= g->axes[i]->size;
        view->strides[view->ndim] = g->count ? g->axes[g->count - 1]->strides[side] : 0;
    }
    tn_tensor_refresh(view);
}

/* Whether the result, with the strides that its labels now have, is matrices with a unit step. */
static bool takes_matrices(const grouping *g) {
    if (!merges(&g->rows, C) || !merges(&g->cols, C)) return false;
    return (g->rows.count && g->rows.axes[g->rows.count - 1]->strides[C] == 1) ||
           (g->cols.count && g->cols.axes[g->cols.count - 1]->strides[C] == 1) || !g->batch.count;
}

/* Leaves in tensors[C] the destination if the product can go there, else a new tensor. */
static tn_status choose_result(contractor *c, const grouping *g, tn_tensor *dst) {
    const tn_contraction *call = c->call;
    group result;
    gather_result(&result, c);
    if (dst) {
        set_side(c, C, dst, &result);
        if (takes_matrices(g)) return TN_OK;
    }
    for (int64_t d = call->ndim - 1, stride = 1; d >= 0; stride *= c->sizes[d--])
        c->result[d]->strides[C] = stride;
    int order[TN_MAX_DIMS];
    const bool row_major = takes_matrices(g);
    if (!row_major) {
        group all = g->batch;
        append(&all, &g->rows);
        append(&all, &g->cols);
        gather(&all, c, 0);
        int placed = 0;
        for (int i = 0; i < all.count; i++)
            for (int d = 0; d < call->ndim; d++)
                if (c->result[d] == all.axes[i]) order[placed++] = d;
    }
    tn_tensor *fresh;
    TN_TRY(tn_tensor_new_beside(&fresh, call->operands[A], call->dtype, call->ndim, c->sizes,
                                row_major ? NULL : order));
    own_side(c, C, fresh, &result);
    return TN_OK;
}

static tn_status multiply(tn_tensor **dst, contractor *c, grouping *g) {
    const tn_contraction *call = c->call;
    if (g->batch.count > TN_MAX_DIMS - 2)
        return tn_fail(TN_ERR_VALUE, "%s: a step has over %d batch labels", call->op,
                       TN_MAX_DIMS - 2);
    if (!merges(&g->rows, A)) sort_as_in_memory(&g->rows, A);
    if (!merges(&g->cols, B)) sort_as_in_memory(&g->cols, B);
    sort_as_in_memory(&g->depth, c->tensors[A]->count >= c->tensors[B]->count ? A : B);
    TN_TRY(choose_result(c, g, *dst));
    TN_TRY(make_matrices(c, A, &g->batch, &g->rows, &g->depth));
    TN_TRY(make_matrices(c, B, &g->batch, &g->cols, &g->depth));

    tn_tensor a, b, matrices, *target = &matrices;
    borrow_matrices(&a, c, A, &g->batch, &g->rows, &g->depth);
    borrow_matrices(&b, c, B, &g->batch, &g->depth, &g->cols);
    borrow_matrices(target, c, C, &g->batch, &g->rows, &g->cols);
    TN_TRY(tn_product(&target, &(tn_product_call){
                                   .op = call->op, .a = &a, .b = &b, .options = {call->dtype, 1}}));
    tn_tensor *fresh = c->owned[C];
    c->owned[C] = NULL;
    return fresh ? tn_result_end(dst, fresh, TN_OK) : TN_OK;
}

/* Whether a batch of dot products is better done as one: they are long and contiguous. */
static bool has_long_dots(grouping *g) {
    sort_as_in_memory(&g->depth, A);
    const axis *first = g->depth.axes[0], *last = g->depth.axes[g->depth.count - 1];
    return merges(&g->depth, A) && merges(&g->depth, B) && last->strides[A] == 1 &&
           last->strides[B] == 1 &&
           (!g->batch.count || first->size * first->strides[A] >= TN_LEAST_BATCHED_DOT);
}

static tn_status contract_two(tn_tensor **dst, contractor *c) {
    TN_TRY(sum_own_labels(c, A));
    TN_TRY(sum_own_labels(c, B));
    grouping g;
    g.batch.count = g.rows.count = g.cols.count = g.depth.count = 0;
    gather(&g.batch, c, BATCH);
    const bool has_free_labels = gather(&g.rows, c, ROWS) + gather(&g.cols, c, COLS);
    if (gather(&g.depth, c, DEPTH) && (has_free_labels || has_long_dots(&g)))
        return multiply(dst, c, &g);
    group all;
    gather_result(&all, c);
    append(&all, &g.depth);
    return run_program(dst, c, A, B, &all, c->call->ndim, c->call->dtype);
}

static tn_status contract_nothing(tn_tensor **dst, const contractor *c) {
    const tn_contraction *call = c->call;
    tn_tensor *result;
    TN_TRY(tn_result_begin(&result, call->op, *dst, call->dtype, call->ndim, c->sizes, false, 2,
                           call->operands));
    return tn_result_end(dst, result, tn_fill(result, (tn_operand){.kind = TN_SCALAR_BOOL}));
}

tn_status tn_contract(tn_tensor **dst, const tn_contraction *given) {
    tn_contraction widened = *given;
    widened.dtype = tn_widen_for(*dst, given->dtype);
    const tn_contraction *call = &widened;
    contractor c;
    c.call = call;
    for (int side = A; side < SIDES; side++) {
        c.tensors[side] = side == C ? *dst : call->operands[side];
        c.owned[side] = NULL;
    }
    read_labels(&c);
    TN_TRY(tn_check_devices(call->op, SIDES, c.tensors));
    TN_TRY(tn_check_shape(call->op, call->dtype, call->ndim, c.sizes));
    if (*dst) TN_TRY(tn_check_destination(call->op, *dst, call->dtype, call->ndim, c.sizes));
    if (c.empty) return contract_nothing(dst, &c);
    const tn_status status = call->operands[B] ? contract_two(dst, &c) : contract_one(dst, &c);
    for (int side = A; side < SIDES; side++) tn_tensor_release(c.owned[side]);
    return status;
}
