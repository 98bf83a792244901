// Products of a few float32 rows with blocks, which are limited by reading the blocks.
//
// A warp takes COLS rows of the weight and ROWS rows of a, so that each read of a serves several
// sums. Its lanes take neighbouring runs, and add their shares in a fixed tree. a is not rounded,
// and its rows start at multiples of 16 bytes. Blocks have 256 threads.
#define COMPUTE TN_FLOAT32
#define B_DTYPE TN_FLOAT32
#include "gemm/operands.cuh"
#include "quant/blocks.cuh"
#include "shared/grid.cuh"

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS)
    tn_block_dots(const tn_gpu_product p) {
    const int lane = threadIdx.x % 32;
    const int64_t down = ceil_div(p.m, ROWS), items = down * ceil_div(p.n, COLS);
    for (int64_t item = thread_in_grid() / 32; item < items; item += threads_in_grid() / 32) {
        int64_t rest = item;
        const int64_t top = take(rest, down) * ROWS, left = rest * COLS;
        float sums[ROWS][COLS] = {};
#pragma unroll 2
        for (int64_t index = lane; index < p.k / TN_RUN; index += 32) {
            Run runs[COLS];
#pragma unroll
            for (int j = 0; j < COLS; j++) // Past the end, the last row is repeated.
                runs[j] = run_in(p.b.data + min(left + j, p.n - 1) * p.b.col, index);
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                const auto x = ((const Pack<float, TN_RUN> *)(p.a.data + min(top + i, p.m - 1) *
                                                                             p.a.row))[index];
                float total = 0;
#pragma unroll
                for (int e = 0; e < TN_RUN; e++) total += x.at[e];
#pragma unroll
                for (int j = 0; j < COLS; j++) {
                    float dot = 0;
#pragma unroll
                    for (int e = 0; e < TN_RUN; e++) dot = fmaf(runs[j].integer(e), x.at[e], dot);
                    sums[i][j] = fmaf(dot, runs[j].scale, sums[i][j]);
                    if (HAS_OFFSET) sums[i][j] = fmaf(total, runs[j].offset, sums[i][j]);
                }
            }
        }
        float mine = 0;
#pragma unroll
        for (int s = 0; s < ROWS * COLS; s++) {
            float sum = sums[s / COLS][s % COLS];
#pragma unroll
            for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_xor_sync(TN_WHOLE_WARP, sum, gap);
            if (lane == s) mine = sum;
        }
        const int64_t row = top + lane / COLS, col = left + lane % COLS;
        if (lane < ROWS * COLS && row < p.m && col < p.n) Column(p.out, Place{}, col)(row, mine);
    }
}
