/* Winograd's transforms, with a channel in each lane. F(2, 3) is as in winograd.c. F(4, 3)
 * evaluates at 0, +-A, +-B and infinity; these have under half the error of 1 and 2. F(2, 2) takes
 * the products (d0 - d1) g0, d1 (g0 + g1) and (d2 - d1) g1, and adds the middle one to the others.
 *
 * A tile has m results a side, and a filter r taps. */
#include "cpu/conv/lane_kernels.h"
#include "cpu/gemm/kernels/gemm_lanes.h"

#define A 0.625f
#define B 1.5f

enum { MOST = 6 };

TN_INLINE vf32 plus(vf32 sum, float factor, vf32 x) {
    return tn_fma_f32(tn_splat_f32(factor), x, sum);
}

TN_INLINE void spread_weights(int m, int r, vf32 *out, const vf32 *g) {
    if (r == 2) {
        out[0] = g[0], out[1] = g[0] + g[1], out[2] = g[1];
        return;
    }
    out[0] = m == 2 ? g[0] : g[0] * (1 / (A * A * B * B));
    out[m + 1] = g[2];
    UNROLL for (int pair = 0; pair < m / 2; pair++) {
        const float at = m == 2 ? 1 : pair ? B : A, other = pair ? A : B;
        const float scale = m == 2 ? 0.5f : 1 / (2 * at * at * (at * at - other * other));
        const vf32 ends = plus(g[0], at * at, g[2]) * scale;
        out[1 + 2 * pair] = plus(ends, at * scale, g[1]);
        out[2 + 2 * pair] = plus(ends, -at * scale, g[1]);
    }
}

TN_INLINE void spread_inputs(int m, int r, vf32 *out, const vf32 *d) {
    if (r == 2) {
        out[0] = d[0] - d[1], out[1] = d[1], out[2] = d[2] - d[1];
        return;
    }
    if (m == 2) {
        out[0] = d[0] - d[2], out[1] = d[1] + d[2], out[2] = d[2] - d[1], out[3] = d[3] - d[1];
        return;
    }
    UNROLL for (int k = 0; k < 2; k++) {
        const float at = k ? B : A, other = k ? A : B;
        const vf32 even = plus(d[4], -other * other, d[2]), odd = plus(d[3], -other * other, d[1]);
        out[1 + 2 * k] = plus(even, at, odd);
        out[2 + 2 * k] = plus(even, -at, odd);
        out[5 * k] = plus(plus(d[4 + k], -(A * A + B * B), d[2 + k]), A * A * B * B, d[k]);
    }
}

TN_INLINE void gather_sums(int m, int r, vf32 *y, const vf32 *s) {
    if (r == 2) {
        y[0] = s[0] + s[1], y[1] = s[1] + s[2];
        return;
    }
    const vf32 even = s[1] + s[2], odd = s[1] - s[2];
    if (m == 2) {
        y[0] = s[0] + even, y[1] = odd + s[3];
        return;
    }
    const vf32 far_even = s[3] + s[4], far_odd = s[3] - s[4];
    y[0] = s[0] + (even + far_even);
    y[1] = plus(odd * A, B, far_odd);
    y[2] = plus(even * (A * A), B * B, far_even);
    y[3] = plus(plus(s[5], A * A * A, odd), B * B * B, far_odd);
}

TN_INLINE void filters(int m, int r, char *points, int64_t point_stride, const char *taps,
                       int64_t tap_stride, int64_t vectors) {
    for (int64_t at = 0; at < vectors * TN_VBYTES; at += TN_VBYTES) {
        vf32 down[3][MOST], g[3], across[MOST];
        for (int v = 0; v < r; v++) {
            UNROLL for (int u = 0; u < r; u++) {
                g[u] = tn_load_f32(taps + (r * u + v) * tap_stride + at);
            }
            spread_weights(m, r, down[v], g);
        }
        char *to = points + at;
        for (int u = 0; u < m + r - 1; u++) {
            UNROLL for (int v = 0; v < r; v++) g[v] = down[v][u];
            spread_weights(m, r, across, g);
            UNROLL for (int v = 0; v < m + r - 1; v++, to += point_stride)
                tn_store_f32(to, across[v]);
        }
    }
}

TN_INLINE void inputs(int m, int r, char *points, int64_t point_stride, const char *const *cells,
                      int64_t vectors) {
    const int side = m + r - 1;
    for (int64_t at = 0; at < vectors * TN_VBYTES; at += TN_VBYTES) {
        vf32 down[MOST][MOST], d[MOST], across[MOST];
        UNROLL for (int v = 0; v < side; v++) {
            UNROLL for (int u = 0; u < side; u++) d[u] = tn_load_f32(cells[u * side + v] + at);
            spread_inputs(m, r, down[v], d);
        }
        char *to = points + at;
        UNROLL for (int u = 0; u < side; u++) {
            UNROLL for (int v = 0; v < side; v++) d[v] = down[v][u];
            spread_inputs(m, r, across, d);
            UNROLL for (int v = 0; v < side; v++, to += point_stride) tn_store_f32(to, across[v]);
        }
    }
}

TN_INLINE bool outputs(int m, int r, const tn_winograd_tile *tile, const char *points,
                       int64_t point_stride) {
    const tn_winograd_tile t = *tile;
    const vf32 least = tn_splat_f32(t.relu ? 0 : -__builtin_inff());
    vf32 spoilt = {0};
    for (int64_t at = 0; at < t.vectors * TN_VBYTES; at += TN_VBYTES) {
        vf32 across[MOST][MOST], s[MOST], y[MOST];
        const char *from = points + at;
        UNROLL for (int u = 0; u < m + r - 1; u++) {
            UNROLL for (int v = 0; v < m + r - 1; v++, from += point_stride) s[v] =
                tn_load_f32(from);
            gather_sums(m, r, across[u], s);
        }
        const vf32 bias = tn_load_f32(t.bias + at);
        UNROLL for (int v = 0; v < m; v++) {
            if (v >= t.cols) break;
            UNROLL for (int u = 0; u < m + r - 1; u++) s[u] = across[u][v];
            gather_sums(m, r, y, s);
            spoilt = plus(spoilt, 0, m == 2 ? y[0] + y[1] : (y[0] + y[1]) + (y[2] + y[3]));
            UNROLL for (int u = 0; u < m; u++) {
                if (u >= t.rows) break;
                vf32 sum = y[u] + bias;
                if (t.residual.data)
                    sum += tn_load_f32(t.residual.data + u * t.residual.row_stride +
                                       v * t.residual.col_stride + at);
                tn_store_f32(t.y.data + u * t.y.row_stride + v * t.y.col_stride + at,
                             tn_max_f32(least, sum));
            }
        }
    }
    return !tn_any((vi8)(spoilt != spoilt));
}

#define TRANSFORMS(m, r)                                                                           \
    static void filters_##m##r(char *points, int64_t stride, const char *taps, int64_t tap_stride, \
                               int64_t vectors) {                                                  \
        filters(m, r, points, stride, taps, tap_stride, vectors);                                  \
    }                                                                                              \
    static void inputs_##m##r(char *points, int64_t stride, const char *const *cells,              \
                              int64_t count) {                                                     \
        inputs(m, r, points, stride, cells, count);                                                \
    }                                                                                              \
    static bool outputs_##m##r(const tn_winograd_tile *tile, const char *points, int64_t stride) { \
        return outputs(m, r, tile, points, stride);                                                \
    }
TRANSFORMS(2, 2)
TRANSFORMS(2, 3)
TRANSFORMS(4, 3)

const tn_lane_transforms TN_ISA_NAME(tn_transforms) = {{filters_22, inputs_22, outputs_22},
                                                       {filters_23, inputs_23, outputs_23},
                                                       {filters_43, inputs_43, outputs_43}};
