/* Conversion loops. */
#include "cpu/map/cast_loops.h"
#include "cpu/simd/narrow.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef float f32;
typedef double f64;

#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Runs `step` for each i under n. The inner loop has a fixed length, of one vector of the smaller
 * type, so that compilers vectorise it at -O2. */
#define FOR_EACH(D, S, step)                                                      \
    enum { CHUNK = TN_VBYTES / (sizeof(D) < sizeof(S) ? sizeof(D) : sizeof(S)) }; \
    D *d = dst;                                                                   \
    const S *s = src;                                                             \
    int64_t first = 0;                                                            \
    for (; first + CHUNK <= n; first += CHUNK) {                                  \
        INDEPENDENT for (int64_t j = 0; j < CHUNK; j++) {                         \
            const int64_t i = first + j;                                          \
            step;                                                                 \
        }                                                                         \
    }                                                                             \
    for (int64_t i = first; i < n; i++) step

#define LOOP(name, D, S, step) \
    static void name(void *dst, const void *src, int64_t n) { FOR_EACH(D, S, step); }
#define PLAIN(D, S) LOOP(D##_from_##S, D, S, d[i] = (D)s[i])
#define TO_BOOL(S) LOOP(bool_from_##S, u8, S, d[i] = s[i] != 0)
#define FROM_BOOL(D) LOOP(D##_from_bool, D, u8, d[i] = (D)(u8)(s[i] < 1 ? s[i] : 1))

/* A signed target shares the unsigned one's loop, and so does a source that is not widened. */
/* clang-format off */
PLAIN(u8, u16) PLAIN(u8, u32) PLAIN(u8, u64)
PLAIN(u16, i8) PLAIN(u16, u8) PLAIN(u16, u32) PLAIN(u16, u64)
PLAIN(u32, i8) PLAIN(u32, u8) PLAIN(u32, i16) PLAIN(u32, u16) PLAIN(u32, u64)
PLAIN(u64, i8) PLAIN(u64, u8) PLAIN(u64, i16) PLAIN(u64, u16) PLAIN(u64, i32) PLAIN(u64, u32)
PLAIN(f32, i8) PLAIN(f32, i16) PLAIN(f32, i32) PLAIN(f32, i64) PLAIN(f32, f64)
PLAIN(f32, u8) PLAIN(f32, u16) PLAIN(f32, u32) PLAIN(f32, u64)
PLAIN(f64, i32) PLAIN(f64, u32) PLAIN(f64, f32)
TO_BOOL(u8) TO_BOOL(u16) TO_BOOL(u32) TO_BOOL(u64) TO_BOOL(f32) TO_BOOL(f64)
FROM_BOOL(u16) FROM_BOOL(u32) FROM_BOOL(u64) FROM_BOOL(f32)
LOOP(f64_from_bool, u64, u8, d[i] = -(u64)(u8)(s[i] < 1 ? s[i] : 1) & 0x3FF0000000000000)

LOOP(f64_from_c128, f64, f64, d[i] = s[2 * i])
LOOP(c64_from_f32, f32, f32, (d[2 * i] = s[i], d[2 * i + 1] = 0))
LOOP(c128_from_f64, f64, f64, (d[2 * i] = s[i], d[2 * i + 1] = 0))
LOOP(bool_from_c64, u8, u64, d[i] = (s[i] & 0x7FFFFFFF7FFFFFFF) != 0)
LOOP(bool_from_c128, u8, u64, d[i] = (s[2 * i] | s[2 * i + 1]) << 1 != 0)

static void c64_from_c128(void *dst, const void *src, int64_t n) { f32_from_f64(dst, src, 2 * n); }
static void c128_from_c64(void *dst, const void *src, int64_t n) { f64_from_f32(dst, src, 2 * n); }
/* clang-format on */

/* Rounding to odd: drops the bits of `low`, and sets the one above them if any was set. */
TN_INLINE u64 to_odd(u64 bits, u64 low) { return (bits | ((bits & low) + low)) & ~low; }

/* Keeps 12 bits of mantissa, two more than any low-precision float has. That is exact in float32
 * down to half of the smallest tf32. */
TN_INLINE f32 sticky(f64 x) {
    union {
        f64 value;
        u64 bits;
    } both = {x};
    both.bits = to_odd(both.bits, (1ull << 40) - 1);
    return (f32)both.value;
}

/* Makes a 64-bit integer exact in float64, if `size` shows that it has low bits to spare. */
TN_INLINE u64 shorten(u64 x, u64 size) { return size >> 53 ? to_odd(x, 0x7FF) : x; }

LOOP(sticky_f64, f32, f64, d[i] = sticky(s[i]))
LOOP(sticky_i32, f32, i32, d[i] = sticky(s[i]))
LOOP(sticky_u32, f32, u32, d[i] = sticky(s[i]))
LOOP(sticky_i64, f32, u64, d[i] = sticky((f64)(i64)shorten(s[i], s[i] + (1ull << 52))))
LOOP(sticky_u64, f32, u64, d[i] = sticky((f64)shorten(s[i], s[i])))

/* Applies `convert`, which gives a vector of D, to vectors of S. */
#define VECTOR_LOOP(D, S, convert)                                                       \
    static void D##_from_##S(void *dst, const void *src, int64_t n) {                    \
        D *d = dst;                                                                      \
        const S *s = src;                                                                \
        for (; n >= TN_LANES(S); n -= TN_LANES(S), d += TN_LANES(S), s += TN_LANES(S)) { \
            const __auto_type v = convert(tn_load_##S(s));                               \
            memcpy(d, &v, sizeof v);                                                     \
        }                                                                                \
        if (n == 0) return;                                                              \
        const __auto_type v = convert(tn_load_first_##S(s, n));                          \
        memcpy(d, &v, (size_t)n * sizeof(D));                                            \
    }

/* Each half becomes the low bits of a float64, and their sum rounds once. */
TN_INLINE vf64 join_halves(vu64 x, double bias) {
    const vf64 high = (vf64)(x >> 32 | 0x4530000000000000) - (0x1p84 + 0x1p52 + bias);
    return high + (vf64)((x & UINT32_MAX) | 0x4330000000000000);
}
TN_INLINE vf64 round_u64(vu64 x) { return join_halves(x, 0); }
TN_INLINE vf64 round_i64(vi64 x) { return join_halves((vu64)(x ^ INT64_MIN), 0x1p63); }
VECTOR_LOOP(f64, u64, round_u64)
VECTOR_LOOP(f64, i64, round_i64)

/* Only lanes in [least, beyond) reach the conversion, whose result C leaves undefined for others.
 */
#define TO_INTEGER(D, S, least, beyond, greatest)                                          \
    TN_INLINE v##D clamp_##D##_from_##S(v##S x) {                                          \
        const v##S inside =                                                                \
            tn_select_##S(x < beyond, tn_max_##S(x, tn_splat_##S(least)), (v##S){0});      \
        if (sizeof(S) == 8 && TN_VBYTES < 64 && !tn_any((vi8) ~(tn_abs_##S(x) < 0x1p51f))) \
            return (v##D)tn_small_to_i64(tn_trunc_f64((vf64)inside));                      \
        return __builtin_convertvector(inside, v##D) | ((v##D)(x >= beyond) & greatest);   \
    }                                                                                      \
    VECTOR_LOOP(D, S, clamp_##D##_from_##S)
TO_INTEGER(i32, f32, -0x1p31f, 0x1p31f, INT32_MAX)
TO_INTEGER(u32, f32, 0, 0x1p32f, UINT32_MAX)
TO_INTEGER(i64, f64, -0x1p63, 0x1p63, INT64_MAX)
TO_INTEGER(u64, f64, 0, 0x1p64, UINT64_MAX)

#define TO_SHORTER_INTEGER(D, least, greatest)                                              \
    typedef D half_##D __attribute__((vector_size(TN_VBYTES / 2)));                         \
    TN_INLINE half_##D clamp_##D##_from_f64(vf64 x) {                                       \
        const vf64 inside =                                                                 \
            tn_min_f64(tn_max_f64(x, tn_splat_f64(least)), tn_splat_f64(greatest));         \
        return __builtin_convertvector(tn_select_f64(x == x, inside, (vf64){0}), half_##D); \
    }                                                                                       \
    VECTOR_LOOP(D, f64, clamp_##D##_from_f64)
TO_SHORTER_INTEGER(i32, INT32_MIN, INT32_MAX)
TO_SHORTER_INTEGER(u32, 0, UINT32_MAX)

#if TN_VBYTES == 32
/* Saturating, so that signs stay; and within each half of a vector. */
TN_INLINE vu8 pack_four(const vu32 *v) {
    return TN_X86(packs_epi16, TN_X86(packs_epi32, v[0], v[1]), TN_X86(packs_epi32, v[2], v[3]));
}

/* Four vectors of float32 as one of fp8. AVX2 takes far fewer steps so than for each alone. */
TN_INLINE void encode_four(char *d, tn_dtype to, const char *s) {
    vu32 bits[4], sizes[4];
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++) {
        const vf32 v = (vf32)(bits[k] = tn_load_u32(s + k * TN_VBYTES));
        sizes[k] = 0x7F & (to == TN_FLOAT8_E5M2 ? tn_encode_size(v, 8, 2, 15, 65536)
                                                : tn_encode_size(v, 8, 3, 7, 480));
    }
    if (to == TN_FLOAT8_E5M2 && TN_UNLIKELY(tn_any_nan((vf32)bits[0], (vf32)bits[1]) ||
                                            tn_any_nan((vf32)bits[2], (vf32)bits[3]))) {
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) sizes[k] = tn_code_e5m2((vf32)bits[k]) & 0x7F;
    }
    const vu8 codes = pack_four(sizes) | (pack_four(bits) & 0x80);
    tn_store_i32(d, tn_permute_words((vi32)codes, (vi32){0, 4, 1, 5, 2, 6, 3, 7}));
}
#endif

TN_INLINE void convert_floats(char *d, tn_dtype to, const char *s, tn_dtype from, int64_t n) {
    enum { LANES = TN_LANES(f32) };
#if TN_VBYTES == 32
    for (; tn_itemsize(to) == 1 && n >= 4 * LANES;
         n -= 4 * LANES, d += TN_VBYTES, s += 4 * TN_VBYTES)
        encode_four(d, to, s);
#endif
    for (; to == TN_BFLOAT16 && n >= 2 * LANES; n -= 2 * LANES, d += TN_VBYTES, s += 2 * TN_VBYTES)
        tn_store_pair_as(TN_BFLOAT16, d, tn_load_f32(s), tn_load_f32(s + TN_VBYTES));
#pragma GCC unroll 2
    for (; n >= LANES; n -= LANES, d += LANES * tn_itemsize(to), s += LANES * tn_itemsize(from))
        tn_store_as(to, d, tn_load_as(from, s));
    if (n > 0) tn_store_first_as(to, d, tn_load_first_as(from, s, n), n);
}

#define NARROW_LOOPS(S, dtype, bytes)                                 \
    static void f32_from_##S(void *dst, const void *src, int64_t n) { \
        convert_floats(dst, TN_FLOAT32, src, dtype, n);               \
    }                                                                 \
    static void S##_from_f32(void *dst, const void *src, int64_t n) { \
        convert_floats(dst, dtype, src, TN_FLOAT32, n);               \
    }
TN_NARROW_FLOATS(NARROW_LOOPS)

/* clang-format off */
#define BOTH(bits, loop) [TN_INT##bits] = loop, [TN_UINT##bits] = loop
#define EACH(bits, D) [TN_INT##bits] = D##_from_i##bits, [TN_UINT##bits] = D##_from_u##bits
#define TO_8 [TN_BOOL] = bool_from_u8, BOTH(16, u8_from_u16), BOTH(32, u8_from_u32), \
    BOTH(64, u8_from_u64)
#define TO_16 [TN_BOOL] = u16_from_bool, EACH(8, u16), BOTH(32, u16_from_u32), \
    BOTH(64, u16_from_u64)
#define TO_32 [TN_BOOL] = u32_from_bool, EACH(8, u32), EACH(16, u32), BOTH(64, u32_from_u64)
#define TO_64 [TN_BOOL] = u64_from_bool, EACH(8, u64), EACH(16, u64), EACH(32, u64)
#define WIDEN(S, dtype, bytes) [dtype] = f32_from_##S,
#define NARROW(S, dtype, bytes) [dtype] = {[TN_FLOAT32] = S##_from_f32},

const tn_cast_loops TN_ISA_NAME(tn_casts) = {
    .direct = {
        [TN_BOOL] = {[TN_BOOL] = bool_from_u8, BOTH(8, bool_from_u8), BOTH(16, bool_from_u16),
                     BOTH(32, bool_from_u32), BOTH(64, bool_from_u64),
                     [TN_FLOAT32] = bool_from_f32, [TN_FLOAT64] = bool_from_f64,
                     [TN_COMPLEX64] = bool_from_c64, [TN_COMPLEX128] = bool_from_c128},
        [TN_INT8] = {TO_8},
        [TN_UINT8] = {TO_8},
        [TN_INT16] = {TO_16},
        [TN_UINT16] = {TO_16},
        [TN_INT32] = {TO_32, [TN_FLOAT32] = i32_from_f32, [TN_FLOAT64] = i32_from_f64},
        [TN_UINT32] = {TO_32, [TN_FLOAT32] = u32_from_f32, [TN_FLOAT64] = u32_from_f64},
        [TN_INT64] = {TO_64, [TN_FLOAT64] = i64_from_f64},
        [TN_UINT64] = {TO_64, [TN_FLOAT64] = u64_from_f64},
        [TN_FLOAT32] = {[TN_BOOL] = f32_from_bool, EACH(8, f32), EACH(16, f32), EACH(32, f32),
                        EACH(64, f32), [TN_FLOAT64] = f32_from_f64,
                        [TN_COMPLEX64] = u32_from_u64, /* The real part is the low half. */
                        TN_NARROW_FLOATS(WIDEN)},
        [TN_FLOAT64] = {[TN_BOOL] = f64_from_bool, EACH(32, f64), EACH(64, f64),
                        [TN_FLOAT32] = f64_from_f32, [TN_COMPLEX128] = f64_from_c128},
        [TN_COMPLEX64] = {[TN_FLOAT32] = c64_from_f32, [TN_COMPLEX128] = c64_from_c128},
        [TN_COMPLEX128] = {[TN_FLOAT64] = c128_from_f64, [TN_COMPLEX64] = c128_from_c64},
        TN_NARROW_FLOATS(NARROW)
    },
    .sticky = {[TN_INT32] = sticky_i32, [TN_UINT32] = sticky_u32, [TN_INT64] = sticky_i64,
               [TN_UINT64] = sticky_u64, [TN_FLOAT64] = sticky_f64},
};
/* clang-format on */
