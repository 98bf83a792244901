// Convolution as a tiled product of the filters and the input's patches, which are gathered as they
// are needed. Each block of 256 threads takes tiles of 16 ROWS channels by 64 pixels, of any
// images. Positions in a padded image and in a filter must fit 30 bits. The grid's y cuts the
// sums into parts; if it is more than 1, there is a block for each tile.
#include "conv/window.cuh"
#include "gemm/tile.cuh"
#include "shared/meeting.cuh"

constexpr int COLS = 4;

// Walks over a filter's taps, (channel, u, v), 16 at a time and without dividing.
struct Taps {
    int u, v, height, width, u_step, v_step;
    int64_t offset, step, v_carry, u_carry;

    TN_DEVICE Taps(const tn_convolution_params &p, int64_t first, int64_t by_channel, int64_t by_u,
                   int64_t by_v)
        : height(p.down.taps), width(p.across.taps) {
        v = take(first, width), u = take(first, height);
        v_step = SIDE % width, u_step = SIDE / width % height;
        offset = first * by_channel + u * by_u + v * by_v;
        step = SIDE / width / height * by_channel + u_step * by_u + v_step * by_v;
        v_carry = by_u - width * by_v;
        u_carry = by_channel - height * by_u;
    }

    TN_DEVICE void advance() {
        u += u_step, v += v_step, offset += step;
        if (v >= width) v -= width, u++, offset += v_carry;
        if (u >= height) u -= height, offset += u_carry;
    }
};

struct FilterLoader {
    using F = Factor<A_DTYPE>;
    const tn_matrices &weights;
    const int term = thread_x(), line = thread_y(), count;
    const char *origin;
    Taps taps;
    F::Raw raw[ROWS];

    TN_DEVICE FilterLoader(const tn_convolution_params &p, int64_t group, int64_t top,
                           int64_t begin)
        : weights(p.product.a), count(lines_before(p.product.m - top, line, ROWS)),
          origin(weights.data + group * weights.steps[TN_BY_GROUP] + (top + line) * weights.row),
          taps(p, begin + term, weights.col, p.weight_down, p.weight_across) {}

    TN_DEVICE void fetch(bool inside) {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const char *at = origin + taps.offset + i * SIDE * weights.row;
            raw[i] = inside && i < count ? F::fetch(at, weights.dtype) : F::Raw(0);
        }
        taps.advance();
    }

    TN_DEVICE T value(int i) const { return F::value(raw[i]); }
};

struct PatchLoader {
    using F = Factor<B_DTYPE>;
    const tn_convolution_params &p;
    const int term = thread_y(), line = thread_x();
    Taps taps;
    const char *corners[COLS]; // Of each pixel's window, which may lie outside the image.
    int tops[COLS], lefts[COLS];
    F::Raw raw[COLS];

    TN_DEVICE PatchLoader(const tn_convolution_params &p, int64_t group, int64_t first,
                          int64_t begin)
        : p(p), taps(p, begin + term, p.product.b.row, p.down.dilation * p.down.step,
                     p.across.dilation * p.across.step) {
#pragma unroll
        for (int j = 0; j < COLS; j++) {
            int64_t image = min(first + line + j * SIDE, p.product.n - 1);
            lefts[j] = tap_at(p.across, take(image, p.across.positions), 0);
            tops[j] = tap_at(p.down, take(image, p.down.positions), 0);
            corners[j] = Place{{tops[j], image, group}}.of(p.product.b) + lefts[j] * p.across.step;
        }
    }

    TN_DEVICE void fetch(bool inside) {
        const int down = taps.u * (int)p.down.dilation, across = taps.v * (int)p.across.dilation;
#pragma unroll
        for (int j = 0; j < COLS; j++) {
            const bool in_image = (unsigned)(tops[j] + down) < (unsigned)p.down.length &&
                                  (unsigned)(lefts[j] + across) < (unsigned)p.across.length;
            raw[j] = inside && in_image ? F::fetch(corners[j] + taps.offset, p.product.b.dtype)
                                        : F::Raw(0);
        }
        taps.advance();
    }

    TN_DEVICE T value(int j) const { return F::value(raw[j]); }
};

extern "C" __global__ void __launch_bounds__(TN_PRODUCT_THREADS, 2)
    tn_convolve(const tn_convolution_params p) {
    const tn_gpu_product &product = p.product;
    const int64_t down = ceil_div(product.m, ROWS * SIDE),
                  across = ceil_div(product.n, COLS * SIDE);
    const int64_t share = ceil_div(product.k, gridDim.y * SIDE) * SIDE, begin = blockIdx.y * share;
    for (int64_t tile = blockIdx.x; tile < down * across * p.groups; tile += gridDim.x) {
        int64_t group = tile;
        const int64_t top = take(group, down) * ROWS * SIDE;
        const int64_t left = take(group, across) * COLS * SIDE;
        FilterLoader filters(p, group, top, begin);
        PatchLoader patches(p, group, left, begin);
        T sums[ROWS][COLS] = {};
        accumulate(sums, filters, patches, min(share, product.k - begin));
        if (!join_parts<ROWS * COLS>(sums[0], p.meeting, tile)) return;
        finish_tile(sums, product.m, product.n, top, left, [&](int64_t image) {
            const int64_t j = take(image, p.across.positions), i = take(image, p.down.positions);
            return Column(product.out, Place{{i, image, group}}, j);
        });
    }
}
