/* A device's sorting and searching. Every tensor is row-major and real. In the order that both use,
 * the two zeros are equal, and NaNs are equal to each other and greater than every number. */
#ifndef TN_CORE_SORT_BACKEND_H
#define TN_CORE_SORT_BACKEND_H

#include "core/tensor.h"

struct tn_sort_backend {
    /* Sorts along the last axis, keeping equal elements in their order. `values` has src's dtype
     * and `indices` is int64; one of them may be NULL. */
    tn_status (*sort)(tn_tensor *values, tn_tensor *indices, const tn_tensor *src, bool descending);
    /* For each element of `wanted`, how many of the ascending vector `sorted`, of the same dtype,
     * are less; with `right`, less or equal. `positions` is int64. */
    tn_status (*search)(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                        bool right);
    /* Likewise for a `sorted` of any stride, whose elements are cast to the dtype of `wanted` as
     * they are met. It may be NULL. */
    void (*search_in_place)(tn_tensor *positions, const tn_tensor *sorted, const tn_tensor *wanted,
                            bool right);
};

#endif
