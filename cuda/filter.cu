// Convolution by its definition, for groups with too few filters to fill a tile, as depthwise ones.
// A thread computes TN_FILTER_ROWS pixels of one column, and its neighbours the next columns.
#include "grid.cuh"
#include "operands.cuh"
#include "window.cuh"

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS)
    tn_filter(const tn_convolution_params p) {
    using Weight = Factor<A_DTYPE>;
    using Input = Factor<B_DTYPE>;
    constexpr int ROWS = TN_FILTER_ROWS;
    const tn_matrices &weights = p.product.a, &x = p.product.b;
    const int64_t bands = ceil_div(p.down.positions, ROWS);
    const int64_t items = p.images * p.groups * p.product.m * bands * p.across.positions;
    for (int64_t item = thread_in_grid(); item < items; item += threads_in_grid()) {
        int64_t image = item;
        const int64_t j = take(image, p.across.positions), first = take(image, bands) * ROWS;
        const int64_t filter = take(image, p.product.m), group = take(image, p.groups);
        const char *taps = weights.data + group * weights.steps[TN_BY_GROUP] + filter * weights.row;
        const char *plane = Place{{0, image, group}}.of(x);

        T sums[ROWS] = {};
        for (int64_t c = 0; c < p.channels; c++, taps += weights.col, plane += x.row)
            for (int64_t u = 0; u < p.down.taps; u++) {
                const char *lines[ROWS];
                bool inside[ROWS];
#pragma unroll
                for (int r = 0; r < ROWS; r++) {
                    const int64_t row = tap_at(p.down, first + r, u);
                    inside[r] = is_inside(p.down, row);
                    lines[r] = plane + row * p.down.step;
                }
                for (int64_t v = 0; v < p.across.taps; v++) {
                    const int64_t col = tap_at(p.across, j, v);
                    const char *tap = taps + u * p.weight_down + v * p.weight_across;
                    const T weight = Weight::value(Weight::fetch(tap, weights.dtype));
#pragma unroll
                    for (int r = 0; r < ROWS; r++) {
                        const Input::Raw cell =
                            inside[r] && is_inside(p.across, col)
                                ? Input::fetch(lines[r] + col * p.across.step, x.dtype)
                                : Input::Raw(0);
                        sums[r] = multiply_add(weight, Input::value(cell), sums[r]);
                    }
                }
            }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const Column finish(p.product.out, Place{{first + r, image, group}}, j);
            if (first + r < p.down.positions) finish(filter, sums[r]);
        }
    }
}
