/* Layer norm and RMS norm: a template for cpu/simd/each_width.h. */

typedef struct {
    const REAL *weight, *bias;
    double eps;
    bool centred;
} FN(norm);

/* Any row, slowly: in double precision, scaled by a power of two. */
static TN_NOINLINE void FN(norm_extreme_row)(REAL *dst, const REAL *src, int64_t n,
                                             const FN(norm) * norm) {
    double largest = fmax(sqrt(norm->eps), DBL_MIN), mean = 0, drift = 0, squares = 0;
    for (int64_t i = 0; i < n; i++) largest = fmax(largest, fabs(src[i]));
    const double unit = isinf(largest) ? 1 : ldexp(1, -ilogb(largest)), count = (double)n;
    for (int64_t i = 0; norm->centred && i < n; i++) mean += src[i] * unit;
    mean /= count;
    for (int64_t i = 0; norm->centred && i < n; i++) drift += src[i] * unit - mean;
    drift /= count;
    for (int64_t i = 0; i < n; i++) {
        const double deviation = src[i] * unit - mean - drift;
        squares += deviation * deviation;
    }
    const double spread = hypot(sqrt(squares / count), sqrt(norm->eps) * unit);
    for (int64_t i = 0; i < n; i++) {
        const double y =
            (src[i] * unit - mean - drift) / spread * (norm->weight ? norm->weight[i] : 1);
        dst[i] = (REAL)(norm->bias ? y + norm->bias[i] : y);
    }
}

TN_INLINE void FN(norm_apply)(REAL *dst, const REAL *src, int64_t n, VEC mean, VEC drift,
                              VEC factor, const REAL *weight, const REAL *bias, tn_lead ahead) {
    FOR_VECTORS(i, some, n, {
        fetch_lead(dst + i, src + i, ahead);
        const VEC y = (FN(load_some)(src + i, some) - mean - drift) * factor;
        const VEC w = weight ? FN(load_some)(weight + i, some) : NUM(1);
        FN(store_some)(dst + i, bias ? FMA(y, w, FN(load_some)(bias + i, some)) : y * w, some);
    });
}

static void FN(norm_rows)(REAL *dst, const REAL *src, int64_t rows, int64_t n,
                          const FN(norm) * norm, const tn_lead *lead) {
    const int64_t group = FN(group_size)(n);
    const tn_lead ahead = lead_or(lead, group * n * (int64_t)sizeof(REAL));
    const REAL *weight = norm->weight, *bias = norm->bias;
    for (int64_t first = 0; first < rows; first += group) {
        const int64_t count = tn_min(rows - first, group);
        const REAL *x = src + first * n;
        REAL *y = dst + first * n, means[GROUP], drifts[GROUP], factors[GROUP];
        for (int64_t r = 0; r < count; r++) {
            const FN(spread) s = FN(spread_of)(x + r * n, n, norm->centred);
            const double variance = s.variance + norm->eps;
            means[r] = s.shift, drifts[r] = s.drift;
            factors[r] = variance > FN(least_variance) && variance < FN(greatest_variance)
                             ? (REAL)(1 / sqrt(variance))
                             : 0;
        }
        for (int64_t r = 0; r < count; r++, x += n, y += n) {
            const VEC mean = NUM(means[r]), drift = NUM(drifts[r]), factor = NUM(factors[r]);
            if (TN_UNLIKELY(factors[r] == 0))
                FN(norm_extreme_row)(y, x, n, norm);
            else if (weight && bias) /* The same call, compiled without its two tests. */
                FN(norm_apply)(y, x, n, mean, drift, factor, weight, bias, ahead);
            else
                FN(norm_apply)(y, x, n, mean, drift, factor, weight, bias, ahead);
        }
    }
}

/* A parameter, repeated for each row of a packed vector. */
TN_INLINE VEC FN(repeated)(const REAL *values, int64_t n, const FN(packing) * p, REAL otherwise) {
    if (!values) return NUM(otherwise);
    return FN(moved)(FN(load_some)(values, n),
                     p->position * WORDS + (FN(word_numbers)() & (WORDS - 1)));
}

/* Rows no longer than a vector. Each store runs into the next rows, so those are loaded first. */
static void FN(norm_packed)(REAL *dst, const REAL *src, int64_t rows, int64_t length,
                            const FN(norm) * norm) {
    const FN(packing) p = FN(pack)((int)length, 1);
    const VEC weight = FN(repeated)(norm->weight, length, &p, 1),
              bias = FN(repeated)(norm->bias, length, &p, -0.0);
    const VEC share = 1 / NUM(length), eps = NUM(norm->eps);
    const int64_t n = rows * length;
    VEC next = FN(load_some)(src, n);
    for (int64_t i = 0; i < n; i += p.used) {
        const VEC x = next;
        VEC d = x;
        if (norm->centred) {
            d -= FN(fold_packed)(d, &p, false) * share;
            d -= FN(fold_packed)(d, &p, false) / NUM(length);
        }
        const VEC variance = FMA(FN(fold_packed)(d * d, &p, false), share, eps);
        const MASK extreme =
            ~((variance > FN(least_variance)) & (variance < FN(greatest_variance)));
        if (i + p.used < n) next = FN(load_some)(src + i + p.used, n - i - p.used);
        FN(store_some)(dst + i, FMA(d / FN(sqrt)(variance), weight, bias), n - i);
        if (TN_LIKELY(!tn_any((vi8)extreme))) continue;
        REAL values[LANES];
        FN(store)(values, x);
        for (int64_t j = 0; j < tn_min(p.used, n - i); j += length)
            if (extreme[j]) FN(norm_extreme_row)(dst + i + j, values + j, length, norm);
    }
}

static void FN(normalize_slabs)(void *dst, const void *src, tn_slabs shape,
                                const tn_normalization *how, const tn_lead *lead) {
    const FN(norm) norm = {how->weight ? (const REAL *)how->weight->data : NULL,
                           how->bias ? (const REAL *)how->bias->data : NULL, how->eps,
                           how->kind == TN_LAYER_NORM};
    if (tn_is_softmax(how->kind))
        FN(softmax_slabs)(dst, src, shape, how->kind == TN_LOG_SOFTMAX, lead);
    else if (shape.length <= LANES)
        FN(norm_packed)(dst, src, shape.outer, shape.length, &norm);
    else
        FN(norm_rows)(dst, src, shape.outer, shape.length, &norm, lead);
}
