// What the tiled kernels of attention share. A thread has ROWS lines of a tile of scores, and each
// line lies in the registers of 16 neighbouring threads.
#pragma once
#include "attention/attention.cuh"
#include "gemm/tile.cuh"

constexpr int KEYS = TN_ATTENTION_KEYS / SIDE; // For each thread.

// Hands the weights, which are laid out as a product's sums are, to the next product.
struct WeightLoader {
    const int term = thread_x(), line = thread_y();
    T waiting[ROWS][KEYS], current[ROWS];

    TN_DEVICE void fetch(bool) {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            current[i] = waiting[i][0];
#pragma unroll
            for (int j = 1; j < KEYS; j++) waiting[i][j - 1] = waiting[i][j];
        }
    }

    TN_DEVICE T value(int i) const { return current[i]; }
};

// sums += weights b. A step's terms are summed apart first, which keeps the chains short.
template <int C, typename B>
TN_DEVICE void add_step(T (&sums)[ROWS][C], WeightLoader &weights, B &b, int64_t depth) {
    T step[ROWS][C] = {};
    accumulate(step, weights, b, depth);
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < C; j++) sums[i][j] += step[i][j];
}

template <typename Combine> TN_DEVICE T across_row(T x, Combine combine) {
#pragma unroll
    for (int distance = SIDE / 2; distance > 0; distance /= 2)
        x = combine(x, __shfl_xor_sync(TN_WHOLE_WARP, x, distance));
    return x;
}

// Turns one query's products with the keys from `key` on into weights, and gives admit's factor.
TN_DEVICE T weigh(const tn_attention_params &p, Softmax &softmax, T (&scores)[KEYS],
                  const char *mask, int64_t query, int64_t key) {
    const int64_t visible = query < p.queries ? visible_keys(p, query) : 0;
    T most = -TN_INFINITY;
#pragma unroll
    for (int j = 0; j < KEYS; j++) {
        const int64_t at = key + thread_x() + j * SIDE;
        scores[j] = at < visible
                        ? score_of(p, scores[j], mask + query * p.mask.row + at * p.mask.col)
                        : T(-TN_INFINITY);
        most = fmax(most, scores[j]);
    }
    const T factor = softmax.admit(across_row(most, [](T x, T y) { return fmax(x, y); }));
#pragma unroll
    for (int j = 0; j < KEYS; j++) softmax.total += scores[j] = softmax.weight(scores[j]);
    return factor;
}
