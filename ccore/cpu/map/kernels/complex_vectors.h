/* The commonest operations on complex numbers: a template for cpu/simd/each_width.h. */

/* In each pair of lanes, (real, imaginary) becomes the parts numbered `first` and `second`. */
TN_INLINE VEC FN(parts)(VEC v, int first, int second) {
#if TN_VBYTES == 32 /* Some CPUs are slow at shuffles that could cross a vector's halves. */
    const vi32 at = tn_word_numbers();
#if TN_WIDTH == 32
    return _mm256_permutevar_ps(v, (__m256i)((at & 2) + first + (at & 1) * (second - first)));
#else
    return _mm256_permutevar_pd(v, (__m256i)(2 * first + (at & 2) * (second - first)));
#endif
#elif defined(__AVX2__) /* GCC does not see a shuffle in a loop this long. */
    const int words = TN_WIDTH / 32;
    const vi32 at = tn_word_numbers(), part = first * words + (at & words) * (second - first);
    return (VEC)tn_permute_words((vi32)v, (at & ~words) + part);
#else
    VEC result = v;
#pragma GCC unroll 16
    for (int i = 0; i < TN_LANES(REAL); i++) result[i] = v[(i & ~1) + (i % 2 ? second : first)];
    return result;
#endif
}

TN_INLINE VEC FN(pairs_of)(const REAL *pair) {
    VEC result = {0};
#pragma GCC unroll 16
    for (int i = 0; i < TN_LANES(REAL); i++) result[i] = pair[i % 2];
    return result;
}

/* Smith's method, as in cpu/map/complex_loops.h. */
TN_INLINE VEC FN(quotient)(VEC x, VEC y) {
    const VEC c = FN(parts)(y, 0, 0), d = FN(parts)(y, 1, 1);
    const VEC turned = FN(parts)(x, 1, 0) * FN(pairs_of)((const REAL[]){1, -1});
    const MASK flat = (MASK)(FN(abs)(c) >= FN(abs)(d)), zero = (MASK)((c == 0) & (d == 0));
    const VEC larger = SELECT(flat, c, d), smaller = SELECT(flat, d, c), ratio = smaller / larger;
    const VEC above = SELECT(flat, x, turned) + SELECT(flat, turned, x) * ratio;
    return SELECT(zero, x, above) / SELECT(zero, NUM(0), larger + smaller * ratio);
}

/* The schoolbook product, with the roundings of cpu/map/complex_loops.h. */
TN_INLINE VEC FN(combine)(tn_op op, VEC x, VEC y) {
    if (op == TN_OP_divide) return FN(quotient)(x, y);
    if (op != TN_OP_multiply) return op == TN_OP_add ? x + y : x - y;
    const VEC signs = FN(pairs_of)((const REAL[]){-1, 1});
    return FMA(FN(parts)(x, 1, 1) * FN(parts)(y, 1, 0), signs, FN(parts)(x, 0, 0) * y);
}

TN_INLINE void FN(binary)(tn_op op, REAL *out, const void *const *in, int64_t n, unsigned uniform) {
    const REAL *a = in[0], *b = in[1];
    const VEC first_a = FN(pairs_of)(a), first_b = FN(pairs_of)(b);
    int64_t i = 0;
    for (n *= 2; i + TN_LANES(REAL) <= n; i += TN_LANES(REAL))
        FN(store)(out + i, FN(combine)(op, uniform & 1 ? first_a : FN(load)(a + i),
                                       uniform & 2 ? first_b : FN(load)(b + i)));
    if (i == n) return;
    const VEC x = uniform & 1 ? first_a : FN(load_first)(a + i, n - i);
    const VEC y = uniform & 2 ? first_b : FN(load_first)(b + i, n - i);
    FN(store_first)(out + i, FN(combine)(op, x, y), n - i);
}

static void FN(complex_add)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    FN(binary)(TN_OP_add, out, in, n, uniform);
}

static void FN(complex_subtract)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    FN(binary)(TN_OP_subtract, out, in, n, uniform);
}

static void FN(complex_multiply)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    if (uniform)
        FN(binary)(TN_OP_multiply, out, in, n, uniform);
    else
        FN(binary)(TN_OP_multiply, out, in, n, 0);
}

static void FN(complex_divide)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    FN(binary)(TN_OP_divide, out, in, n, uniform);
}

static void FN(complex_square)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    FN(complex_multiply)(out, (const void *[]){in[0], in[0]}, n, 0);
}

/* Flips the signs that are set in `pair`. */
TN_INLINE void FN(flip)(REAL *out, const REAL *x, int64_t n, const REAL *pair) {
    const BITS signs = (BITS)FN(pairs_of)(pair);
    int64_t i = 0;
    for (n *= 2; i + TN_LANES(REAL) <= n; i += TN_LANES(REAL))
        FN(store)(out + i, (VEC)((BITS)FN(load)(x + i) ^ signs));
    if (i < n) FN(store_first)(out + i, (VEC)((BITS)FN(load_first)(x + i, n - i) ^ signs), n - i);
}

static void FN(complex_negative)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    FN(flip)(out, in[0], n, (const REAL[]){-0.0, -0.0});
}

static void FN(complex_conj)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    FN(flip)(out, in[0], n, (const REAL[]){0, -0.0});
}

static void FN(complex_abs)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    enum { BLOCK = 256, LANES = TN_LANES(REAL) };
    (void)uniform;
    const tn_loop hypot = tn_cpu_loop(TN_OP_hypot, BY_WIDTH(TN_FLOAT32, TN_FLOAT64));
    _Alignas(64) REAL parts[2][BLOCK];
    for (int64_t at = 0; at < n; at += BLOCK) {
        const int64_t count = tn_min(n - at, BLOCK);
        const REAL *x = (const REAL *)in[0] + 2 * at;
        int64_t k = 0;
        for (; k + LANES <= count; k += LANES) {
            const VEC low = FN(load)(x + 2 * k), high = FN(load)(x + 2 * k + LANES);
            VEC real = low, imag = low;
            TN_PICK_LANES(real, MASK, low, high, 2 * i);
            TN_PICK_LANES(imag, MASK, low, high, 2 * i + 1);
            FN(store)(parts[0] + k, real);
            FN(store)(parts[1] + k, imag);
        }
        for (; k < count; k++) parts[0][k] = x[2 * k], parts[1][k] = x[2 * k + 1];
        hypot((REAL *)out + at, (const void *[]){parts[0], parts[1]}, count, 0);
    }
}

static const tn_loop FN(complex_loops)[TN_OP_COUNT_] = {
    [TN_OP_add] = FN(complex_add),           [TN_OP_subtract] = FN(complex_subtract),
    [TN_OP_multiply] = FN(complex_multiply), [TN_OP_divide] = FN(complex_divide),
    [TN_OP_square] = FN(complex_square),     [TN_OP_negative] = FN(complex_negative),
    [TN_OP_conj] = FN(complex_conj),         [TN_OP_abs] = FN(complex_abs)};
