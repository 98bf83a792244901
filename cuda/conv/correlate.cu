// A convolution of few results with many terms, as the gradient of a depthwise layer's weight is.
// Each block of 256 threads takes a result. A thread sums every 256th term, and then the threads
// combine in a fixed tree.
#include "conv/window.cuh"
#include "gemm/operands.cuh"

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS)
    tn_correlate(const tn_convolution_params p) {
    __shared__ T sums[TN_PRODUCT_THREADS];
    const tn_matrices &weights = p.product.a, &x = p.product.b;
    for (int64_t item = blockIdx.x; item < p.groups * p.product.m * p.product.n;
         item += gridDim.x) {
        int64_t group = item;
        const int64_t j = take(group, p.across.positions), i = take(group, p.down.positions);
        const int64_t image = take(group, p.images), filter = take(group, p.product.m);
        const char *taps = weights.data + group * weights.steps[TN_BY_GROUP] + filter * weights.row;
        T sum = T(0);
        for (int64_t term = threadIdx.x; term < p.product.k; term += TN_PRODUCT_THREADS) {
            int64_t channel = term;
            const int64_t v = take(channel, p.across.taps), u = take(channel, p.down.taps);
            const int64_t row = tap_at(p.down, i, u), col = tap_at(p.across, j, v);
            if (!is_inside(p.down, row) || !is_inside(p.across, col)) continue;
            const auto weight = Factor<A_DTYPE>::fetch(taps + channel * weights.col +
                                                           u * p.weight_down + v * p.weight_across,
                                                       weights.dtype);
            const auto cell = Factor<B_DTYPE>::fetch(
                Place{{row, image, group}}.of(x) + col * p.across.step + channel * x.row, x.dtype);
            sum = multiply_add(Factor<A_DTYPE>::value(weight), Factor<B_DTYPE>::value(cell), sum);
        }
        for (int half = TN_PRODUCT_THREADS / 2; half > 0; half /= 2) {
            if (threadIdx.x >= half && threadIdx.x < 2 * half) sums[threadIdx.x] = sum;
            __syncthreads();
            if (threadIdx.x < half) sum = sum + sums[threadIdx.x + half];
        }
        if (threadIdx.x == 0) Column(p.product.out, Place{{i, image, group}}, j)(filter, sum);
        __syncthreads();
    }
}
