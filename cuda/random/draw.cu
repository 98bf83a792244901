// Uniform, normal and exponential floats, and integers of one span. Variant: DTYPE, LAW, and WIDE
// for words of 64 bits. A thread makes the results of one counter. Launch with any one-dimensional
// grid and block.
#include "shared/grid.cuh"

#include "random/drawing.h"

using T = Stored<DTYPE>;
constexpr int EACH = WIDE ? 2 : 4;

TN_DEVICE float waiting_time(uint32_t word) {
    return -logf(fminf((word + 0.5f) * 0x1p-32f, 1 - 0x1p-24f));
}

// The sine and cosine are within 2^-21.
TN_DEVICE float narrow_float(tn_words words, int k) {
    if (LAW == TN_LAW_UNIFORM) return (tn_word_32(words, k) >> 8) * 0x1p-24f;
    if (LAW == TN_LAW_EXPONENTIAL) return waiting_time(tn_word_32(words, k));
    const float radius = sqrtf(2 * waiting_time(tn_word_32(words, k & 2)));
    const float angle = (int)tn_word_32(words, k | 1) * (3.14159265f * 0x1p-31f);
    return radius * (k & 1 ? __sinf(angle) : __cosf(angle));
}

TN_DEVICE double wide_float(tn_words words, int k) {
    if (LAW == TN_LAW_UNIFORM) return tn_unit(tn_word_64(words, k));
    if (LAW == TN_LAW_EXPONENTIAL) return tn_waiting_time(tn_word_64(words, k));
    return tn_normal_of(words, k);
}

// The product is rounded before the sum, as on the CPU.
TN_DEVICE T result(const tn_drawing &how, tn_words words, uint64_t counter, int k) {
    const uint64_t position = counter * EACH + k;
    if (LAW == TN_LAW_INTEGER && WIDE)
        return how.low + tn_bounded_wide(&how, position, tn_word_64(words, k), how.span);
    if (LAW == TN_LAW_INTEGER)
        return how.low + tn_bounded_narrow(&how, position, tn_word_32(words, k), how.span);
    if (WIDE) return __dmul_rn(wide_float(words, k), how.second) + how.first;
    return __fmul_rn(narrow_float(words, k), how.second) + (float)how.first;
}

extern "C" __global__ void tn_draw(const tn_draw_params p) {
    using Results = Pack<T, EACH>;
    const tn_drawing how = p.how;
    const int64_t skipped = how.position % EACH;
    for (int64_t i = thread_in_grid(); i * EACH - skipped < p.count; i += threads_in_grid()) {
        const uint64_t counter = how.position / EACH + i;
        const tn_words words = tn_philox(counter, tn_series(&how, LAW, WIDE, 0), how.key);
        Results results;
#pragma unroll
        for (int k = 0; k < EACH; k++) results.at[k] = result(how, words, counter, k);
        const int64_t first = i * EACH - skipped;
        T *to = (T *)p.to + first;
        if (first >= 0 && first + EACH <= p.count && (uint64_t)to % alignof(Results) == 0) {
            *(Results *)to = results;
            continue;
        }
#pragma unroll
        for (int k = 0; k < EACH; k++)
            if (first + k >= 0 && first + k < p.count) to[k] = results.at[k];
    }
}
