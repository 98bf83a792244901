/* Views, the apply macros, overlap, and the operations' C interface. */
#include <stdlib.h>

#include "check.h"
#include "core/tensor.h"

/* 0, 1, 2, ... in row-major order. */
static tn_tensor *counting(int ndim, const int64_t *sizes) {
    tn_tensor *t = NULL;
    tn_status status = tn_tensor_new(&t, TN_INT32, ndim, sizes, NULL);
    int32_t next = 0;
    if (status == TN_OK) TN_APPLY1(status, int32_t, x, t, *x = next++);
    CHECK_OK(status);
    return t;
}

/* Releases the tensor. */
static bool holds(tn_tensor *t, int64_t count, const int64_t *values) {
    tn_tensor *wide = NULL;
    tn_status status = tn_cast(&wide, t, TN_INT64, false);
    bool same = status == TN_OK && tn_tensor_count(t) == count;
    if (same) TN_APPLY1(status, const int64_t, x, wide, same &= *x == *values++);
    tn_tensor_release(wide);
    tn_tensor_release(t);
    return same && status == TN_OK;
}

static void views_share_the_storage(void) {
    tn_tensor *t = counting(2, SIZES(2, 3)), *view, *turned;
    CHECK_OK(tn_narrow(&view, t, -1, 1, 2));
    CHECK(!tn_tensor_is_contiguous(view) && tn_tensor_byte_offset(view) == 4);
    CHECK(holds(view, 4, SIZES(1, 2, 4, 5)));
    CHECK_OK(tn_select(&view, t, 1, -1));
    CHECK(holds(view, 2, SIZES(2, 5)));
    CHECK_OK(tn_expand(&view, t, 3, SIZES(2, 2, 3)));
    CHECK(!tn_tensor_is_writable(view) && tn_tensor_strides(view)[0] == 0);
    CHECK_FAILS(tn_fill(view, tn_operand_int(1)), TN_ERR_VALUE, "read-only");
    tn_tensor_release(view);
    CHECK_OK(tn_view(&view, t, 2, SIZES(-1, 2)));
    CHECK(tn_tensor_sizes(view)[0] == 3 && tn_tensor_storage(view) == tn_tensor_storage(t));
    tn_tensor_release(view);

    CHECK_OK(tn_permute(&turned, t, 2, (const int[]){1, 0}));
    tn_tensor_release(t);
    CHECK_FAILS(tn_view(&view, turned, 1, SIZES(6)), TN_ERR_VALUE, "without a copy");
    CHECK_OK(tn_reshape(&view, turned, 1, SIZES(6)));
    CHECK(holds(view, 6, SIZES(0, 3, 1, 4, 2, 5)));
    tn_tensor_release(turned);
}

static void a_failure_leaves_the_output_alone(void) {
    tn_tensor *t = counting(2, SIZES(2, 3)), *out = t;
    tn_storage *storage = tn_tensor_storage(t);
    CHECK(tn_narrow(&out, t, 0, 1, 2) != TN_OK);
    CHECK(tn_narrow(&out, t, 0, 1, INT64_MAX) != TN_OK);
    CHECK_FAILS(tn_select(&out, t, 0, 2), TN_ERR_INDEX, "out of bounds");
    CHECK_FAILS(tn_select(&out, t, 2, 0), TN_ERR_AXIS, "axis 2");
    CHECK(tn_permute(&out, t, 2, (const int[]){1, 1}) != TN_OK);
    CHECK(tn_expand(&out, t, 2, SIZES(2, 4)) == TN_ERR_VALUE);
    CHECK_FAILS(tn_tensor_new(&out, TN_INT32, 2, SIZES(INT64_MAX, 2), NULL), TN_ERR_VALUE, "large");
    CHECK_FAILS(tn_tensor_new(&out, (tn_dtype)99, 0, NULL, NULL), TN_ERR_TYPE, "dtype");
    CHECK_FAILS(tn_tensor_from_storage(&out, storage, TN_INT32, 1, SIZES(3), SIZES(3), 0),
                TN_ERR_VALUE, "leaves the storage");
    CHECK_FAILS(tn_tensor_from_storage(&out, storage, TN_INT32, 1, SIZES(2), SIZES(INT64_MIN), 4),
                TN_ERR_VALUE, "leaves the storage");
    CHECK_FAILS(tn_tensor_from_storage(&out, storage, TN_INT32, 0, NULL, NULL, 2), TN_ERR_VALUE,
                "aligned");
    CHECK(out == t && tn_storage_refcount(storage) == 1);
    tn_tensor_release(t);
}

static void the_apply_macros_broadcast_and_check(void) {
    tn_tensor *a = counting(2, SIZES(2, 3)), *b = counting(1, SIZES(3)), *out, *wide;
    tn_status status;
    CHECK_OK(tn_tensor_new(&out, TN_FLOAT64, 2, SIZES(2, 3), NULL));
    TN_APPLY3(status, double, z, out, const int32_t, x, a, const int32_t, y, b, *z = *x * *y);
    CHECK(status == TN_OK && holds(out, 6, SIZES(0, 1, 4, 0, 4, 10)));

    int visits = 0;
    TN_APPLY1(status, const double, x, a, visits += *x == *x);
    CHECK(status == TN_ERR_TYPE);
    TN_APPLY2(status, int32_t, x, b, const int32_t, y, a, visits += *x == *y);
    CHECK(status == TN_ERR_VALUE);
    CHECK_OK(tn_expand(&wide, b, 2, SIZES(2, 3)));
    TN_APPLY1(status, int32_t, x, wide, visits += *x == *x);
    CHECK(status == TN_ERR_VALUE && visits == 0);
    tn_tensor_release(wide);
    tn_tensor_release(a);
    tn_tensor_release(b);
}

static tn_tensor *random_view(tn_storage *storage) {
    for (tn_tensor *t;;) {
        const int64_t sizes[] = {1 + rand() % 4, 1 + rand() % 4};
        const int64_t strides[] = {rand() % 17 - 8, rand() % 9 - 4};
        if (tn_tensor_from_storage(&t, storage, TN_UINT8, 2, sizes, strides, rand() % 48) == TN_OK)
            return t;
    }
}

/* Adds up, for each byte of the storage, the elements of t that lie on it. */
static void mark(int *cells, const tn_tensor *t) {
    tn_status status;
    TN_APPLY1(status, const char, x, t, cells[x - t->storage->data]++);
    CHECK_OK(status);
}

static void overlap_agrees_with_marking_each_byte(void) {
    tn_storage *storage;
    CHECK_OK(tn_storage_new(&storage, 48, NULL));
    srand(1);
    for (int turn = 0; turn < 5000; turn++) {
        tn_tensor *a = random_view(storage), *b = random_view(storage);
        int in_a[48] = {0}, in_b[48] = {0};
        bool shared = false, repeated = false;
        mark(in_a, a);
        mark(in_b, b);
        for (int i = 0; i < 48; i++) shared |= in_a[i] && in_b[i], repeated |= in_a[i] > 1;
        CHECK(tn_tensors_overlap(a, b) == shared);
        CHECK(tn_tensor_overlaps_itself(a) == repeated);
        tn_tensor_release(a);
        tn_tensor_release(b);
    }
    tn_storage_release(storage);
}

static void operations_make_or_fill_their_destination(void) {
    tn_tensor *a = counting(2, SIZES(2, 2)), *turned, *out = NULL;
    CHECK_OK(tn_permute(&turned, a, 2, (const int[]){1, 0}));
    const tn_operand both[] = {tn_operand_tensor(a), tn_operand_tensor(turned)};
    CHECK_OK(tn_elementwise(&out, TN_OP_multiply, (tn_operand[]){both[0], tn_operand_float(2)}));
    CHECK(tn_tensor_dtype(out) == TN_FLOAT64 && holds(out, 4, SIZES(0, 2, 4, 6)));
    CHECK_FAILS(tn_elementwise(&a, TN_OP_divide, both), TN_ERR_TYPE, "same_kind");
    CHECK_OK(tn_elementwise(&a, TN_OP_add, both));

    out = NULL;
    const tn_reduce_options rows = {1, (const int[]){1}, false, TN_DTYPE_AUTO, 0};
    CHECK_OK(tn_reduce(&out, TN_REDUCE_SUM, a, &rows));
    CHECK(holds(out, 2, SIZES(3, 9)));
    out = NULL;
    CHECK_OK(tn_concat(&out, 2, (const tn_tensor *[]){a, turned}, 1));
    CHECK(holds(out, 8, SIZES(0, 3, 0, 3, 3, 6, 3, 6)));
    tn_tensor_release(turned);
    tn_tensor_release(a);
}

/* The sanitizers watch each loop's tail; the Python tests check the values. */
static void every_operation_runs_on_every_dtype(void) {
    tn_tensor *numbers = counting(2, SIZES(3, 37));
    for (int dtype = 0; dtype < TN_DTYPE_COUNT_; dtype++) {
        tn_tensor *t, *out = NULL;
        CHECK_OK(tn_cast(&t, numbers, (tn_dtype)dtype, false));
        const tn_operand x = tn_operand_tensor(t), operands[] = {x, x, x};
        for (int k = 0; k < TN_OP_COUNT_ + TN_REDUCE_NORM + 1; k++, out = NULL) {
            const tn_status status =
                k < TN_OP_COUNT_ ? tn_elementwise(&out, (tn_op)k, operands)
                                 : tn_reduce(&out, (tn_reduction)(k - TN_OP_COUNT_), t, NULL);
            CHECK(status == TN_OK ? tn_tensor_count(out) == (k < TN_OP_COUNT_ ? 111 : 1)
                                  : status == TN_ERR_TYPE && !out);
            tn_tensor_release(out);
        }
        tn_tensor_release(t);
    }
    tn_tensor_release(numbers);
}

int main(void) {
    run_test(views_share_the_storage);
    run_test(a_failure_leaves_the_output_alone);
    run_test(the_apply_macros_broadcast_and_check);
    run_test(overlap_agrees_with_marking_each_byte);
    run_test(operations_make_or_fill_their_destination);
    run_test(every_operation_runs_on_every_dtype);
    return report();
}
