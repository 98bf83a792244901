// Attention for many queries, without the matrix of scores. Each block of 256 threads takes 16 ROWS
// queries and 16 COLS columns of their results, and goes through the keys 64 at a time: one tiled
// product gives the scores, and another adds the weighted values. A query's scores and sums lie in
// the registers of 16 neighbouring threads.
#include "attention/tiles.cuh"

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS)
    tn_attend(const tn_attention_params p) {
    const int64_t down = ceil_div(p.queries, ROWS * SIDE),
                  across = ceil_div(p.out_width, COLS * SIDE);
    for (int64_t tile = blockIdx.x; tile < down * across * p.repeat.count; tile += gridDim.x) {
        int64_t index = tile;
        const int64_t left = take(index, across) * COLS * SIDE;
        // Late queries come first: under a causal mask they take longest.
        const int64_t top = (down - 1 - take(index, down)) * ROWS * SIDE;
        const Place place = locate(p.repeat, index);
        const char *q = place.of(p.q) + top * p.q.row, *k = place.of(p.k);
        const char *v = place.of(p.v) + left * p.v.col, *mask = place.of(p.mask);
        const int64_t keys = visible_keys(p, min(top + ROWS * SIDE, p.queries) - 1);

        Softmax softmax[ROWS]; // Each total is this thread's share.
        T sums[ROWS][COLS] = {};
#pragma unroll 1
        for (int64_t key = 0; key < keys; key += TN_ATTENTION_KEYS) {
            MatrixLoader<A_DTYPE, ROWS> queries(q, p.q.dtype, p.queries - top, p.q.row, p.q.col);
            MatrixLoader<B_DTYPE, KEYS> others(k + key * p.k.row, p.k.dtype, keys - key, p.k.row,
                                               p.k.col);
            WeightLoader weights = {};
            accumulate(weights.waiting, queries, others, p.width);
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                const T factor = weigh(p, softmax[i], weights.waiting[i], mask,
                                       top + thread_y() + i * SIDE, key);
#pragma unroll
                for (int j = 0; j < COLS; j++) sums[i][j] *= factor;
            }
            MatrixLoader<B_DTYPE, COLS> values(v + key * p.v.row, p.v.dtype, p.out_width - left,
                                               p.v.col, p.v.row);
            add_step(sums, weights, values, min(keys - key, (int64_t)TN_ATTENTION_KEYS));
        }

        unsigned spoilt = 0; // A bit for each of the thread's queries.
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            softmax[i].total = across_row(softmax[i].total, [](T x, T y) { return x + y; });
#pragma unroll
            for (int j = 0; j < COLS; j++) {
                sums[i][j] = softmax[i].normalized(sums[i][j]);
                spoilt |= (sums[i][j] != sums[i][j] && softmax[i].total == softmax[i].total) << i;
            }
        }
        const auto column = [&](int64_t col) {
            char *out = place.of(p.out) + col * p.out.col;
            return
                [&p, out](int64_t query, T x) { write(out + query * p.out.row, p.out.dtype, x); };
        };
        finish_tile(sums, p.queries, p.out_width, top, left, column);
#pragma unroll 1
        for (int i = 0; p.causal && i < ROWS; i++) {
            const int64_t own = top + thread_y() + i * SIDE;
            attend_again<TN_ANY_DTYPE>(p, place, spoilt >> i & 1 && own < p.queries, own, 0, keys,
                                       left, min(left + COLS * SIDE, p.out_width),
                                       [&](int64_t query, int64_t col, T sum, const Softmax &all) {
                                           column(col)(query, all.normalized(sum));
                                       });
        }
    }
}
