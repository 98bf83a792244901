/* The kernels of cpu/attention/attention_kernels.h for the type T, with suffix S and lane masks
 * MASK.
 *
 * A maximum may pass over NaN: the weight of that score is NaN all the same, and so is the total.
 */
#define V TN_JOIN(v, S)
#define F(name) TN_JOIN(tn_##name##_, S)
#define OWN(name) TN_JOIN(name##_, S)
#define LANES TN_LANES(T)

TN_INLINE V OWN(lane_numbers)(void) {
    static const T numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return F(load)(numbers);
}

/* What to subtract from scores. While all are -inf it is 0, so that their weights are 0, not NaN.
 */
TN_INLINE V OWN(origin)(V greatest) {
    return F(select)((MASK)(greatest == -INFINITY), (V){0}, greatest);
}

/* exp(x) for x <= 0 or NaN, but 0 far below what a sum with a weight of 1 could show. Sharp
 * attention would otherwise fill the products with subnormal numbers, which are very slow. */
TN_INLINE V OWN(weight)(V x) {
    const T least = sizeof(T) == 4 ? -55 : -600;
    return (V)(~(MASK)(x < least) & (MASK)F(exp_modest)(F(at_least)(x, least)));
}

static void OWN(mask)(tn_block scores, tn_block mask, int64_t rows, int64_t cols, bool boolean) {
    for (int64_t i = 0; i < rows; i++) {
        T *row = (T *)(scores.data + i * scores.row_stride);
        const T *terms = (const T *)(mask.data + i * mask.row_stride);
        if (!mask.col_stride && *terms == boolean) continue;
        for (int64_t j = 0; j < cols; j += LANES) {
            const V score = F(load)(row + j);
            const V term = mask.col_stride ? F(load_first)(terms + j, tn_min(cols - j, LANES))
                                           : F(splat)(*terms);
            F(store)(row + j, boolean ? F(select)((MASK)(term == 0), F(splat)(-INFINITY), score)
                                      : score + term);
        }
    }
}

/* Turns up to four scores into weights, side by side, and adds them to the total in order. */
TN_INLINE V OWN(weigh)(char *at, int64_t stride, int count, V origin, V total) {
    V weights[4];
    UNROLL for (int r = 0; r < count; r++) {
        weights[r] = OWN(weight)(F(load)(at + r * stride) - origin);
    }
    UNROLL for (int r = 0; r < count; r++) {
        F(store)(at + r * stride, weights[r]);
        total += weights[r];
    }
    return total;
}

static void OWN(columns)(tn_block scores, int64_t rows, int64_t cols, int64_t diagonal,
                         tn_softmax_state state, char *out, int64_t out_rows) {
    const int64_t stride = scores.row_stride;
    for (int64_t j = 0; j < cols; j += LANES) {
        char *column = scores.data + j * sizeof(T);
        const int64_t seen_by_all = tn_max(tn_min(rows, diagonal + j + 1), 0);
        const int64_t seen = tn_max(tn_min(rows, diagonal + j + LANES), 0);
        for (int64_t i = seen_by_all; i < seen; i++) {
            const MASK hidden = (MASK)(OWN(lane_numbers)() < (T)(i - diagonal - j));
            char *at = column + i * stride;
            F(store)(at, F(select)(hidden, F(splat)(-INFINITY), F(load)(at)));
        }
        for (int64_t i = seen; i < rows; i++) F(store)(column + i * stride, (V){0});

        const V before = F(load)((T *)state.greatest + j);
        V most[4] = {before, before, before, before};
        int64_t i = 0;
        for (; i + 4 <= seen; i += 4) {
            UNROLL for (int r = 0; r < 4; r++) {
                most[r] = F(max)(F(load)(column + (i + r) * stride), most[r]);
            }
        }
        for (; i < seen; i++) most[0] = F(max)(F(load)(column + i * stride), most[0]);
        const V greatest = F(max)(F(max)(most[0], most[1]), F(max)(most[2], most[3]));
        const V origin = OWN(origin)(greatest), factor = OWN(weight)(before - origin);
        V total = {0};
        for (i = 0; i + 4 <= seen; i += 4)
            total = OWN(weigh)(column + i * stride, stride, 4, origin, total);
        for (; i < seen; i++) total = OWN(weigh)(column + i * stride, stride, 1, origin, total);
        F(store)((T *)state.greatest + j, greatest);
        F(store)((T *)state.total + j, F(load)((T *)state.total + j) * factor + total);
        if (!tn_any((vi8)(factor != 1))) continue;
        for (i = 0; i < out_rows; i++) {
            char *at = out + i * stride + j * sizeof(T);
            F(store)(at, F(load)(at) * factor);
        }
    }
}

static void OWN(row)(void *data, int64_t n, tn_softmax_state state, void *out, int64_t n_out) {
    T *scores = data, *greatest = state.greatest, *total = state.total;
    const V before = F(splat)(*greatest);
    const int64_t last = (n - 1) / LANES * LANES;
    const MASK beyond = (MASK)(OWN(lane_numbers)() >= (T)(n - last));
    F(store)(scores + last, F(select)(beyond, F(splat)(-INFINITY), F(load)(scores + last)));
    V lanes = before;
    for (int64_t j = 0; j < n; j += LANES) lanes = F(max)(F(load)(scores + j), lanes);
    UNROLL for (int count = TN_VBYTES / 2; count >= (int)sizeof(T); count /= 2) {
        lanes = F(max)((V)tn_upper_bytes((vu8)lanes, count), lanes);
    }
    const T most = lanes[0];
    const V origin = OWN(origin)(F(splat)(most)), factor = OWN(weight)(before - origin);
    lanes = (V){0};
    for (int64_t j = 0; j < n; j += LANES) {
        const V weight = OWN(weight)(F(load)(scores + j) - origin);
        F(store)(scores + j, weight);
        lanes += weight;
    }
    *greatest = most;
    *total = *total * factor[0] + F(lane_total)(lanes);
    for (int64_t j = 0; j < n_out; j += LANES)
        F(store)((T *)out + j, F(load)((T *)out + j) * factor);
}

TN_INLINE V OWN(of_columns)(const void *values, int64_t j, bool same) {
    return same ? F(splat)(*(const T *)values) : F(load)((const T *)values + j);
}

static void OWN(merge)(tn_softmax_state state, tn_block out, tn_softmax_state other,
                       const char *other_out, int64_t rows, int64_t cols, bool same) {
    for (int64_t j = 0; j < cols; j += LANES) {
        const V first = OWN(of_columns)(state.greatest, j, same);
        const V second = OWN(of_columns)(other.greatest, j, same);
        const V greatest = F(max)(second, first), origin = OWN(origin)(greatest);
        const V x = OWN(weight)(first - origin), y = OWN(weight)(second - origin);
        for (int64_t i = 0, at = j * (int64_t)sizeof(T); i < rows; i++, at += out.row_stride)
            F(store)(out.data + at, F(load)(out.data + at) * x + F(load)(other_out + at) * y);
        if (same && j + LANES < cols) continue;
        const V total =
            OWN(of_columns)(state.total, j, same) * x + OWN(of_columns)(other.total, j, same) * y;
        F(store)((T *)state.greatest + (same ? 0 : j), greatest);
        F(store)((T *)state.total + (same ? 0 : j), total);
    }
}

static void OWN(normalize)(tn_block out, int64_t rows, int64_t cols, const void *totals,
                           bool same) {
    for (int64_t j = 0; j < cols; j += LANES) {
        const V total = OWN(of_columns)(totals, j, same), share = 1 / total;
        for (int64_t i = 0; i < rows; i++) {
            T *at = (T *)(out.data + i * out.row_stride) + j;
            F(store)(at, F(select)((MASK)(total == 0), (V){0}, F(load)(at) * share));
        }
    }
}

static void OWN(column_dots)(void *totals, tn_block x, const char *y, int64_t rows, int64_t cols) {
    for (int64_t j = 0; j < cols; j += LANES) {
        V total = {0};
        for (int64_t i = 0, at = j * (int64_t)sizeof(T); i < rows; i++, at += x.row_stride)
            total = F(fma)(F(load)(x.data + at), F(load)(y + at), total);
        F(store)((T *)totals + j, total);
    }
}

/* A weight of 0 passes nothing back, whatever its value holds. */
TN_INLINE void OWN(weigh_back)(char *scores, char *slopes, int64_t at, V weight, V mean) {
    F(store)(scores + at, weight);
    if (!slopes) return;
    const V slope = weight * (F(load)(slopes + at) - mean);
    F(store)(slopes + at, F(select)((MASK)(weight != 0), slope, (V){0}));
}

static void OWN(backward)(tn_block scores, char *slopes, int64_t rows, int64_t cols,
                          int64_t diagonal, tn_softmax_state state, const void *means) {
    for (int64_t j = 0; j < cols; j += LANES) {
        const V origin = OWN(origin)(F(load)((T *)state.greatest + j));
        const V total = F(load)((T *)state.total + j), mean = F(load)((const T *)means + j);
        const V share = F(select)((MASK)(total == 0), (V){0}, 1 / total);
        const int64_t seen_by_all = tn_max(tn_min(rows, diagonal + j + 1), 0);
        const int64_t seen = tn_max(tn_min(rows, diagonal + j + LANES), 0);
        int64_t i = 0, at = j * (int64_t)sizeof(T);
        _Pragma("GCC unroll 2") for (; i < seen_by_all; i++, at += scores.row_stride) {
            const V weight = OWN(weight)(F(load)(scores.data + at) - origin) * share;
            OWN(weigh_back)(scores.data, slopes, at, weight, mean);
        }
        for (; i < seen; i++, at += scores.row_stride) {
            const MASK hidden = (MASK)(OWN(lane_numbers)() < (T)(i - diagonal - j));
            const V power = F(select)(hidden, (V){0}, F(load)(scores.data + at) - origin);
            const V weight = F(select)(hidden, (V){0}, OWN(weight)(power) * share);
            OWN(weigh_back)(scores.data, slopes, at, weight, mean);
        }
        for (; i < rows; i++, at += scores.row_stride)
            OWN(weigh_back)(scores.data, slopes, at, (V){0}, mean);
    }
}

static void OWN(keep_finite)(tn_block dst, tn_block src, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        const T *from = (const T *)(src.data + i * src.row_stride);
        for (int64_t j = 0; j < cols; j += LANES) {
            const V x = cols - j >= LANES ? F(load)(from + j) : F(load_first)(from + j, cols - j);
            F(store)((T *)(dst.data + i * dst.row_stride) + j,
                     F(select)((MASK)(F(abs)(x) < INFINITY), x, (V){0}));
        }
    }
}

const tn_attention_kernels TN_ISA_NAME(TN_JOIN(tn_attention_, S)) = {
    OWN(mask),      OWN(columns),     OWN(row),      OWN(merge),
    OWN(normalize), OWN(column_dots), OWN(backward), OWN(keep_finite)};

#undef T
#undef S
#undef MASK
