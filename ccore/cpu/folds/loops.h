/* The loops of folds.c for elements of type T, whose sums have type SUM. INTEGERS is defined if
 * they are not floats. */

TN_INLINE T NAME(in_order)(T total, T x, tn_fold_kind kind) {
#ifdef INTEGERS
    if (kind >= TN_FOLD_AND)
        return kind == TN_FOLD_AND ? total & x : kind == TN_FOLD_OR ? total | x : total ^ x;
    return (T)(kind == TN_FOLD_MULTIPLY ? (SUM)total * (SUM)x : (SUM)total - (SUM)x);
#else
    return kind == TN_FOLD_MULTIPLY ? total * x : kind == TN_FOLD_SUBTRACT ? total - x : total / x;
#endif
}

/* A NaN is kept by the comparison once it is the total, so only a new one needs a branch. */
TN_INLINE T NAME(step)(T total, T x, tn_fold_kind kind) {
    if (kind == TN_FOLD_SUM) return (T)((SUM)total + (SUM)x);
    if (kind > TN_FOLD_MINIMUM) return NAME(in_order)(total, x, kind);
    if (TN_UNLIKELY(x != x)) return x;
    return kind == TN_FOLD_MAXIMUM ? (x > total ? x : total) : (x < total ? x : total);
}

TN_INLINE int64_t NAME(at)(const job *j, tn_fold_kind kind) {
    T *totals = (T *)j->totals->data;
    const T *x = (const T *)j->values->data;
    const int64_t *places = (const int64_t *)j->places->data;
    const int64_t size = j->totals->count, count = j->places->count, step = j->values->count > 1;
    for (int64_t i = 0; i < count; i++, x += step) {
        int64_t place = places[i];
        if (size > FETCHED_FROM && i + AHEAD < count)
            __builtin_prefetch(
                (void *)((uintptr_t)totals + (uintptr_t)places[i + AHEAD] * sizeof(T)), 1);
        if (!is_inside(&place, size)) return i;
        totals[place] = NAME(step)(totals[place], *x, kind);
    }
    return count;
}

/* Only the totals in [low, high). A batch's own places are picked without a branch, and fetched. */
TN_INLINE int64_t NAME(within)(const job *j, int64_t low, int64_t high, tn_fold_kind kind) {
    T *totals = (T *)j->totals->data;
    const T *x = (const T *)j->values->data;
    const int64_t *places = (const int64_t *)j->places->data;
    const int64_t size = j->totals->count, count = j->places->count, step = j->values->count > 1;
    for (int64_t first = 0; first < count; first += BATCH) {
        int64_t own[BATCH + AHEAD], n = 0;
        T values[BATCH];
        for (int64_t i = first, end = tn_min(first + BATCH, count); i < end; i++) {
            int64_t place = places[i];
            if (!is_inside(&place, size)) return i;
            own[n] = place, values[n] = x[i * step];
            n += (uint64_t)(place - low) < (uint64_t)(high - low);
        }
        for (int64_t k = 0; k < AHEAD; k++)
            own[n + k] = low, __builtin_prefetch(totals + own[k], 1);
        for (int64_t k = 0; k < n; k++) {
            __builtin_prefetch(totals + own[k + AHEAD], 1);
            totals[own[k]] = NAME(step)(totals[own[k]], values[k], kind);
        }
    }
    return count;
}

/* Pairwise, so that the error grows only with the logarithm of n. */
static SUM NAME(sum)(const T *x, int64_t n) {
    if (n > 512) return NAME(sum)(x, n / 16 * 8) + NAME(sum)(x + n / 16 * 8, n - n / 16 * 8);
    SUM total = (SUM)x[0];
    int64_t i = 1;
    if (n >= 16) {
        SUM s[8];
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++) s[k] = (SUM)x[k];
        for (i = 8; i + 8 <= n; i += 8)
#pragma GCC unroll 8
            for (int k = 0; k < 8; k++) s[k] += (SUM)x[i + k];
        total = s[0] + s[1] + (s[2] + s[3]) + (s[4] + s[5] + (s[6] + s[7]));
    }
    for (; i < n; i++) total += (SUM)x[i];
    return total;
}

TN_INLINE T NAME(run)(const T *x, int64_t n, tn_fold_kind kind) {
    if (kind == TN_FOLD_SUM) return (T)NAME(sum)(x, n);
    T a = x[0], b = a, c = a, d = a;
    int64_t i = 1;
    if (kind > TN_FOLD_MINIMUM) {
        for (; i < n; i++) a = NAME(in_order)(a, x[i], kind);
        return a;
    }
    for (; i + 4 <= n; i += 4) {
        a = NAME(step)(a, x[i], kind), b = NAME(step)(b, x[i + 1], kind);
        c = NAME(step)(c, x[i + 2], kind), d = NAME(step)(d, x[i + 3], kind);
    }
    for (; i < n; i++) a = NAME(step)(a, x[i], kind);
    return NAME(step)(NAME(step)(a, b, kind), NAME(step)(c, d, kind), kind);
}

TN_INLINE void NAME(runs)(const job *j, int64_t begin, int64_t end, tn_fold_kind kind) {
    const int64_t *starts = (const int64_t *)j->places->data, count = j->places->count;
    const T *row = (const T *)j->values->data + begin / count * j->length;
    for (int64_t item = begin, run = begin % count; item < end; item++) {
        const T *x = row + starts[run];
        const int64_t n = tn_max((run + 1 < count ? starts[run + 1] : j->length) - starts[run], 1);
        ((T *)j->totals->data)[item] = NAME(run)(x, n, kind);
        if (++run == count) run = 0, row += j->length;
    }
}

TN_INLINE void NAME(along)(const job *j, int64_t begin, int64_t end, tn_fold_kind kind) {
    const int64_t n = j->length;
    for (int64_t row = begin; row < end; row++) {
        const T *x = (const T *)j->values->data + row * n;
        T *y = (T *)j->totals->data + row * n, total = y[0] = x[0];
        for (int64_t i = 1; i < n; i++) y[i] = total = NAME(step)(total, x[i], kind);
    }
}

#undef T
#undef SUM
#undef INTEGERS
#undef NAME
