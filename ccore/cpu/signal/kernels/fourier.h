/* Fourier transforms of frames, one in each lane, for cpu/simd/each_width.h.
 * Method: decimation in frequency, in place and depth first, with radices 4, 2 and any odd prime.
 * A point is whole vectors, so nothing is shuffled, and the scrambled order costs only a look-up.
 * Scaling comes first, so that no sum overflows long before the result would.
 * Error: of the order of epsilon times the logarithm of the length, relative to a frame's norm.
 * Scaled inputs may be subnormal, which adds up to the length times the least such number. */
#define POINT FN(point)
#define ROOT FN(root)

typedef struct {
    VEC re, im;
} POINT;

typedef struct {
    REAL re, im;
} ROOT;

TN_INLINE POINT FN(plus)(POINT a, POINT b) { return (POINT){a.re + b.re, a.im + b.im}; }
TN_INLINE POINT FN(minus)(POINT a, POINT b) { return (POINT){a.re - b.re, a.im - b.im}; }
TN_INLINE POINT FN(times_i)(POINT a) { return (POINT){-a.im, a.re}; }
TN_INLINE POINT FN(mirrored)(POINT a) { return (POINT){a.re, -a.im}; }
TN_INLINE POINT FN(times)(POINT a, REAL x) { return (POINT){a.re * x, a.im * x}; }

TN_INLINE POINT FN(product)(POINT a, POINT b) {
    return (POINT){FMA(a.re, b.re, -(a.im * b.im)), FMA(a.re, b.im, a.im * b.re)};
}

TN_INLINE POINT FN(turned)(POINT a, ROOT w) {
    return FN(product)(a, (POINT){NUM(w.re), NUM(w.im)});
}

/* The butterflies take points that are `gap` apart. If they twiddle, result k is turned by
 * roots[k * turn]. */
TN_INLINE POINT FN(twiddled)(POINT a, const ROOT *roots, int64_t turn, bool twiddles) {
    return twiddles ? FN(turned)(a, roots[turn]) : a;
}

TN_INLINE void FN(butterfly_4)(POINT *z, int64_t gap, const ROOT *roots, int64_t turn,
                               bool twiddles) {
    const POINT a = FN(plus)(z[0], z[2 * gap]), b = FN(minus)(z[0], z[2 * gap]);
    const POINT c = FN(plus)(z[gap], z[3 * gap]), d = FN(times_i)(FN(minus)(z[gap], z[3 * gap]));
    z[0] = FN(plus)(a, c);
    z[gap] = FN(twiddled)(FN(minus)(b, d), roots, turn, twiddles);
    z[2 * gap] = FN(twiddled)(FN(minus)(a, c), roots, 2 * turn, twiddles);
    z[3 * gap] = FN(twiddled)(FN(plus)(b, d), roots, 3 * turn, twiddles);
}

/* Points j and radix - j enter as their sum and their difference, which then have real factors.
 * roots[unit] is the radix's own root of unity. */
TN_INLINE void FN(butterfly_odd)(POINT *z, int64_t gap, const ROOT *roots, int64_t turn,
                                 bool twiddles, int radix, int64_t unit, POINT *pairs) {
    const POINT first = z[0];
    POINT total = first;
#pragma GCC unroll 2
    for (int j = 1; j <= radix / 2; j++) {
        pairs[2 * j - 2] = FN(plus)(z[j * gap], z[(radix - j) * gap]);
        pairs[2 * j - 1] = FN(minus)(z[j * gap], z[(radix - j) * gap]);
        total = FN(plus)(total, pairs[2 * j - 2]);
    }
    z[0] = total;
#pragma GCC unroll 2
    for (int k = 1; k <= radix / 2; k++) {
        POINT even = first, odd = {NUM(0), NUM(0)};
        int power = 0;
#pragma GCC unroll 2
        for (int j = 1; j <= radix / 2; j++) {
            power += power + k < radix ? k : k - radix;
            const VEC cosine = NUM(roots[power * unit].re), sine = NUM(roots[power * unit].im);
            const POINT sum = pairs[2 * j - 2], difference = pairs[2 * j - 1];
            even = (POINT){FMA(cosine, sum.re, even.re), FMA(cosine, sum.im, even.im)};
            odd = (POINT){FMA(sine, difference.re, odd.re), FMA(sine, difference.im, odd.im)};
        }
        odd = FN(times_i)(odd);
        z[k * gap] = FN(twiddled)(FN(plus)(even, odd), roots, k * turn, twiddles);
        z[(radix - k) * gap] =
            FN(twiddled)(FN(minus)(even, odd), roots, (radix - k) * turn, twiddles);
    }
}

/* Transforms `blocks` runs of `count` points each, of which roots[step] is the root of unity. */
static void FN(transform)(POINT *z, int64_t blocks, int64_t count, int64_t step, const int *radices,
                          const ROOT *roots, tn_fourier_work *work) {
    POINT *const spare = (POINT *)work->spare;
    enum { CACHED = 16384 / sizeof(POINT) };
    for (; count > 1; radices++) {
        if (blocks > 1 && blocks * count > CACHED && count > CACHED / 8) {
            for (int64_t b = 0; b < blocks; b++)
                FN(transform)(z + b * count, 1, count, step, radices, roots, work);
            return;
        }
        const int radix = *radices;
        const int64_t gap = count / radix, unit = gap * step;
        POINT pairs[4];
        for (POINT *at = z; at < z + blocks * count; at += count) {
            if (radix == 4) {
                FN(butterfly_4)(at, gap, roots, 0, false);
                for (int64_t j = 1; j < gap; j++, fetch_soon(work))
                    FN(butterfly_4)(at + j, gap, roots, j * step, true);
            } else if (radix == 2) {
                for (int64_t j = 0; j < gap; j++) {
                    const POINT a = at[j], b = at[j + gap];
                    at[j] = FN(plus)(a, b);
                    at[j + gap] = FN(twiddled)(FN(minus)(a, b), roots, j * step, j > 0);
                }
            } else if (radix == 3) {
                for (int64_t j = 0; j < gap; j++, fetch_soon(work))
                    FN(butterfly_odd)(at + j, gap, roots, j * step, j > 0, 3, unit, pairs);
            } else if (radix == 5) {
                for (int64_t j = 0; j < gap; j++, fetch_soon(work))
                    FN(butterfly_odd)(at + j, gap, roots, j * step, j > 0, 5, unit, pairs);
            } else {
                for (int64_t j = 0; j < gap; j++)
                    FN(butterfly_odd)(at + j, gap, roots, j * step, j > 0, radix, unit, spare);
            }
        }
        blocks *= radix, step *= radix, count = gap;
    }
}

static void FN(transform_all)(POINT *z, tn_fourier_work *work, const tn_fourier_plan *plan) {
    FN(transform)(z, 1, plan->points, plan->length / plan->points, plan->radices,
                  (const ROOT *)plan->roots, work);
}

/* Both ask for the memory of the next frames. */
TN_INLINE POINT FN(load_point)(tn_lane_rows x, int64_t j) {
    const char *row = x.data + j * x.stride;
    const vu8 low = tn_load_u8(row), high = tn_load_u8(row + TN_VBYTES);
    tn_fetch(row, 4 * TN_VBYTES - 1);
    if (TN_VBYTES == 64) tn_fetch(row, 3 * TN_VBYTES - 1);
    return (POINT){(VEC)alternate(low, high, sizeof(REAL), false),
                   (VEC)alternate(low, high, sizeof(REAL), true)};
}

TN_INLINE void FN(store_point)(tn_lane_rows y, int64_t k, POINT a) {
    char *row = y.data + k * y.stride;
    tn_store_u8(row, interleaved((vu8)a.re, (vu8)a.im, sizeof(REAL), false));
    tn_store_u8(row + TN_VBYTES, interleaved((vu8)a.re, (vu8)a.im, sizeof(REAL), true));
    tn_fetch(row, 4 * TN_VBYTES - 1);
    if (TN_VBYTES == 64) tn_fetch(row, 3 * TN_VBYTES - 1);
}

TN_INLINE void FN(store_frequency)(tn_lane_rows y, int64_t k, POINT a, int64_t n, bool negative) {
    if (negative) FN(store_point)(y, n - k, FN(mirrored)(a));
    FN(store_point)(y, k, a);
}

static void FN(from_real)(tn_lane_rows y, POINT *z, tn_fourier_work *work,
                          const tn_fourier_plan *plan) {
    const int64_t n = plan->length, m = plan->points;
    const int32_t *const places = plan->places;
    const REAL *const window = (const REAL *)plan->window, scale = (REAL)plan->scale;
    const ROOT *const roots = (const ROOT *)plan->roots;
    const bool negatives = plan->gives_negatives;
    VEC *const x = (VEC *)z;
    for (int64_t j = 0; window && j < n; j++) x[j] *= window[j];
    for (int64_t j = 0; scale != 1 && j < n; j++) x[j] *= scale;
    for (int64_t j = n - 1; m == n && j >= 0; j--) z[j] = (POINT){x[j], NUM(0)};
    FN(transform_all)(z, work, plan);
    if (m == n) {
        for (int64_t k = 0; k <= n / 2; k++)
            FN(store_frequency)(y, k, z[places[k]], n, negatives && k);
        return;
    }
    /* The even samples were the real parts, and the odd ones the imaginary parts. */
    FN(store_point)(y, 0, (POINT){z->re + z->im, NUM(0)});
    FN(store_point)(y, m, (POINT){z->re - z->im, NUM(0)});
    for (int64_t k = 1; k <= m / 2; k++) {
        const POINT a = FN(times)(z[places[k]], 0.5);
        const POINT b = FN(times)(FN(mirrored)(z[places[m - k]]), 0.5);
        const POINT even = FN(plus)(a, b), odd = FN(times_i)(FN(turned)(FN(minus)(b, a), roots[k]));
        FN(store_frequency)(y, k, FN(plus)(even, odd), n, negatives);
        FN(store_frequency)(y, m - k, FN(mirrored)(FN(minus)(even, odd)), n, negatives);
    }
}

/* The inverse is the transpose of the conjugate, with a frequency counted for its negative too. */
static void FN(to_real)(POINT *y, POINT *z, tn_fourier_work *work, const tn_fourier_plan *plan) {
    const int64_t n = plan->length, m = plan->points;
    const ROOT *const roots = (const ROOT *)plan->roots;
    const bool inverts = plan->transform == TN_IRFFT;
    const REAL scale = (REAL)plan->scale, re = inverts ? scale : scale / 2, im = inverts ? -re : re;
    if (m == n) {
        z[0] = (POINT){z->re * scale, NUM(0)};
        for (int64_t k = 1; k <= n / 2; k++) z[k] = (POINT){z[k].re * (2 * re), z[k].im * (2 * im)};
        memset(z + n / 2 + 1, 0, (size_t)(n / 2) * sizeof *z);
    } else {
        const VEC first = z->re * scale, last = z[m].re * scale;
        z[0] = (POINT){first + last, first - last};
        for (int64_t k = 1; k <= m / 2; k++) {
            const POINT a = {z[k].re * re, z[k].im * im}, b = {z[m - k].re * re, z[m - k].im * -im};
            const POINT even = FN(plus)(a, b);
            const POINT odd = FN(times_i)(FN(turned)(FN(minus)(a, b), roots[k]));
            z[k] = FN(plus)(even, odd);
            z[m - k] = FN(mirrored)(FN(minus)(even, odd));
        }
    }
    FN(transform_all)(z, work, plan);
    if (m == n)
        for (int64_t j = 0; j < m; j++) ((VEC *)y)[j] = z[plan->places[j]].re;
    else
        for (int64_t j = 0; j < m; j++) y[j] = z[plan->places[j]];
}

static void FN(transform_frames)(tn_lane_rows y, tn_lane_rows x, tn_fourier_work *work,
                                 const tn_fourier_plan *plan) {
    const int64_t n = plan->length;
    POINT *const z = (POINT *)work->points;
    if (plan->transform == TN_RFFT) {
        FN(from_real)(y, z, work, plan);
    } else if (plan->transform > TN_RFFT) {
        for (int64_t k = 0; k <= n / 2; k++) z[k] = FN(load_point)(x, k);
        FN(to_real)((POINT *)work->other, z, work, plan);
    } else {
        const int32_t *const places = plan->places;
        const REAL scale = (REAL)plan->scale;
        for (int64_t j = 0; j < n; j++) z[j] = FN(times)(FN(load_point)(x, j), scale);
        FN(transform_all)(z, work, plan);
        for (int64_t k = 0; k < n; k++) FN(store_point)(y, k, z[places[k]]);
    }
}

#include "cpu/signal/kernels/folded.h"

#undef POINT
#undef ROOT
