/* Rotations, dropout and optimisers' steps: a template for cpu/simd/each_width.h. */

/* The angles, their sines and their cosines are float64, and only the last two are rounded. */
static void FN(angles)(void *table, double position, const double *frequencies,
                       const tn_rotation *how) {
    enum { EACH = TN_VBYTES / sizeof(double) };
    typedef REAL part __attribute__((vector_size(EACH * sizeof(REAL))));
    const int64_t pairs = how->pairs;
    REAL *cosines = table, *sines = cosines + tn_sines_at(how);
    for (int64_t i = 0; i < pairs; i += EACH) {
        const int64_t some = tn_min(pairs - i, EACH);
        vf64 wide_cosines, wide_sines;
        turn(&wide_cosines, &wide_sines, tn_load_some_f64(frequencies + i, some) * position);
        const part c = __builtin_convertvector(wide_cosines, part);
        const part s = __builtin_convertvector(wide_sines, part), minus = -s;
        if (!how->interleaved && some == EACH) {
            memcpy(cosines + i, &c, sizeof c), memcpy(cosines + pairs + i, &c, sizeof c);
            memcpy(sines + i, &minus, sizeof s), memcpy(sines + pairs + i, &s, sizeof s);
            continue;
        }
        for (int64_t k = 0; k < some; k++) {
            const int64_t first = how->interleaved ? 2 * (i + k) : i + k;
            const int64_t second = first + (how->interleaved ? 1 : pairs);
            cosines[first] = cosines[second] = c[k];
            sines[first] = minus[k], sines[second] = s[k];
        }
    }
}

static void FN(rotate)(void *dst, const void *src, const void *table, int64_t width,
                       const tn_rotation *how) {
    const int64_t pairs = how->pairs;
    const REAL *x = src, *cosines = table, *sines = cosines + tn_sines_at(how);
    REAL *y = dst;
    if (how->interleaved) {
        FOR_VECTORS(i, some, 2 * pairs, {
            const VEC v = FN(load_some)(x + i, some);
            const VEC partners = FN(moved)(v, FN(word_numbers)() ^ WORDS);
            const VEC turned = partners * FN(load_some)(sines + i, some);
            FN(store_some)(y + i, FMA(v, FN(load_some)(cosines + i, some), turned), some);
        });
    } else {
        FOR_VECTORS(i, some, pairs, {
            const VEC a = FN(load_some)(x + i, some), b = FN(load_some)(x + pairs + i, some);
            const VEC c = FN(load_some)(cosines + i, some), minus = FN(load_some)(sines + i, some);
            FN(store_some)(y + i, FMA(a, c, b * minus), some);
            FN(store_some)(y + pairs + i, FMA(b, c, a * -minus), some);
        });
    }
    if (width > 2 * pairs)
        memmove(y + 2 * pairs, x + 2 * pairs, (size_t)(width - 2 * pairs) * sizeof(REAL));
}

static void FN(drop)(void *dst, const void *src, int64_t first, int64_t count,
                     const tn_dropping *how) {
    typedef uint32_t lane_words __attribute__((vector_size(LANES * sizeof(uint32_t))));
    _Alignas(64) uint32_t words[TN_DRAWN_TOGETHER];
    const VEC scale = NUM(how->scale);
    const uint32_t threshold = how->threshold;
    for (int64_t done = 0; done < count; done += TN_DRAWN_TOGETHER) {
        const REAL *x = (const REAL *)src + done;
        REAL *y = (REAL *)dst + done;
        tn_philox_words(words, TN_DRAWN_TOGETHER, (uint64_t)(first + done) / 4, how->stream,
                        how->key);
        FOR_VECTORS(i, some, tn_min(count - done, TN_DRAWN_TOGETHER), {
            lane_words drawn;
            memcpy(&drawn, words + i, sizeof drawn);
            fetch_ahead(y + i, x + i, 2048);
            const MASK kept = __builtin_convertvector(drawn >= threshold, MASK);
            FN(store_some)(y + i, (VEC)((MASK)(FN(load_some)(x + i, some) * scale) & kept), some);
        });
    }
}

TN_INLINE VEC FN(flushed)(VEC x, VEC least) { return SELECT(FN(abs)(x) < least, NUM(0), x); }

static void FN(update)(const tn_update_run *run, const tn_optimizer *how) {
    REAL *values = run->values, *first = run->first, *second = run->second, *peak = run->peak;
    const REAL *gradient = run->gradient;
    const REAL sign = how->maximize ? -1 : 1;
    const MASK odd = (MASK)((FN(word_numbers)() & WORDS) != 0);
    const VEC signs = SELECT(odd, NUM(run->conjugates ? -sign : sign), NUM(sign));
    const bool penalizes = how->decay && !how->decoupled, nesterov = how->nesterov;
    const VEC decay = NUM(how->decay), kept = NUM(how->decoupled ? 1 - how->lr * how->decay : 1);
    const VEC momentum = NUM(how->momentum), fresh = NUM(1 - how->momentum), eps = NUM(how->eps);
    const VEC second_momentum = NUM(how->second_momentum),
              second_fresh = NUM(1 - how->second_momentum);
    const VEC rate = NUM(-run->rate), factor = NUM(run->factor);
    const VEC least = NUM(tn_flushes_moments(how) ? BY_WIDTH(FLT_MIN, DBL_MIN) : 0);
    FOR_VECTORS(i, some, run->count, {
        const VEC x = FN(load_some)(values + i, some);
        VEC g = FN(load_some)(gradient + i, some) * signs;
        fetch_ahead(values + i, gradient + i, 1024);
        if (penalizes) g = FMA(x, decay, g);
        if (second) {
            fetch_ahead(first + i, second + i, 1024);
            VEC m = FN(load_some)(first + i, some), v = FN(load_some)(second + i, some);
            m = FN(flushed)(FMA(g - m, fresh, m), least);
            v = FN(flushed)(FMA(second_fresh * g, g, v * second_momentum), least);
            FN(store_some)(first + i, m, some), FN(store_some)(second + i, v, some);
            if (peak)
                FN(store_some)(peak + i, v = FN(maximum)(v, FN(load_some)(peak + i, some)), some);
            g = m / FMA(FN(sqrt)(v), factor, eps);
        } else if (first) {
            const VEC m =
                FN(flushed)(FMA(g, factor, FN(load_some)(first + i, some) * momentum), least);
            FN(store_some)(first + i, m, some);
            g = nesterov ? FMA(m, momentum, g) : m;
        }
        FN(store_some)(values + i, FMA(g, rate, x * kept), some);
    });
}
