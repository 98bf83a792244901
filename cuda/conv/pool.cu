// Max and average pooling of DTYPE into RESULT, by way of COMPUTE. A window is the work of a
// thread, or of a warp, whose lanes take every 32nd cell and then combine in a fixed tree. Blocks
// hold whole warps.
#include "conv/pooling.cuh"
#include "shared/grid.cuh"

using T = If<sizeof(Value<COMPUTE>) < 4, int32_t, Value<COMPUTE>>;

template <typename X> TN_DEVICE X lowest() {
    using V = Value<COMPUTE>;
    if constexpr (is_real<X>)
        return -TN_INFINITY;
    else
        return V(-1) < V(0) ? V(1ULL << (8 * sizeof(V) - 1)) : V(0);
}

// A sum, or a maximum and its cell: as in PyTorch, the first that has the value, or the last NaN.
struct Pooled {
    T value = AVERAGE ? T(0) : lowest<T>();
    int64_t cell = -1;

    TN_DEVICE void include(T x, int64_t at) {
        if (AVERAGE) {
            value += x;
        } else if (at >= 0) {
            const bool wins = x != x ? value == value || at > cell
                                     : x > value || (x == value && (uint64_t)at < (uint64_t)cell);
            if (wins) value = x, cell = at;
        }
    }
};

extern "C" __global__ void tn_pool(const tn_pooling_params p) {
    const int shift = p.lanes == 1 ? 0 : 5, lane = threadIdx.x & (p.lanes - 1);
    for (int64_t item = thread_in_grid() >> shift; item < p.count;
         item += threads_in_grid() >> shift) {
        const Cell cell(p, item, p.down.positions, p.across.positions);
        const char *plane = p.x + cell.image * p.image_step + cell.channel * p.channel_step;
        const Window down(p.down, cell.row, p.adaptive), across(p.across, cell.col, p.adaptive);

        Pooled pooled;
        const auto visit = [&](int64_t u, int64_t v) {
            const int64_t row = down.start + u * p.down.dilation;
            const int64_t col = across.start + v * p.across.dilation;
            pooled.include(load<DTYPE>(plane + row * p.down.step + col * p.across.step),
                           row * p.across.length + col);
        };
        if (p.lanes == 1) {
            for (int64_t u = 0; u < down.count; u++)
                for (int64_t v = 0; v < across.count; v++) visit(u, v);
        } else {
            for (int64_t tap = lane; tap < down.count * across.count; tap += 32)
                visit(tap / across.count, tap % across.count);
            for (int distance = 16; distance > 0; distance /= 2)
                pooled.include(__shfl_xor_sync(TN_WHOLE_WARP, pooled.value, distance),
                               __shfl_xor_sync(TN_WHOLE_WARP, pooled.cell, distance));
        }

        if (AVERAGE)
            pooled.value /= T(p.divisor || p.count_padding ? divisor_of(p, cell.row, cell.col)
                                                           : down.count * across.count);
        if (lane == 0) {
            store<RESULT>((Stored<RESULT> *)p.y + item, pooled.value);
            if (!AVERAGE && p.indices) p.indices[item] = pooled.cell;
        }
    }
}
