#include "cpu/gemm/conjugate_dots.h"

#include "cpu/gemm/gemm.h"

tn_status tn_cpu_conjugate_dots(const tn_tensor *y, const tn_tensor *a, const tn_tensor *b) {
    const tn_dtype dtype = y->dtype;
    const int64_t size = tn_itemsize(dtype), length = a->count / y->count;
    const tn_gemm dot = {.m = 1,
                         .n = 1,
                         .k = length,
                         .a = {a->data, 0, size, dtype},
                         .b = {b->data, size, 0, dtype},
                         .c = {y->data, 0, 0, dtype},
                         .scale = 1,
                         .compute = dtype,
                         .conjugates = true};
    const tn_batch rows = {1, y->count, {{y->count, {length * size, length * size, size}}}};
    return tn_cpu_gemm(&dot, &rows);
}
