/* Uniform, normal and exponential floats: a template for cpu/simd/each_width.h. A lane's result
 * does not depend on where in a vector it falls. */

/* A lane's top bits, as a number in [0, 1). */
TN_INLINE VEC FN(unit)(BITS words) {
#if TN_WIDTH == 32
    return __builtin_convertvector((MASK)(words >> 8), VEC) * 0x1p-24f;
#else
    return wide_to_real(words >> 11) * 0x1p-53;
#endif
}

/* The logarithm of a number in (0, 1), which has all of a lane's bits where it is near 0. */
TN_INLINE VEC FN(log_of_unit)(BITS words) {
    const VEC whole = BY_WIDTH(__builtin_convertvector(words, VEC), wide_to_real(words));
    const VEC u = FMA(whole, NUM(BY_WIDTH(0x1p-32, 0x1p-64)), NUM(BY_WIDTH(0x1p-33, 0x1p-65)));
    return FN(log)(FN(min)(u, NUM(1 - BY_WIDTH(0x1p-24, 0x1p-53))));
}

/* Puts the even lanes of both in a, and the odd ones in b. It is its own inverse. */
TN_INLINE void FN(unpair)(BITS *a, BITS *b) {
#if TN_WIDTH == 32
    const vu64 x = (vu64)*a, y = (vu64)*b;
    *a = (BITS)((x & UINT32_MAX) | y << 32), *b = (BITS)(x >> 32 | (y & ~(uint64_t)UINT32_MAX));
#else
    const vu8 x = (vu8)*a, y = (vu8)*b;
    *a = (BITS)tn_zip(x, y, 8, false), *b = (BITS)tn_zip(x, y, 8, true);
#endif
}

/* Box and Muller's pairs. The angle's top bits are its quadrant, so it needs no reduction. */
TN_INLINE void FN(normals)(VEC *results, BITS a, BITS b) {
    enum { TERMS = sizeof FN(sin_terms) / sizeof(REAL) };
    FN(unpair)(&a, &b);
    const VEC radius = FN(sqrt)(FN(log_of_unit)(a) * -2);
    const BITS turned = b + (BY_WIDTH(UINT32_C(1), UINT64_C(1)) << (TN_WIDTH - 3));
    const VEC r = (FN(unit)(turned << 2) - NUM(0.5 - BY_WIDTH(0x1p-25, 0x1p-54))) * NUM(M_PI_2);
    const VEC z = r * r, sine = FMA(r * z, FN(polynomial)(z, FN(sin_terms), TERMS, 1), r);
    const VEC cosine = FMA(z, FN(polynomial)(z, FN(cos_terms), TERMS, 1), NUM(1));
    const BITS quadrant = turned >> (TN_WIDTH - 2);
    a = (BITS)(radius * FN(flip_sign)(FN(by_parity)(quadrant, cosine, sine), turned ^ turned << 1));
    b = (BITS)(radius * FN(flip_sign)(FN(by_parity)(quadrant, sine, cosine), turned));
    FN(unpair)(&a, &b);
    results[0] = (VEC)a, results[1] = (VEC)b;
}

TN_INLINE void FN(floats_of)(REAL *dst, int64_t count, const tn_drawing *how, int law) {
    enum { LANES = TN_VBYTES / sizeof(REAL), EACH = 16 / sizeof(REAL) };
    _Alignas(64) REAL words[BATCH_BYTES / sizeof(REAL)];
    const VEC shift = NUM(how->first), scale = NUM(how->second);
    for (int64_t done = 0; done < count; done += BATCH_BYTES / sizeof(REAL)) {
        const int64_t n = tn_min(count - done, BATCH_BYTES / sizeof(REAL));
        tn_philox_words((uint32_t *)words, n * (int64_t)sizeof(REAL) / 4,
                        (how->position + (uint64_t)done) / EACH,
                        tn_series(how, law, TN_WIDTH == 64, 0), how->key);
        for (int64_t i = 0; i < n; i += 2 * LANES) {
            const BITS a = (BITS)FN(load)(words + i), b = (BITS)FN(load)(words + i + LANES);
            VEC x[2];
            if (law == TN_LAW_UNIFORM)
                x[0] = FN(unit)(a), x[1] = FN(unit)(b);
            else if (law == TN_LAW_EXPONENTIAL)
                x[0] = -FN(log_of_unit)(a), x[1] = -FN(log_of_unit)(b);
            else
                FN(normals)(x, a, b);
            x[0] = x[0] * scale + shift, x[1] = x[1] * scale + shift;
            REAL *to = dst + done + i;
            if (TN_LIKELY(i + 2 * LANES <= n)) {
                tn_fetch(to, 2 * BATCH_BYTES), tn_fetch(to + LANES, 2 * BATCH_BYTES);
                FN(store)(to, x[0]), FN(store)(to + LANES, x[1]);
                continue;
            }
            FN(store_first)(to, x[0], tn_min(n - i, LANES));
            if (n - i > LANES) FN(store_first)(to + LANES, x[1], n - i - LANES);
        }
    }
}

static void FN(floats)(void *dst, int64_t count, const tn_drawing *how) {
    if (how->law == TN_LAW_UNIFORM)
        FN(floats_of)(dst, count, how, TN_LAW_UNIFORM);
    else if (how->law == TN_LAW_NORMAL)
        FN(floats_of)(dst, count, how, TN_LAW_NORMAL);
    else
        FN(floats_of)(dst, count, how, TN_LAW_EXPONENTIAL);
}
