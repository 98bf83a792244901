/* The kernels of cpu/sort/sort_kernels.h. */
#include "cpu/simd/compress.h"
#include "cpu/simd/shuffle.h"
#include "cpu/sort/sort_kernels.h"

/* tn_key_of in the keys' own width, so that the loops vectorise well; and its inverse, except that
 * a key knows neither a zero's sign nor which NaN it was, and gives the usual ones. */

static inline uint64_t usual_nan(tn_key_coding c) { return c.top + (c.top & -c.top) / 2; }

#define CODERS(bytes, Element, Key)                                                               \
    static bool encode_##bytes(Key *keys, const Element *x, int64_t n, const tn_sort_format *f) { \
        const Key sign = (Key)f->coding.sign, top = (Key)f->coding.top, flip = (Key)f->flip;      \
        const Key usual = (Key)usual_nan(f->coding);                                              \
        Key lossy = 0;                                                                            \
        if (bytes == 1 && f->coding.kind == TN_KIND_BOOL) {                                       \
            SIMD() for (int64_t i = 0; i < n; i++) keys[i] = (x[i] != 0) ^ flip;                  \
        } else if (f->coding.kind != TN_KIND_FLOAT) {                                             \
            SIMD() for (int64_t i = 0; i < n; i++) keys[i] = x[i] ^ sign ^ flip;                  \
        } else {                                                                                  \
            SIMD(reduction(| : lossy)) for (int64_t i = 0; i < n; i++) {                          \
                const Key bits = x[i], magnitude = bits & ~sign, nan = -(Key)(magnitude > top);   \
                const Key negative = -(Key)(bits != magnitude);                                   \
                const Key offset = (magnitude ^ negative) - negative;                             \
                keys[i] = (sign + ((offset & ~nan) | ((top + 1) & nan))) ^ flip;                  \
                lossy |= bits & -(Key)(magnitude - 1 >= top) & -(Key)(bits != usual);             \
            }                                                                                     \
        }                                                                                         \
        return lossy;                                                                             \
    }                                                                                             \
    static void decode_##bytes(Element *x, const Key *keys, int64_t n, const tn_sort_format *f) { \
        const Key sign = (Key)f->coding.sign, flip = (Key)f->flip;                                \
        const Key floats = -(Key)(f->coding.kind == TN_KIND_FLOAT),                               \
                  nan = (Key)tn_nan_key(f->coding);                                               \
        const Key quieting = (Key)(usual_nan(f->coding) - f->coding.top - 1) & floats;            \
        SIMD() for (int64_t i = 0; i < n; i++) {                                                  \
            const Key key = keys[i] ^ flip, negative = -(Key)(key < sign) & floats;               \
            const Key offset = key - sign + (quieting & -(Key)(key == nan));                      \
            x[i] = (Element)(((offset ^ negative) - negative) | (sign & negative));               \
        }                                                                                         \
    }
#define PRAGMA(text) _Pragma(#text)
#define SIMD(clauses) PRAGMA(omp simd clauses)

CODERS(1, uint8_t, uint32_t)
CODERS(2, uint16_t, uint32_t)
CODERS(4, uint32_t, uint32_t)
CODERS(8, uint64_t, uint64_t)

#define BY_SIZE(name, ...)                  \
    (f->size == 4   ? name##_4(__VA_ARGS__) \
     : f->size == 8 ? name##_8(__VA_ARGS__) \
     : f->size == 2 ? name##_2(__VA_ARGS__) \
                    : name##_1(__VA_ARGS__))

static bool encode(void *keys, const void *elements, int64_t n, const tn_sort_format *f) {
    return BY_SIZE(encode, keys, elements, n, f);
}

static void decode(void *elements, const void *keys, int64_t n, const tn_sort_format *f) {
    BY_SIZE(decode, elements, keys, n, f);
}

TN_INLINE uint64_t key_at(const char *keys, int64_t i, int size) {
    return size == 4 ? ((const uint32_t *)keys)[i] : ((const uint64_t *)keys)[i];
}

TN_INLINE bool in_order(const char *keys, int64_t n, int size) {
    int64_t i = 0;
    for (; i + TN_VBYTES / size < n; i += TN_VBYTES / size) {
        const vu8 v = tn_load_u8(keys + i * size), next = tn_load_u8(keys + (i + 1) * size);
        if (tn_any(size == 4 ? (vi8)((vu32)v > (vu32)next) : (vi8)((vu64)v > (vu64)next)))
            return false;
    }
    while (i + 1 < n && key_at(keys, i, size) <= key_at(keys, i + 1, size)) i++;
    return i + 1 >= n;
}

static bool in_order_4(const void *keys, int64_t n) { return in_order(keys, n, 4); }
static bool in_order_8(const void *keys, int64_t n) { return in_order(keys, n, 8); }

#if TN_HAS_COMPRESS

#include "cpu/sort/kernels/network.h"

/* A bit for each lane. */
TN_INLINE unsigned lanes_under(vu8 v, uint64_t pivot, int size) {
#if TN_VBYTES == 64
    return size == 4 ? _mm512_cmplt_epu32_mask((__m512i)v, (__m512i)tn_splat_u32((uint32_t)pivot))
                     : _mm512_cmplt_epu64_mask((__m512i)v, (__m512i)tn_splat_u64(pivot));
#else
    return (unsigned)(size == 4 ? _mm256_movemask_ps((__m256)((vu32)v < (uint32_t)pivot))
                                : _mm256_movemask_pd((__m256d)((vu64)v < pivot)));
#endif
}

/* No side gets ahead of the reading, so whole vectors can be stored on each. Without `equals`, the
 * pivot's copies are high. */
TN_INLINE int64_t deal(char *lows, char *highs, tn_equal_items *equals, const char *keys,
                       const char *items, int64_t n, uint64_t pivot, int size) {
    const int lanes = TN_VBYTES / size;
    int64_t i = 0, low = 0, same = 0;
    for (; i + lanes <= n; i += lanes) {
        const vu8 key = tn_load_u8(keys + i * size), v = tn_load_u8(items + i * size);
        const unsigned under = lanes_under(key, pivot, size);
        const unsigned most = equals ? lanes_under(key, pivot + 1, size) : under;
        tn_store_u8(lows + low * size, tn_compress(v, under, size));
        tn_store_u8(highs + (i - low - same) * size,
                    tn_compress(v, most ^ ((1u << lanes) - 1), size));
        low += __builtin_popcount(under);
        if (TN_LIKELY(most == under)) continue;
        tn_store_u8(equals->items + same * size, tn_compress(v, most ^ under, size));
        same += __builtin_popcount(most ^ under);
    }
    for (; i < n; i++) {
        const uint64_t key = key_at(keys, i, size), item = key_at(items, i, size);
        memcpy(lows + low * size, &item, (size_t)size);
        memcpy(highs + (i - low - same) * size, &item, (size_t)size);
        low += key < pivot;
        if (equals && key == pivot) memcpy(equals->items + same++ * size, &item, (size_t)size);
    }
    if (equals) equals->count = same;
    return low;
}

#define VECTOR_SORT(size)                                                                         \
    static void network_##size(void *to, const void *from, int64_t rows, int64_t n) {             \
        network(to, from, rows, n, size);                                                         \
    }                                                                                             \
    static int64_t partition_##size(void *lows, void *highs, const void *from, int64_t n,         \
                                    uint64_t pivot) {                                             \
        return deal(lows, highs, NULL, from, from, n, pivot, size);                               \
    }                                                                                             \
    static int64_t deal_##size(void *lows, void *highs, tn_equal_items *equals, const void *keys, \
                               const void *items, int64_t n, uint64_t pivot) {                    \
        return deal(lows, highs, equals, keys, items, n, pivot, size);                            \
    }
VECTOR_SORT(4)
VECTOR_SORT(8)
#define KEY_KERNELS(size)                                                                \
    {in_order_##size, TN_VBYTES / size * MOST_VECTORS, network_##size, partition_##size, \
     deal_##size}
#else
#define KEY_KERNELS(size) {in_order_##size, 0, NULL, NULL, NULL}
#endif

const tn_sort_kernels TN_ISA_NAME(tn_sorting) = {encode, decode, KEY_KERNELS(4), KEY_KERNELS(8)};
