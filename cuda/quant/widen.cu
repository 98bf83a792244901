// Blocks to elements of DTYPE. A thread writes a run, in packs if PACKED. Any one-dimensional grid.
#include "quant/blocks.cuh"
#include "shared/digits.cuh"
#include "shared/grid.cuh"

extern "C" __global__ void tn_widen(const tn_widen_params p) {
    const int64_t runs = p.cols / TN_RUN;
    for (int64_t item = thread_in_grid(); item < p.rows * runs; item += threads_in_grid()) {
        int64_t row = item;
        const int64_t index = take(row, runs);
        const Run run = run_in(p.blocks + row * p.blocks_step, index);
        Pack<Stored<DTYPE>, TN_RUN> pack;
#pragma unroll
        for (int i = 0; i < TN_RUN; i++) pack.at[i] = convert<DTYPE>(run.element(i));
        Stored<DTYPE> *y = (Stored<DTYPE> *)(p.y + row * p.y_step) + index * TN_RUN;
        if constexpr (PACKED) {
            *(decltype(pack) *)y = pack;
        } else {
#pragma unroll
            for (int i = 0; i < TN_RUN; i++) y[i] = pack.at[i];
        }
    }
}
