// Resampling of two axes from DTYPE into RESULT, by way of COMPUTE. One kernel writes the tables of
// taps, and in the other a thread sums the taps of one result. Launch with any one-dimensional
// grid.
#include "shared/digits.cuh"
#include "shared/grid.cuh"

#include "signal/resample_params.h"

using T = Value<COMPUTE>;

// How many rows of the matrix start, or end, at or before a column.
TN_DEVICE int64_t rows_before(const tn_stretch &stretch, int64_t column, bool by_end) {
    int64_t low = 0, high = stretch.outputs;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        const tn_span span = tn_span_of(&stretch, middle);
        if ((by_end ? span.end : span.first) <= column)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

extern "C" __global__ void tn_resample_taps(const tn_resample_params p) {
    const tn_resampled_axis axis = blockIdx.y ? p.axes[1] : p.axes[0];
    for (int64_t i = thread_in_grid(); i < axis.stretch.outputs; i += threads_in_grid()) {
        double *const weights = (double *)axis.weights + i * axis.width;
        const tn_span span = axis.rows[i] = tn_write_taps(weights, &axis.stretch, i);
        for (int64_t k = 0; sizeof(T) == 4 && k < span.end - span.first; k++) {
            const T weight = T(((volatile double *)weights)[k]);
            ((volatile T *)weights)[k] = weight;
        }
    }
    if (p.transposed)
        for (int64_t i = thread_in_grid(); i < axis.stretch.inputs; i += threads_in_grid())
            axis.columns[i] = {rows_before(axis.stretch, i, true),
                               rows_before(axis.stretch, i, false)};
}

// What position `from` of x adds to position `to` of y.
TN_DEVICE T weight_of(const tn_resampled_axis &axis, bool transposed, tn_span span, int64_t to,
                      int64_t from) {
    const int64_t row = transposed ? from : to, column = transposed ? to : from;
    if (transposed) {
        span = axis.rows[row];
        if (column < span.first || column >= span.end) return 0;
    }
    return ((const T *)((const double *)axis.weights + row * axis.width))[column - span.first];
}

extern "C" __global__ void tn_resample(const tn_resample_params p) {
    const tn_resampled_axis &down = p.axes[0], &across = p.axes[1];
    for (int64_t item = thread_in_grid(); item < p.count; item += threads_in_grid()) {
        int64_t plane = item, channel, i, j;
        if (p.by_width.value) {
            uint32_t rest = item;
            channel = take(rest, p.by_channels), j = take(rest, p.by_width);
            i = take(rest, p.by_height), plane = rest;
        } else {
            channel = take(plane, p.channels), j = take(plane, across.to), i = take(plane, down.to);
        }
        const tn_span rows = (p.transposed ? down.columns : down.rows)[i];
        const tn_span cols = (p.transposed ? across.columns : across.rows)[j];
        const T nothing = rows.first < rows.end && cols.first < cols.end ? -T(0) : T(0);
        T sum = nothing;
        for (int64_t u = rows.first; u < rows.end; u++) {
            const Stored<DTYPE> *line = (const Stored<DTYPE> *)p.x + channel +
                                        (plane * down.from + u) * across.from * p.channels;
            T part = nothing;
            for (int64_t v = cols.first; v < cols.end; v++)
                part += weight_of(across, p.transposed, cols, j, v) *
                        T(load<DTYPE>(line + v * p.channels));
            sum += weight_of(down, p.transposed, rows, i, u) * part;
        }
        store<RESULT>((Stored<RESULT> *)p.y + item, sum);
    }
}
