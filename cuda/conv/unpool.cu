// The gradient of pooling, in DTYPE. A thread takes a cell of the input, and adds up in order what
// the windows that hold it pass back. So no two threads write one cell.
#include "conv/pooling.cuh"
#include "shared/grid.cuh"

using T = Value<DTYPE>;

// The windows that may hold a cell.
struct Holders {
    int64_t first, end;

    TN_DEVICE Holders(const tn_slide &axis, int64_t cell, bool adaptive) {
        if (adaptive) {
            first = cell * axis.positions / axis.length;
            end = ceil_div((cell + 1) * axis.positions, axis.length);
        } else {
            const int64_t reach = cell + axis.padding;
            first = ceil_div(max(reach - (axis.taps - 1) * axis.dilation, 0LL), axis.stride);
            end = min(reach / axis.stride + 1, axis.positions);
        }
    }
};

extern "C" __global__ void tn_unpool(const tn_pooling_params p) {
    for (int64_t item = thread_in_grid(); item < p.count; item += threads_in_grid()) {
        const Cell cell(p, item, p.down.length, p.across.length);
        const Holders down(p.down, cell.row, p.adaptive), across(p.across, cell.col, p.adaptive);
        const char *plane = p.x + cell.image * p.image_step + cell.channel * p.channel_step;
        const int64_t rows = (cell.image * p.channels + cell.channel) * p.down.positions;
        T sum = 0;
        for (int64_t i = down.first; i < down.end; i++)
            for (int64_t j = across.first; j < across.end; j++) {
                const T g = load<DTYPE>(plane + i * p.down.step + j * p.across.step);
                if (!p.indices)
                    sum += g / T(divisor_of(p, i, j));
                else if (p.indices[(rows + i) * p.across.positions + j] ==
                         cell.row * p.across.length + cell.col)
                    sum += g;
            }
        store<DTYPE>((Stored<DTYPE> *)p.y + item, sum);
    }
}
