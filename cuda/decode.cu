// Attention for a few queries, which is limited by reading the keys and values. Each block of 256
// threads takes one query, 128 columns of its result and one run of the keys. Its warps take four
// keys at a time, with their lanes along the width, and merge in a fixed order at the end.
//
// Merging the runs is attention too, with a key for each: its score is the run's greatest, its
// value the run's sums, and its weight counts as often as the run's total says.
#include "attention.cuh"

constexpr int WARPS = TN_PRODUCT_THREADS / 32, COLS = TN_DECODE_COLS / 32, KEYS = 4;

template <int D>
TN_DEVICE T element(const tn_matrices &x, const char *origin, int64_t row, int64_t col) {
    return Factor<D>::value(Factor<D>::fetch(origin + row * x.row + col * x.col, x.dtype));
}

// Adds this warp's share of the keys [begin, end) to the columns `left`, `left` + 32, ...
TN_DEVICE void attend(const tn_attention_params &p, const Place &place, Softmax &softmax,
                      T (&sums)[COLS], int64_t query, int64_t begin, int64_t end, int64_t left) {
    const char *q = place.of(p.q), *k = place.of(p.k), *v = place.of(p.v);
    const char *mask = place.of(p.mask) + query * p.mask.row;
    for (int64_t first = begin + threadIdx.x / 32 * KEYS; first < end; first += WARPS * KEYS) {
        int64_t keys[KEYS]; // Those past the end repeat the last, and get no weight.
        T scores[KEYS] = {}, values[KEYS][COLS], most = -TN_INFINITY;
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            keys[i] = min(first + i, end - 1);
#pragma unroll
            for (int j = 0; j < COLS; j++)
                values[i][j] =
                    element<B_DTYPE>(p.v, v, keys[i], min(left + 32 * j, p.out_width - 1));
        }
#pragma unroll 2
        for (int64_t col = threadIdx.x % 32; col < p.width; col += 32) {
            const T x = element<A_DTYPE>(p.q, q, query, col);
#pragma unroll
            for (int i = 0; i < KEYS; i++)
                scores[i] = fma(x, element<B_DTYPE>(p.k, k, keys[i], col), scores[i]);
        }
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
#pragma unroll
            for (int distance = 16; distance > 0; distance /= 2)
                scores[i] += __shfl_xor_sync(TN_WHOLE_WARP, scores[i], distance);
            scores[i] = score_of(p, scores[i], mask + keys[i] * p.mask.col);
            most = fmax(most, scores[i]);
        }
        const T factor = softmax.admit(most);
#pragma unroll
        for (int j = 0; j < COLS; j++) sums[j] *= factor;
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            if (first + i >= end) continue;
            const T weight = softmax.weight(scores[i]);
            softmax.total +=
                p.merging ? weight * ((const T *)(mask + keys[i] * p.mask.col))[1] : weight;
#pragma unroll
            for (int j = 0; j < COLS; j++) sums[j] = fma(weight, values[i][j], sums[j]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS)
    tn_decode(const tn_attention_params p) {
    __shared__ T greatest[WARPS], totals[WARPS], shares[WARPS][TN_DECODE_COLS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int64_t across = ceil_div(p.out_width, TN_DECODE_COLS), run = ceil_div(p.keys, p.parts);
    const int64_t items = across * p.queries * p.parts * p.repeat.count;
    for (int64_t item = blockIdx.x; item < items; item += gridDim.x) {
        int64_t index = item; // Blocks that read the same keys come together.
        const int64_t left = take(index, across) * TN_DECODE_COLS, query = take(index, p.queries);
        const int64_t part = take(index, p.parts);
        const Place place = locate(p.repeat, index);

        Softmax own;
        T sums[COLS] = {};
        attend(p, place, own, sums, query, part * run,
               min((part + 1) * run, visible_keys(p, query)), left + lane);
        if (lane == 0) greatest[warp] = own.greatest, totals[warp] = own.total;
#pragma unroll
        for (int j = 0; j < COLS; j++) shares[warp][lane + 32 * j] = sums[j];
        __syncthreads();

        const int64_t col = left + threadIdx.x;
        if (threadIdx.x < TN_DECODE_COLS && col < p.out_width) {
            Softmax all;
            T sum = 0;
            for (int w = 0; w < WARPS; w++) all.greatest = fmax(all.greatest, greatest[w]);
            for (int w = 0; w < WARPS; w++) {
                const T weight = all.weight(greatest[w]);
                all.total = fma(weight, totals[w], all.total);
                sum = fma(weight, shares[w][threadIdx.x], sum);
            }
            char *row = place.of(p.out) + (query * p.parts + part) * p.out.row;
            write(row + col * p.out.col, p.out.dtype, p.parts > 1 ? sum : all.normalized(sum));
            if (p.parts > 1 && col == 0)
                ((T *)row)[p.out_width] = all.greatest, ((T *)row)[p.out_width + 1] = all.total;
        }
        __syncthreads();
    }
}
