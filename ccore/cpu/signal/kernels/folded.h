/* The steps that transform one line, folded into a matrix; a part of fourier.h.
 * Method: Bailey's four steps. An inverse is the conjugate of the conjugate's transform. */
#define LANES TN_LANES(REAL)
#define SIZE (2 * (int64_t)sizeof(REAL))

TN_INLINE POINT FN(turned_by)(POINT a, const tn_fourier_tables *tables, int64_t k) {
    const tn_turn w = tn_turn_at(tables, k);
    return FN(turned)(a, (ROOT){(REAL)w.re, (REAL)w.im});
}

/* Up to `count` complex numbers from `first` on. The other lanes are zero, or are not stored. */
TN_INLINE POINT FN(load_run)(const char *x, int64_t first, int64_t count) {
    if (TN_LIKELY(count >= LANES)) return FN(load_point)((tn_lane_rows){(char *)x, SIZE}, first);
    if (count <= 0) return (POINT){NUM(0), NUM(0)};
    const char *at = x + first * SIZE;
    const vu8 low = tn_load_some_u8(at, count * SIZE);
    const vu8 high =
        count > LANES / 2 ? tn_load_first_u8(at + TN_VBYTES, count * SIZE - TN_VBYTES) : (vu8){0};
    return (POINT){(VEC)alternate(low, high, sizeof(REAL), false),
                   (VEC)alternate(low, high, sizeof(REAL), true)};
}

TN_INLINE void FN(store_run)(char *y, int64_t first, int64_t count, POINT a) {
    if (TN_LIKELY(count >= LANES)) {
        FN(store_point)((tn_lane_rows){y, SIZE}, first, a);
    } else if (count > 0) {
        char *at = y + first * SIZE;
        tn_store_some_u8(at, interleaved((vu8)a.re, (vu8)a.im, sizeof(REAL), false), count * SIZE);
        if (count > LANES / 2)
            tn_store_first_u8(at + TN_VBYTES, interleaved((vu8)a.re, (vu8)a.im, sizeof(REAL), true),
                              count * SIZE - TN_VBYTES);
    }
}

/* The first `count` lanes, last to first. */
TN_INLINE POINT FN(reversed)(POINT a, int64_t count) {
    const int words = sizeof(REAL) / 4;
    const vi32 from =
        (((int)count * words - 1 - tn_word_numbers()) ^ (words - 1)) & (int)(TN_LANES(float) - 1);
    return (POINT){(VEC)tn_permute_words((vi32)a.re, from),
                   (VEC)tn_permute_words((vi32)a.im, from)};
}

/* Given frequencies from `first` on, of a real line of length n. That of 0 is left alone. */
TN_INLINE void FN(store_negatives)(char *y, int64_t n, int64_t first, int64_t count, POINT a) {
    FN(store_run)(y, n - first - count + 1, count - !first, FN(reversed)(FN(mirrored)(a), count));
}

/* i (b - a), turned by first, first + 1... It is what the odd samples of a real line add to a + b,
 * where a is at those frequencies, and b at those that mirror them. */
TN_INLINE POINT FN(odd_part)(POINT a, POINT b, const tn_fourier_tables *tables, int64_t first) {
    const POINT turns = FN(turned_by)(*(const POINT *)tables->neighbours, tables, first);
    return FN(times_i)(FN(product)(FN(minus)(b, a), turns));
}

/* The frequencies that are their own negatives are real, whatever an input holds there. */
TN_INLINE POINT FN(real_at_0)(POINT a, int64_t first) {
    if (!first) a.im[0] = 0;
    return a;
}

TN_INLINE void FN(load_columns)(POINT *z, const tn_folded_line *line, int64_t first,
                                int64_t count) {
    const tn_fourier_tables *tables = line->tables;
    const int64_t n = tables->key.length, width = tables->across.points;
    const int64_t m = tables->down.points * width;
    const tn_transform transform = tables->key.transform;
    const char *x = line->x;
    const REAL re = (REAL)(transform == TN_RFFT && m < n ? line->scale / 2 : line->scale);
    const REAL im = transform == TN_FFT || transform == TN_RFFT ? re : -re;
    if (transform < TN_RFFT || (transform == TN_RFFT && m < n)) {
        for (int64_t j = first; j < m; j += width) {
            const POINT a = FN(load_run)(x, j, count);
            *z++ = (POINT){a.re * re, a.im * im};
        }
    } else if (transform == TN_RFFT) {
        for (int64_t j = first; j < m; j += width)
            *z++ = (POINT){FN(load_some)((const REAL *)x + j, count) * re, NUM(0)};
    } else if (m == n) {
        for (int64_t j = first; j < m; j += width) {
            const POINT a = FN(real_at_0)(FN(load_run)(x, j, tn_min(count, n / 2 + 1 - j)), j);
            *z = (POINT){a.re * (2 * re), a.im * (2 * im)};
            if (!j) z->re[0] = a.re[0] * re;
            z++;
        }
    } else {
        for (int64_t j = first; j < m; j += width) {
            POINT a = FN(load_run)(x, j, count);
            POINT b = FN(reversed)(FN(load_run)(x, m - j - count + 1, count), count);
            a = FN(real_at_0)((POINT){a.re * re, a.im * im}, j);
            b = FN(real_at_0)(FN(times)(b, re), j);
            *z++ = FN(plus)(FN(plus)(a, b), FN(odd_part)(a, b, tables, j));
        }
    }
}

static void FN(fold_down)(const tn_folded_line *line, int64_t first, tn_fourier_work *work) {
    const tn_fourier_tables *tables = line->tables;
    const int64_t width = tables->across.points, needed = tn_rows_needed(tables);
    const int64_t step = tables->key.length == tables->down.points * width ? first : 2 * first;
    const int32_t *const places = tables->down.places;
    const POINT *const by_lane = (const POINT *)tables->by_lane;
    POINT *const z = (POINT *)work->points;
    vu8 *const rows = (vu8 *)work->other;
    if (first + LANES <= width)
        FN(load_columns)(z, line, first, LANES);
    else
        FN(load_columns)(z, line, first, width - first);
    FN(transform_all)(z, work, &tables->down);
    for (int64_t k = 0; k < needed; k++) {
        const POINT turns = first ? FN(turned_by)(by_lane[k], tables, k * step) : by_lane[k];
        const POINT a = FN(product)(z[places[k]], turns);
        rows[2 * k] = interleaved((vu8)a.re, (vu8)a.im, sizeof(REAL), false);
        rows[2 * k + 1] = interleaved((vu8)a.re, (vu8)a.im, sizeof(REAL), true);
    }
}

static void FN(fold_across)(const tn_folded_line *line, int64_t first, tn_fourier_work *work) {
    const tn_fourier_tables *tables = line->tables;
    const int64_t height = tables->down.points, width = tables->across.points;
    const int64_t m = height * width, needed = tn_rows_needed(tables);
    const int64_t count = tn_min(LANES, needed - first);
    const tn_transform transform = tables->key.transform;
    const int32_t *places = tables->across.places;
    const char *const between = line->between;
    char *const y = line->y;
    POINT *const z = (POINT *)work->points;
    for (int64_t j = 0; j < width; j++) z[j] = FN(load_run)(between, first + j * needed, count);
    FN(transform_all)(z, work, &tables->across);
    if (between == y) {
        const REAL sign = transform == TN_FFT || transform == TN_RFFT ? 1 : -1;
        for (int64_t k = first; k < m; k += height, places++)
            FN(store_run)(y, k, count, (POINT){z[*places].re, z[*places].im * sign});
    } else if (transform == TN_RFFT) {
        const bool negatives = line->gives_negatives;
        for (int64_t k = first; k < m; k += height, places++) {
            if (negatives || k <= m / 2) FN(store_run)(y, k, count, FN(real_at_0)(z[*places], k));
            if (negatives || k > m / 2) FN(store_negatives)(y, m, k, count, z[*places]);
        }
    } else {
        for (int64_t k = first; k < m; k += height, places++)
            FN(store_some)((REAL *)y + k, z[*places].re, count);
    }
}

TN_INLINE void FN(mirror_run)(const tn_folded_line *line, int64_t k, int64_t count) {
    const tn_fourier_tables *tables = line->tables;
    const int64_t m = tables->key.length / 2, other = m - k - count + 1;
    char *const y = line->y;
    const POINT a = FN(load_run)(y, k, count);
    const POINT b = FN(mirrored)(FN(reversed)(FN(load_run)(y, other, count), count));
    const POINT even = FN(plus)(a, b), odd = FN(odd_part)(a, b, tables, k);
    const POINT low = FN(plus)(even, odd), high = FN(minus)(even, odd); /* At k, and at m + k. */
    FN(store_run)(y, k, count, low);
    FN(store_negatives)(y, 2 * m, m + k, count, high);
    if (!line->gives_negatives) return;
    FN(store_negatives)(y, 2 * m, k, count, low);
    FN(store_run)(y, m + k, count, high);
}

/* The even samples were the real parts, and the odd ones the imaginary parts. */
static void FN(fold_mirror)(const tn_folded_line *line, int64_t first, tn_fourier_work *work) {
    (void)work;
    const int64_t m = line->tables->key.length / 2;
    if (!first) {
        ROOT *const y = (ROOT *)line->y;
        const ROOT a = {2 * y->re, 2 * y->im};
        y[0] = (ROOT){a.re + a.im, 0}, y[m] = (ROOT){a.re - a.im, 0};
    }
    if (first + LANES <= m / 2)
        FN(mirror_run)(line, first + 1, LANES);
    else if (first < m / 2)
        FN(mirror_run)(line, first + 1, m / 2 - first);
}

#undef LANES
#undef SIZE
