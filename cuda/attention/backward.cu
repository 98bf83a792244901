// Attention's gradients without the matrix of scores, in two launches of blocks of 256 threads.
//
// First, a block takes 16 ROWS queries and 64 columns of their gradients, and goes through the keys
// as the forward pass does; that also gives each query's statistics. Then, with BY_KEYS, a block
// takes 16 ROWS keys and 64 columns of their gradients and of their values', and goes through the
// queries. Every sum is one thread's, so nothing is atomic.
#include "attention/tiles.cuh"

constexpr int COLS = 4, STEP = TN_ATTENTION_KEYS;

// `lines` rows of a matrix from `first` on, for a product along the rows.
template <int D, int N>
TN_DEVICE MatrixLoader<D, N> rows_of(const tn_matrices &x, const Place &place, int64_t first,
                                     int64_t lines) {
    return {place.of(x) + first * x.row, x.dtype, lines, x.row, x.col};
}

// products = x y^T, for the block's rows of x from `top` on and a step's rows of y from `first` on.
template <int X_DTYPE, int Y_DTYPE>
TN_DEVICE void multiply_rows(T (&products)[ROWS][KEYS], const Place &place, const tn_matrices &x,
                             int64_t top, int64_t x_rows, const tn_matrices &y, int64_t first,
                             int64_t y_rows, int64_t width) {
    auto left = rows_of<X_DTYPE, ROWS>(x, place, top, x_rows - top);
    auto right = rows_of<Y_DTYPE, KEYS>(y, place, first, y_rows - first);
    accumulate(products, left, right, width);
}

// A hidden key may hold anything, and its slope of 0 must not turn that into NaN. One that is seen
// has already put its NaN in the slopes.
struct KeyLoader : MatrixLoader<B_DTYPE, COLS> {
    using MatrixLoader::MatrixLoader;

    TN_DEVICE T value(int i) const {
        const T x = MatrixLoader::value(i);
        return x - x == 0 ? x : T(0);
    }
};
using QueryLoader = MatrixLoader<A_DTYPE, COLS>;

// sums += weights y, for a step's rows of y from `first` on and its columns from `left` on.
template <typename Loader>
TN_DEVICE void add_weighted(T (&sums)[ROWS][COLS], WeightLoader &weights, const Place &place,
                            const tn_matrices &y, int64_t first, int64_t rows, int64_t left,
                            int64_t width) {
    Loader right(place.of(y) + first * y.row + left * y.col, y.dtype, width - left, y.col, y.row);
    add_step(sums, weights, right, min(rows - first, (int64_t)STEP));
}

TN_DEVICE T &at(const tn_matrices &x, const Place &place, int64_t row, int64_t col) {
    return *(T *)(place.of(x) + row * x.row + col * x.col);
}

TN_DEVICE void write_sums(const tn_matrices &to, const Place &place, T (&sums)[ROWS][COLS], T scale,
                          int64_t rows, int64_t cols, int64_t top, int64_t left) {
    finish_tile(sums, rows, cols, top, left, [&](int64_t col) {
        return [&, col](int64_t row, T x) { at(to, place, row, col) = x * scale; };
    });
}

// A weight of 0 passes nothing back, whatever its value holds.
TN_DEVICE T slope_of(T weight, T of_weight, T mean) {
    return weight == 0 ? T(0) : weight * (of_weight - mean);
}

TN_DEVICE void by_queries(const tn_attention_backward_params &b, const Place &place, int64_t top,
                          int64_t left) {
    const tn_attention_params &p = b.attention;
    const auto add = [](T x, T y) { return x + y; };
    const int64_t keys = visible_keys(p, min(top + ROWS * SIDE, p.queries) - 1);
    T means[ROWS] = {}, sums[ROWS][COLS] = {};
    Softmax softmax[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const int64_t query = min(top + thread_y() + i * SIDE, p.queries - 1);
        for (int64_t col = thread_x(); col < p.out_width; col += SIDE)
            means[i] = fma(element<A_DTYPE>(b.of_out, place.of(b.of_out), query, col),
                           element<A_DTYPE>(p.out, place.of(p.out), query, col), means[i]);
        means[i] = across_row(means[i], add);
    }
#pragma unroll 1
    for (int64_t key = 0; key < keys; key += STEP) {
        WeightLoader slopes = {};
        T weights[ROWS][KEYS] = {};
        multiply_rows<A_DTYPE, B_DTYPE>(weights, place, p.q, top, p.queries, p.k, key, keys,
                                        p.width);
        if (b.of_q.data)
            multiply_rows<A_DTYPE, B_DTYPE>(slopes.waiting, place, b.of_out, top, p.queries, p.v,
                                            key, keys, p.out_width);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const T factor = weigh(p, softmax[i], weights[i], place.of(p.mask),
                                   top + thread_y() + i * SIDE, key);
#pragma unroll
            for (int j = 0; j < COLS; j++) sums[i][j] *= factor;
#pragma unroll
            for (int j = 0; j < KEYS; j++)
                slopes.waiting[i][j] = slope_of(weights[i][j], slopes.waiting[i][j], means[i]);
        }
        if (b.of_q.data)
            add_weighted<KeyLoader>(sums, slopes, place, p.k, key, keys, left, p.width);
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const int64_t query = top + thread_y() + i * SIDE;
        softmax[i].total = across_row(softmax[i].total, add);
#pragma unroll
        for (int j = 0; j < COLS; j++) sums[i][j] = softmax[i].normalized(sums[i][j]);
        if (left || thread_x() || query >= p.queries) continue;
        at(b.statistics, place, query, 0) = softmax[i].greatest;
        at(b.statistics, place, query, 1) = softmax[i].total;
        at(b.statistics, place, query, 2) = means[i];
    }
    if (b.of_q.data) write_sums(b.of_q, place, sums, T(p.scale), p.queries, p.width, top, left);
}

TN_DEVICE void by_keys(const tn_attention_backward_params &b, const Place &place, int64_t top,
                       int64_t left) {
    const tn_attention_params &p = b.attention;
    const bool of_k = b.of_k.data && left < p.width, of_v = b.of_v.data && left < p.out_width;
    const bool of_scores = b.of_scores.data && left == 0;
    const int64_t begin = p.causal && !of_scores ? max(top + p.queries - p.keys, 0LL) : 0;
    T key_sums[ROWS][COLS] = {}, value_sums[ROWS][COLS] = {};
#pragma unroll 1
    for (int64_t first = begin; first < p.queries; first += STEP) {
        WeightLoader weights = {}, slopes = {};
        multiply_rows<B_DTYPE, A_DTYPE>(weights.waiting, place, p.k, top, p.keys, p.q, first,
                                        p.queries, p.width);
        if (of_k || of_scores)
            multiply_rows<B_DTYPE, A_DTYPE>(slopes.waiting, place, p.v, top, p.keys, b.of_out,
                                            first, p.queries, p.out_width);
#pragma unroll
        for (int j = 0; j < KEYS; j++) {
            const int64_t own = first + thread_x() + j * SIDE, query = min(own, p.queries - 1);
            const int64_t visible = own == query ? visible_keys(p, query) : 0;
            const Softmax softmax = {at(b.statistics, place, query, 0),
                                     at(b.statistics, place, query, 1)};
            const T share = softmax.normalized(1), mean = at(b.statistics, place, query, 2);
            const char *mask = place.of(p.mask) + query * p.mask.row;
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                const int64_t key = top + thread_y() + i * SIDE;
                T &weight = weights.waiting[i][j], &slope = slopes.waiting[i][j];
                weight = key < visible
                             ? softmax.weight(score_of(p, weight, mask + key * p.mask.col)) * share
                             : T(0);
                slope = slope_of(weight, slope, mean);
                if (of_scores && own == query && key < p.keys)
                    at(b.of_scores, place, query, key) = slope;
            }
        }
        if (of_k)
            add_weighted<QueryLoader>(key_sums, slopes, place, p.q, first, p.queries, left,
                                      p.width);
        if (of_v)
            add_weighted<QueryLoader>(value_sums, weights, place, b.of_out, first, p.queries, left,
                                      p.out_width);
    }
    if (of_k) write_sums(b.of_k, place, key_sums, T(p.scale), p.keys, p.width, top, left);
    if (of_v) write_sums(b.of_v, place, value_sums, T(1), p.keys, p.out_width, top, left);
}

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS)
    tn_attend_backward(const tn_attention_backward_params b) {
    const tn_attention_params &p = b.attention;
    const int64_t down = ceil_div(BY_KEYS ? p.keys : p.queries, ROWS * SIDE);
    for (int64_t tile = blockIdx.x; tile < down * b.across * p.repeat.count; tile += gridDim.x) {
        int64_t index = tile;
        const int64_t left = take(index, b.across) * COLS * SIDE, row = take(index, down);
        // Under a causal mask, early keys and late queries take longest, and so come first.
        if constexpr (BY_KEYS)
            by_keys(b, locate(p.repeat, index), row * ROWS * SIDE, left);
        else
            by_queries(b, locate(p.repeat, index), (down - 1 - row) * ROWS * SIDE, left);
    }
}
