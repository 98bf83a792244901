/* Folding the lanes of a vector: a template for cpu/simd/each_width.h. */

/* 0, 1, 2, ... for the 32-bit words of a vector. */
TN_INLINE vi32 FN(word_numbers)(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return tn_load_i32(numbers);
}

TN_INLINE MASK FN(first_lanes)(int64_t n) {
    return (MASK)(FN(word_numbers)() < (int32_t)n * WORDS);
}

TN_INLINE VEC FN(moved)(VEC v, vi32 from) { return (VEC)tn_permute_words((vi32)v, from); }

/* The sum of the lanes, or their maximum, in every lane. */
TN_INLINE VEC FN(fold_lanes)(VEC v, bool maximum) {
#pragma GCC unroll 4
    for (int distance = TN_VBYTES / 8; distance >= WORDS; distance /= 2) {
        const VEC other = FN(moved)(v, FN(word_numbers)() ^ distance);
        v = maximum ? FN(max)(v, other) : v + other;
    }
    return v;
}

/* Adds the sum of a's lanes and that of b's to two totals. They share all steps but the first. */
TN_INLINE void FN(fold_two)(double *of_a, double *of_b, VEC a, VEC b) {
    const MASK low = FN(first_lanes)(LANES / 2);
    VEC v = SELECT(low, a, b) + FN(moved)(SELECT(low, b, a), FN(word_numbers)() ^ TN_VBYTES / 8);
#pragma GCC unroll 4
    for (int distance = TN_VBYTES / 16; distance >= WORDS; distance /= 2)
        v += FN(moved)(v, FN(word_numbers)() ^ distance);
    *of_a += v[0], *of_b += v[LANES / 2];
}

/* As many whole slabs as fit in one vector, whose first `used` lanes they fill. A fold along the
 * axis is a running one in doubling steps, whose last value each lane then fetches. */
typedef struct {
    int steps;
    int64_t used;
    vi32 from[4], valid[4], last, position;
} FN(packing);

TN_INLINE FN(packing) FN(pack)(int length, int inner) {
    FN(packing) p = {.used = (int)LANES / (length * inner) * length * inner};
    const vi32 word = FN(word_numbers)();
    const int step = inner * WORDS;
    const vi32 steps =
        __builtin_convertvector((__builtin_convertvector(word, vf32) + 0.5f) / (float)step, vi32);
    const vi32 slab = __builtin_convertvector(
        (__builtin_convertvector(steps, vf32) + 0.5f) / (float)length, vi32);
    const vi32 inside = (vi32)FN(first_lanes)(p.used);
    p.position = (steps - slab * length) & inside;
    p.last = word + ((length - 1 - p.position) * step & inside);
#pragma GCC unroll 4
    for (int s = 0; s < 4; s++) {
        p.steps += 1 << s < length;
        p.valid[s] = p.position >= 1 << s;
        p.from[s] = word - (step << s & p.valid[s]);
    }
    return p;
}

TN_INLINE VEC FN(fold_packed)(VEC v, const FN(packing) * p, bool maximum) {
#pragma GCC unroll 4
    for (int s = 0; s < 4; s++) {
        if (s == p->steps) break;
        const VEC other = FN(moved)(v, p->from[s]);
        v = maximum ? FN(max)(v, other) : v + (VEC)((vi32)other & p->valid[s]);
    }
    return FN(moved)(v, p->last);
}

/* Over one row: the sum of a term, and of TERM_SHIFTED also that of its square. */
typedef struct {
    double sum, squares;
} FN(totals);

TN_INLINE VEC FN(term)(tn_row_term term, VEC x, VEC shift) {
    return term == TERM_SHIFTED ? x - shift : FN(exp_negative)(x - shift);
}

/* Each lane adds at most 64 terms before they go into the wide totals. */
TN_INLINE FN(totals)
    FN(add_up)(tn_row_term term, REAL *dst, const REAL *src, int64_t n, VEC shift, tn_lead ahead) {
    FN(totals) totals = {0, 0};
    for (int64_t i = 0; i < n;) {
        const int64_t end = tn_min(n, i + 256 * LANES);
        VEC sum[4] = {{0}}, squares[4] = {{0}};
        for (; i + 4 * LANES <= end; i += 4 * LANES) {
            VEC terms[4]; /* Stores come last, so that the four can be interleaved. */
#pragma GCC unroll 4
            for (int u = 0; u < 4; u++)
                terms[u] = FN(term)(term, FN(load)(src + i + u * LANES), shift);
#pragma GCC unroll 4
            for (int u = 0; u < 4; u++) {
                const int64_t at = i + u * LANES;
                if (term >= TERM_EXP && u * TN_VBYTES % 64 == 0)
                    fetch_lead(dst + at, src + at, ahead);
                if (term == TERM_STORED_EXP) FN(store)(dst + at, terms[u]);
                sum[u] += terms[u];
                squares[u] = FMA(terms[u], terms[u], squares[u]);
            }
        }
        for (; i < end; i += LANES) {
            const int64_t count = tn_min(end - i, LANES);
            if (term >= TERM_EXP) fetch_lead(dst + i, src + i, ahead);
            const VEC all = FN(term)(term, FN(load_some)(src + i, count), shift);
            if (term == TERM_STORED_EXP) FN(store_some)(dst + i, all, count);
            const VEC t = (VEC)((MASK)all & FN(first_lanes)(count));
            sum[0] += t;
            squares[0] = FMA(t, t, squares[0]);
        }
        const VEC all = sum[0] + sum[1] + (sum[2] + sum[3]);
        if (term == TERM_SHIFTED)
            FN(fold_two)(&totals.sum, &totals.squares, all,
                         squares[0] + squares[1] + (squares[2] + squares[3]));
        else
            totals.sum += FN(fold_lanes)(all, false)[0];
    }
    return totals;
}

/* A row's mean is shift + drift, of which only the first need be representable. */
typedef struct {
    REAL shift, drift;
    double variance;
} FN(spread);

/* The first pass takes no shift, which is enough where the mean is small beside the deviation.
 * Otherwise a second takes the deviations from the rounded mean, and their own mean corrects it. So
 * an offset far above the spread costs no accuracy. */
TN_INLINE FN(spread) FN(spread_of)(const REAL *x, int64_t n, bool centred) {
    const double share = 1 / (double)n;
    FN(spread) s = {0};
    for (int pass = 0;; pass++) {
        const FN(totals) t = FN(add_up)(TERM_SHIFTED, NULL, x, n, NUM(s.shift), (tn_lead){0});
        const double drift = !centred ? 0 : pass ? t.sum / (double)n : t.sum * share;
        s.variance = t.squares * share - drift * drift;
        s.drift = (REAL)drift;
        if (pass || !(4 * drift * drift > s.variance)) break;
        s.shift = s.drift;
    }
    if (s.variance < 0) s.variance = 0;
    return s;
}

/* Outside these, a variance has overflowed, or has lost bits to underflow. */
static const REAL FN(least_variance) = BY_WIDTH(0x1p-100, 0x1p-960);
static const REAL FN(greatest_variance) = BY_WIDTH(FLT_MAX, DBL_MAX);

/* Rows go through each pass in groups, so that the folds which end a pass overlap one another. */
TN_INLINE int64_t FN(group_size)(int64_t n) {
    const int64_t room = GROUP_BYTES / (int64_t)sizeof(REAL);
    return n * GROUP <= room ? GROUP : n >= room ? 1 : room / n;
}
