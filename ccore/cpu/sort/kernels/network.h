/* `network` of cpu/sort/sort_kernels.h, over `count` vectors. Key e is in lane e / count of vector
 * e % count, so most comparisons move no lane. Keys are signed meanwhile, as AVX2 compares only
 * those. Distances within a vector are in words of 4 bytes. Every shuffle is a constant, for which
 * the compiler finds the cheapest instruction. */

enum { MOST_VECTORS = 16, WORDS = TN_VBYTES / 4 };

/* Word i of `out` is word `index` of x followed by y. Floats have more shuffles to choose from. */
#define PICK(out, x, y, index)                             \
    do {                                                   \
        const vf32 first = (vf32)(x), second = (vf32)(y);  \
        vf32 picked;                                       \
        TN_PICK_LANES(picked, vi32, first, second, index); \
        out = (vi32)picked;                                \
    } while (0)

/* The lesser of each lane goes to `low`, and the greater to `high`. */
TN_INLINE void order(vi32 *low, vi32 *high, int size) {
    const vi32 a = *low, b = *high;
    if (size == 4) {
        *low = tn_minimum_i32(a, b), *high = tn_maximum_i32(a, b);
    } else if (TN_VBYTES == 64) {
        *low = (vi32)tn_minimum_i64((vi64)a, (vi64)b),
        *high = (vi32)tn_maximum_i64((vi64)a, (vi64)b);
    } else {
        const vi32 change = (vi32)tn_held((vu8)((vi64)a > (vi64)b)) & (a ^ b);
        *low = a ^ change, *high = b ^ change;
    }
}

/* Orders word i of a with word i ^ distance of b, which may be a. The greater goes to a if i has
 * the bit `top`. */
TN_INLINE void order_across(vi32 *a, vi32 *b, int distance, int top, int size) {
    vi32 low = *a, high;
    PICK(high, *b, *b, i ^ distance);
    order(&low, &high, size);
    PICK(*a, low, high, i + (i & top ? WORDS : 0));
    if (a == b) return;
    PICK(high, high, low, i + (i & top ? WORDS : 0));
    PICK(*b, high, high, i ^ distance);
}

/* The words of a that have this bit in their number change places with those of b that lack it. */
TN_INLINE void trade(vi32 *a, vi32 *b, int bit) {
    const vi32 x = *a, y = *b;
    PICK(*a, x, y, i & bit ? WORDS + (i ^ bit) : i);
    PICK(*b, x, y, i & bit ? WORDS + i : i ^ bit);
}

/* In both vectors, orders the words that differ in this bit of their number. */
TN_INLINE void order_within(vi32 *a, vi32 *b, int bit, int size) {
    if (bit > 1) {
        trade(a, b, bit), order(a, b, size), trade(a, b, bit);
        return;
    }
    vi32 low, high; /* No one instruction trades single words. */
    PICK(low, *a, *b, (i & ~3) + (i & 1) * 2 + (i & 2 ? WORDS : 0));
    PICK(high, *a, *b, (i & ~3) + (i & 1) * 2 + 1 + (i & 2 ? WORDS : 0));
    order(&low, &high, size);
    PICK(*a, low, high, (i & ~3) + (i >> 1 & 1) + (i & 1) * WORDS);
    PICK(*b, low, high, (i & ~3) + (i >> 1 & 1) + 2 + (i & 1) * WORDS);
}

/* One stage of Batcher's odd-even merge of the two sorted halves of some vectors. */
TN_INLINE void merge_stage(vi32 *v, int count, int distance, int size) {
    UNROLL for (int i = 0; i + distance < count; i++) {
        if (2 * distance == count || i & distance) order(&v[i], &v[i + distance], size);
    }
}

TN_INLINE void merge_halves(vi32 *v, int count, int size) {
    UNROLL for (int bit = 3; bit >= 0; bit--) {
        if (1 << bit < count) merge_stage(v, count, 1 << bit, size);
    }
}

/* Sorts each lane down the vectors. Each run is merged as soon as it can be, while it is still in
 * registers. */
TN_INLINE void sort_lanes(vi32 *v, int count, int size) {
    UNROLL for (int end = 2; end <= count; end += 2) {
        merge_halves(v + end - 2, 2, size);
        if (end % 4 == 0) merge_halves(v + end - 4, 4, size);
        if (end % 8 == 0) merge_halves(v + end - 8, 8, size);
        if (end % 16 == 0) merge_halves(v + end - 16, 16, size);
    }
}

/* A bitonic merge of neighbouring sorted runs, each of `top` words of all the vectors. */
TN_INLINE void merge_lanes(vi32 *v, int count, int top, int size) {
    const int words = size / 4, half = count / 2;
    UNROLL for (int k = 0; k < (count + 1) / 2; k++)
        order_across(&v[k], &v[count - 1 - k], 2 * top - words, top, size);
    UNROLL for (int k = 0; k < (count + 1) / 2; k++) {
        UNROLL for (int shift = 3; shift >= 0; shift--) {
            const int bit = 1 << shift;
            if (bit < words || bit >= top) continue;
            if (count == 1)
                order_across(v, v, bit, bit, size);
            else
                order_within(&v[k], &v[k + half], bit, size);
        }
        if (half) order(&v[k], &v[k + half], size);
    }
    UNROLL for (int side = 0; side < 2; side++) {
        UNROLL for (int shift = 2; shift >= 0; shift--) {
            UNROLL for (int k = 0; k < half; k++) {
                vi32 *low = &v[side * half + k];
                if (1 << shift < half && !(k >> shift & 1)) order(low, low + (1 << shift), size);
            }
        }
    }
}

/* Puts the keys in the order of memory: by transposing squares, or for fewer vectors by zipping. */
TN_INLINE void lay_out(vi32 *v, int count, int size) {
    const int words = size / 4, lanes = TN_VBYTES / size;
    vi32 next[MOST_VECTORS];
    if (count >= lanes) {
        UNROLL for (int shift = 0; shift < __builtin_ctz((unsigned)lanes); shift++) {
            UNROLL for (int k = 0; k < count; k++) {
                if (!(k >> shift & 1)) trade(&v[k], &v[k + (1 << shift)], words << shift);
            }
        }
        UNROLL for (int k = 0; k < count; k++) next[k % lanes * (count / lanes) + k / lanes] = v[k];
        UNROLL for (int k = 0; k < count; k++) v[k] = next[k];
        return;
    }
    UNROLL for (int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        UNROLL for (int k = 0; k < count; k++) {
            PICK(next[k], v[k / 2], v[(k + count) / 2],
                 (i & words ? WORDS : 0) + k % 2 * WORDS / 2 + (i >> 1 & -words) +
                     (i & (words - 1)));
        }
        UNROLL for (int k = 0; k < count; k++) v[k] = next[k];
    }
}

/* The keys fill more than half of the vectors, or there is one vector. With `spills`, the last may
 * be read and written whole, which is quicker. */
TN_INLINE void sort_row(char *to, const char *from, int n, bool spills, int count, int size) {
    const vi32 sign = size == 4 ? tn_splat_i32(INT32_MIN) : (vi32)tn_splat_i64(INT64_MIN);
    vi32 v[MOST_VECTORS];
    UNROLL for (int i = 0; i < count; i++) {
        const int left = n * size - i * TN_VBYTES;
        v[i] = ~sign;
        if (i < count / 2 || left >= TN_VBYTES)
            v[i] = tn_load_i32(from + i * TN_VBYTES) ^ sign;
        else if (left > 0)
            v[i] = sign ^ ((tn_word_numbers() >= left / 4) |
                           (spills ? tn_load_i32(from + i * TN_VBYTES)
                                   : tn_load_first_i32(from + i * TN_VBYTES, left / 4)));
    }
    sort_lanes(v, count, size);
    const int levels = __builtin_ctz(TN_VBYTES / size);
    UNROLL for (int level = 0; level < levels; level++) {
        if (count == 1 && n <= 1 << level) break;
        merge_lanes(v, count, size / 4 << level, size);
    }
    lay_out(v, count, size);
    UNROLL for (int i = 0; i < count; i++) {
        const int left = n * size - i * TN_VBYTES;
        if (i < count / 2 || left >= (spills ? 1 : TN_VBYTES))
            tn_store_i32(to + i * TN_VBYTES, v[i] ^ sign);
        else if (left > 0)
            tn_store_first_i32(to + i * TN_VBYTES, v[i] ^ sign, left / 4);
    }
}

TN_INLINE void sort_rows(char *to, const char *from, int64_t rows, int64_t n, int count, int size) {
    for (int64_t r = 0; r < rows; r++)
        sort_row(to + r * n * size, from + r * n * size, (int)n,
                 (rows - 1 - r) * n * size >= TN_VBYTES, count, size);
}

TN_INLINE void network(char *to, const char *from, int64_t rows, int64_t n, int size) {
    const int64_t vectors = tn_ceil_div(n * size, TN_VBYTES);
    vectors <= 1   ? sort_rows(to, from, rows, n, 1, size)
    : vectors <= 2 ? sort_rows(to, from, rows, n, 2, size)
    : vectors <= 4 ? sort_rows(to, from, rows, n, 4, size)
    : vectors <= 8 ? sort_rows(to, from, rows, n, 8, size)
                   : sort_rows(to, from, rows, n, MOST_VECTORS, size);
}
