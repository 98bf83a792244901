// Dropout, with the CPU's mask. Variant: DTYPE.
#include "shared/grid.cuh"
#include "shared/philox.h"

#include "rows/layer_params.h"

// A thread takes the four elements of one counter. Launch with any one-dimensional grid and block.
extern "C" __global__ void tn_dropout(const tn_dropout_params p) {
    using Real = Value<DTYPE>;
    using Four = Pack<Stored<DTYPE>, 4>;
    for (int64_t i = thread_in_grid(); i * 4 < p.count; i += threads_in_grid()) {
        const tn_words words = tn_philox(i, p.stream, p.key);
        const auto *x = (const Stored<DTYPE> *)p.src + i * 4;
        auto *y = (Stored<DTYPE> *)p.dst + i * 4;
        const auto result = [&](Stored<DTYPE> value, int k) {
            const bool dropped = tn_word_32(words, k) < p.threshold;
            return convert<DTYPE>(dropped ? 0 : widen<DTYPE>(value) * (Real)p.scale);
        };
        if (i * 4 + 4 <= p.count && ((uint64_t)x | (uint64_t)y) % alignof(Four) == 0) {
            Four four = *(const Four *)x;
#pragma unroll
            for (int k = 0; k < 4; k++) four.at[k] = result(four.at[k], k);
            *(Four *)y = four;
            continue;
        }
#pragma unroll
        for (int k = 0; k < 4; k++)
            if (i * 4 + k < p.count) y[k] = result(x[k], k);
    }
}
