// What the attention kernels share: scores, and a softmax that takes them a few at a time.
#pragma once
#include "operands.cuh"

// How many keys a query sees before any mask.
TN_DEVICE int64_t visible_keys(const tn_attention_params &p, int64_t query) {
    return p.causal ? max(query + 1 + p.keys - p.queries, 0LL) : p.keys;
}

// The score for the product of a query and a key, whose element of the mask is at `mask`.
TN_DEVICE T score_of(const tn_attention_params &p, T product, const char *mask) {
    // Rounded here, never fused with the subtraction of the greatest score, which must give 0.
    const T score =
        is_same<T, float> ? T(__fmul_rn(product, p.scale)) : T(__dmul_rn(product, p.scale));
    if (!p.mask.data) return score;
    if (p.mask.dtype == TN_BOOL) return *mask ? score : T(-TN_INFINITY);
    return score + read(mask, p.mask.dtype);
}

// The maximum passes over NaN: the weight of that score is NaN all the same, and so is the total.
struct Softmax {
    T greatest = -TN_INFINITY, total = 0;

    // While all scores are -inf, their weights are 0 rather than NaN.
    TN_DEVICE T weight(T score) const {
        return exp(score - (greatest == -TN_INFINITY ? T(0) : greatest));
    }

    // Makes way for scores up to `most`. Whatever has been summed must shrink by the result.
    TN_DEVICE T admit(T most) {
        const T before = greatest;
        greatest = fmax(greatest, most);
        const T factor = weight(before);
        total *= factor;
        return factor;
    }

    TN_DEVICE T normalized(T sum) const { return total == 0 ? T(0) : sum / total; }
};
