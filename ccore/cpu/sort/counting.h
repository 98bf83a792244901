/* Sorting integers that have few possible values, by writing each as often as it occurs. */
#ifndef TN_CPU_SORT_COUNTING_H
#define TN_CPU_SORT_COUNTING_H

#include "core/tensor.h"

/* Takes long rows of 8-bit integers, and a lone long row of small ones that are not negative, such
 * as labels. Both tensors are row-major. Returns false, having written nothing, for any other. */
bool tn_sort_by_counting(const tn_tensor *values, const tn_tensor *src, bool descending);

#endif
