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
    if (uniform == 2) /* What depends on the divisor alone then leaves the loop. */
        FN(binary)(TN_OP_divide, out, in, n, 2);
    else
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

static void FN(complex_reciprocal)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    FN(complex_divide)(out, (const void *[]){(const REAL[]){1, 0}, in[0]}, n, 1);
}

/* The condition has been cast from bool, so its real parts tell all. */
static void FN(complex_where)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    const REAL *a = in[0], *b = in[1], *c = in[2];
    const VEC first_a = FN(pairs_of)(a), first_b = FN(pairs_of)(b), first_c = FN(pairs_of)(c);
    n *= 2;
    for (int64_t i = 0; i < n; i += TN_LANES(REAL)) {
        const VEC x = uniform & 1 ? first_a : FN(load_some)(a + i, n - i);
        const VEC y = uniform & 2 ? first_b : FN(load_some)(b + i, n - i);
        const VEC z = uniform & 4 ? first_c : FN(load_some)(c + i, n - i);
        FN(store_some)((REAL *)out + i, SELECT(FN(parts)(x, 0, 0) != 0, y, z), n - i);
    }
}

/* A test of each part, by the real loop. An element passes if both do, or if `either` does. */
TN_INLINE void FN(test)(tn_op op, bool either, uint8_t *out, const void *const *in, int arity,
                        int64_t n, unsigned uniform) {
    const tn_loop loop = tn_cpu_loop(op, BY_WIDTH(TN_FLOAT32, TN_FLOAT64));
    _Alignas(64) REAL repeated[2][2 * PARTS_BLOCK];
    _Alignas(64) uint16_t passed[PARTS_BLOCK];
    for (int k = 0; k < arity; k++) {
        if (!(uniform >> k & 1)) continue;
        const VEC pairs = FN(pairs_of)(in[k]);
        for (int64_t i = 0; i < 2 * tn_min(n, PARTS_BLOCK); i += TN_LANES(REAL))
            FN(store)(repeated[k] + i, pairs);
    }
    for (int64_t at = 0; at < n; at += PARTS_BLOCK) {
        const int64_t count = tn_min(n - at, PARTS_BLOCK);
        const void *from[2] = {NULL, NULL};
        for (int k = 0; k < arity; k++)
            from[k] = uniform >> k & 1 ? repeated[k] : (const REAL *)in[k] + 2 * at;
        loop(passed, from, 2 * count, 0);
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            out[at + i] = either ? passed[i] != 0 : passed[i] == 0x101;
    }
}

#define TEST(name, either, arity)                                                   \
    static void FN(complex_##name)(void *out, const void *const *in, int64_t n,     \
                                   unsigned uniform) {                              \
        FN(test)(TN_OP_##name, either, out, in, arity, n, arity > 1 ? uniform : 0); \
    }
TEST(equal, false, 2)
TEST(not_equal, true, 2)
TEST(isnan, true, 1)
TEST(isinf, true, 1)
TEST(isfinite, false, 1)
#undef TEST

/* The rest apply the real loops to blocks of real and of imaginary parts. */

TN_INLINE void FN(split)(REAL parts[2][PARTS_BLOCK], const REAL *x, int64_t count) {
    enum { LANES = TN_LANES(REAL) };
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
}

TN_INLINE void FN(on_parts)(tn_op op, REAL *out, const REAL *x, const REAL *y, int64_t count) {
    tn_cpu_loop(op, BY_WIDTH(TN_FLOAT32, TN_FLOAT64))(out, (const void *[]){x, y}, count, 0);
}

static void FN(complex_abs)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    _Alignas(64) REAL parts[2][PARTS_BLOCK];
    for (int64_t at = 0; at < n; at += PARTS_BLOCK) {
        const int64_t count = tn_min(n - at, PARTS_BLOCK);
        FN(split)(parts, (const REAL *)in[0] + 2 * at, count);
        FN(on_parts)(TN_OP_hypot, (REAL *)out + at, parts[0], parts[1], count);
    }
}

TN_INLINE bool FN(is_ordinary)(REAL size, REAL imag) {
    const REAL most = BY_WIDTH(FLT_MAX, DBL_MAX);
    return (size >= BY_WIDTH(FLT_MIN, DBL_MIN)) & (size <= most) & (imag >= -most) & (imag <= most);
}

/* exp or sign. An element whose size is no normal number, or that is not finite, takes the scalar
 * loop. */
TN_INLINE void FN(by_size)(tn_op op, REAL *out, const REAL *x, int64_t n) {
    _Alignas(64) REAL parts[2][PARTS_BLOCK], sizes[PARTS_BLOCK], turns[2][PARTS_BLOCK];
    for (int64_t count; n > 0; n -= count, x += 2 * count, out += 2 * count) {
        count = tn_min(n, PARTS_BLOCK);
        FN(split)(parts, x, count);
        FN(on_parts)(op == TN_OP_exp ? op : TN_OP_hypot, sizes, parts[0], parts[1], count);
        if (op == TN_OP_exp) {
            FN(on_parts)(TN_OP_cos, turns[0], parts[1], NULL, count);
            FN(on_parts)(TN_OP_sin, turns[1], parts[1], NULL, count);
        }
        int rare = 0;
#pragma omp simd reduction(| : rare)
        for (int64_t k = 0; k < count; k++) {
            out[2 * k] = op == TN_OP_exp ? sizes[k] * turns[0][k] : parts[0][k] / sizes[k];
            out[2 * k + 1] = op == TN_OP_exp ? sizes[k] * turns[1][k] : parts[1][k] / sizes[k];
            rare |= !FN(is_ordinary)(sizes[k], parts[1][k]);
        }
        for (int64_t k = 0; rare && k < count; k++) {
            if (FN(is_ordinary)(sizes[k], parts[1][k])) continue;
            const REAL z[] = {parts[0][k], parts[1][k]};
            tn_complex_loops.of_dtype[TN_WIDTH == 64][op](out + 2 * k, (const void *[]){z}, 1, 0);
        }
    }
}

static void FN(complex_exp)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    FN(by_size)(TN_OP_exp, out, in[0], n);
}

static void FN(complex_sign)(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    FN(by_size)(TN_OP_sign, out, in[0], n);
}

static const tn_loop FN(complex_loops)[TN_OP_COUNT_] = {
    [TN_OP_add] = FN(complex_add),
    [TN_OP_subtract] = FN(complex_subtract),
    [TN_OP_multiply] = FN(complex_multiply),
    [TN_OP_divide] = FN(complex_divide),
    [TN_OP_square] = FN(complex_square),
    [TN_OP_negative] = FN(complex_negative),
    [TN_OP_conj] = FN(complex_conj),
    [TN_OP_where] = FN(complex_where),
    [TN_OP_equal] = FN(complex_equal),
    [TN_OP_not_equal] = FN(complex_not_equal),
    [TN_OP_isnan] = FN(complex_isnan),
    [TN_OP_isinf] = FN(complex_isinf),
    [TN_OP_isfinite] = FN(complex_isfinite),
    [TN_OP_abs] = FN(complex_abs),
    [TN_OP_exp] = FN(complex_exp),
    [TN_OP_sign] = FN(complex_sign),
    [TN_OP_reciprocal] = FN(complex_reciprocal)};
