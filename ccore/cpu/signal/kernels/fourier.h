/* Fourier transforms of real frames, one in each lane, for cpu/simd/each_width.h.
 * Method: decimation in frequency, in place and depth first, with radices 4, 2 and any odd prime.
 * A point is whole vectors, so nothing is shuffled, and the scrambled order costs only a look-up.
 * Error: of the order of epsilon times the logarithm of the length, relative to a frame's norm. */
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
TN_INLINE POINT FN(halved)(POINT a) { return (POINT){a.re * (REAL)0.5, a.im * (REAL)0.5}; }

TN_INLINE POINT FN(turned)(POINT a, ROOT w) {
    return (POINT){FMA(a.re, NUM(w.re), -(a.im * w.im)), FMA(a.re, NUM(w.im), a.im * w.re)};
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
                          const ROOT *roots, POINT *spare) {
    enum { CACHED = 16384 / sizeof(POINT) };
    for (; count > 1; radices++) {
        if (blocks > 1 && blocks * count > CACHED && count > CACHED / 8) {
            for (int64_t b = 0; b < blocks; b++)
                FN(transform)(z + b * count, 1, count, step, radices, roots, spare);
            return;
        }
        const int radix = *radices;
        const int64_t gap = count / radix, unit = gap * step;
        POINT pairs[4];
        for (POINT *at = z; at < z + blocks * count; at += count) {
            if (radix == 4) {
                FN(butterfly_4)(at, gap, roots, 0, false);
                for (int64_t j = 1; j < gap; j++)
                    FN(butterfly_4)(at + j, gap, roots, j * step, true);
            } else if (radix == 2) {
                for (int64_t j = 0; j < gap; j++) {
                    const POINT a = at[j], b = at[j + gap];
                    at[j] = FN(plus)(a, b);
                    at[j + gap] = FN(twiddled)(FN(minus)(a, b), roots, j * step, j > 0);
                }
            } else if (radix == 3) {
                for (int64_t j = 0; j < gap; j++)
                    FN(butterfly_odd)(at + j, gap, roots, j * step, j > 0, 3, unit, pairs);
            } else if (radix == 5) {
                for (int64_t j = 0; j < gap; j++)
                    FN(butterfly_odd)(at + j, gap, roots, j * step, j > 0, 5, unit, pairs);
            } else {
                for (int64_t j = 0; j < gap; j++)
                    FN(butterfly_odd)(at + j, gap, roots, j * step, j > 0, radix, unit, spare);
            }
        }
        blocks *= radix, step *= radix, count = gap;
    }
}

static void FN(transform_all)(POINT *z, char *spare, const tn_fourier_plan *plan) {
    FN(transform)(z, 1, plan->points, plan->length / plan->points, plan->radices,
                  (const ROOT *)plan->roots, (POINT *)spare);
}

/* Writes the first `frames` lanes as complex numbers, and asks for the memory of the next ones. */
TN_INLINE void FN(store_bin)(char *row, POINT a, int64_t frames) {
    /* A zip takes half of each 16 bytes. So the first half of the lanes goes to those halves. */
    const vi32 word = tn_word_numbers();
    const vi32 from = (word >> 2) * 2 + (word >> 1 & 1) * (TN_VBYTES / 8) + (word & 1);
    const vu8 re = (vu8)tn_permute_words((vi32)a.re, from);
    const vu8 im = (vu8)tn_permute_words((vi32)a.im, from);
    const vu8 low = tn_zip(re, im, sizeof(REAL), false), high = tn_zip(re, im, sizeof(REAL), true);
    if (TN_LIKELY(frames == TN_LANES(REAL))) {
        tn_store_u8(row, low);
        tn_store_u8(row + TN_VBYTES, high);
        tn_fetch(row, 4 * TN_VBYTES - 1);
        if (TN_VBYTES == 64) tn_fetch(row, 3 * TN_VBYTES - 1);
    } else {
        const int64_t nbytes = frames * (int64_t)sizeof(ROOT);
        tn_store_bytes(row, low, tn_min(nbytes, TN_VBYTES));
        if (nbytes > TN_VBYTES) tn_store_bytes(row + TN_VBYTES, high, nbytes & (TN_VBYTES - 1));
    }
}

static void FN(forward)(char *spectra, int64_t row_bytes, int64_t frames, char *samples,
                        char *spare, const tn_fourier_plan *plan) {
    const int64_t n = plan->length, m = plan->points;
    const int32_t *const places = plan->places;
    const REAL *const window = (const REAL *)plan->window;
    const ROOT *const roots = (const ROOT *)plan->roots;
    VEC *const x = (VEC *)samples;
    POINT *const z = (POINT *)samples;
    for (int64_t j = 0; window && j < n; j++) x[j] *= window[j];
    for (int64_t j = n - 1; m == n && j >= 0; j--) z[j] = (POINT){x[j], NUM(0)};
    FN(transform_all)(z, spare, plan);
    if (m == n) {
        for (int64_t k = 0; k <= n / 2; k++)
            FN(store_bin)(spectra + k * row_bytes, z[places[k]], frames);
        return;
    }
    /* The even samples were the real parts, and the odd ones the imaginary parts. */
    FN(store_bin)(spectra, (POINT){z->re + z->im, NUM(0)}, frames);
    FN(store_bin)(spectra + m * row_bytes, (POINT){z->re - z->im, NUM(0)}, frames);
    for (int64_t k = 1; k <= m / 2; k++) {
        const POINT a = FN(halved)(z[places[k]]), b = FN(halved)(FN(mirrored)(z[places[m - k]]));
        const POINT even = FN(plus)(a, b), odd = FN(times_i)(FN(turned)(FN(minus)(b, a), roots[k]));
        FN(store_bin)(spectra + k * row_bytes, FN(plus)(even, odd), frames);
        FN(store_bin)(spectra + (m - k) * row_bytes, FN(mirrored)(FN(minus)(even, odd)), frames);
    }
}

static void FN(transposed)(char *data, char *points, char *spare, const tn_fourier_plan *plan) {
    const int64_t n = plan->length, m = plan->points;
    const ROOT *const roots = (const ROOT *)plan->roots;
    POINT *const g = (POINT *)data, *const z = (POINT *)points;
    if (m == n) {
        memcpy(z, g, (size_t)(n / 2 + 1) * sizeof *z);
        memset(z + n / 2 + 1, 0, (size_t)(n / 2) * sizeof *z);
    } else {
        z[0] = (POINT){g[0].re + g[m].re, g[0].re - g[m].re};
        for (int64_t k = 1; k < m; k++) {
            const POINT a = FN(halved)(g[k]), b = FN(halved)(FN(mirrored)(g[m - k]));
            z[k] = FN(plus)(FN(plus)(a, b), FN(times_i)(FN(turned)(FN(minus)(a, b), roots[k])));
        }
    }
    FN(transform_all)(z, spare, plan);
    if (m == n)
        for (int64_t j = 0; j < m; j++) ((VEC *)data)[j] = z[plan->places[j]].re;
    else
        for (int64_t j = 0; j < m; j++) g[j] = z[plan->places[j]];
}

#undef POINT
#undef ROOT
