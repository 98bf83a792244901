// Splitting a flat index into positions.
#pragma once
#include "types.cuh"

TN_DEVICE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Takes the last digit, in base `size`, off an index.
TN_DEVICE int64_t take(int64_t &index, int64_t size) {
    const int64_t rest = (uint64_t)index / (uint64_t)size, digit = index - rest * size;
    index = rest;
    return digit;
}
