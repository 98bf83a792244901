// The windows of pooling, for it and for its gradient.
#pragma once
#include "conv/window.cuh"

// The cells of a window that fall in the image, when it has `margin` more on each side.
struct Window {
    int64_t start, count;

    TN_DEVICE Window(const tn_slide &axis, int64_t position, bool adaptive, int64_t margin = 0) {
        if (adaptive) {
            start = position * axis.length / axis.positions;
            count = ceil_div((position + 1) * axis.length, axis.positions) - start;
            return;
        }
        const int64_t corner = tap_at(axis, position, 0) + margin;
        int64_t before = max(-corner, 0LL), end = max(axis.length + 2 * margin - corner, 0LL);
        if (axis.dilation > 1)
            before = ceil_div(before, axis.dilation), end = ceil_div(end, axis.dilation);
        start = tap_at(axis, position, before);
        count = max(min(end, axis.taps) - before, 0LL);
    }
};

TN_DEVICE int64_t divisor_of(const tn_pooling_params &p, int64_t i, int64_t j) {
    if (p.divisor) return p.divisor;
    return Window(p.down, i, p.adaptive, p.count_padding ? p.down.padding : 0).count *
           Window(p.across, j, p.adaptive, p.count_padding ? p.across.padding : 0).count;
}

// The element of a kernel's result that lies at an index in memory.
struct Cell {
    int64_t image, channel, row, col;

    TN_DEVICE Cell(const tn_pooling_params &p, int64_t index, int64_t height, int64_t width) {
        if (p.channels_last) channel = take(index, p.channels);
        col = take(index, width), row = take(index, height);
        if (!p.channels_last) channel = take(index, p.channels);
        image = index;
    }
};
