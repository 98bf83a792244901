/* Any other CPU, lane by lane, for the compiler to vectorise. Include cpu/simd/simd.h, which lists
 * these functions. */
#ifndef TN_CPU_SIMD_PORTABLE_H
#define TN_CPU_SIMD_PORTABLE_H

#if defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
#define TN_HAS_FMA 1
#else
#define TN_HAS_FMA 0
#endif

#define TN_BY_LANE(V, name, parameters, value)                                        \
    TN_INLINE V name parameters {                                                     \
        V result = {0};                                                               \
        for (size_t i = 0; i < sizeof(V) / sizeof(result[0]); i++) result[i] = value; \
        return result;                                                                \
    }
#define TN_FLOAT_BY_LANE(S, f)                                                       \
    TN_BY_LANE(v##S, tn_fma_##S, (v##S a, v##S b, v##S c),                           \
               TN_HAS_FMA ? __builtin_fma##f(a[i], b[i], c[i]) : a[i] * b[i] + c[i]) \
    TN_BY_LANE(v##S, tn_min_##S, (v##S a, v##S b), a[i] < b[i] ? a[i] : b[i])        \
    TN_BY_LANE(v##S, tn_max_##S, (v##S a, v##S b), a[i] > b[i] ? a[i] : b[i])        \
    TN_BY_LANE(v##S, tn_sqrt_##S, (v##S x), __builtin_sqrt##f(x[i]))                 \
    TN_BY_LANE(v##S, tn_floor_##S, (v##S x), __builtin_floor##f(x[i]))               \
    TN_BY_LANE(v##S, tn_ceil_##S, (v##S x), __builtin_ceil##f(x[i]))                 \
    TN_BY_LANE(v##S, tn_trunc_##S, (v##S x), __builtin_trunc##f(x[i]))               \
    TN_BY_LANE(v##S, tn_round_##S, (v##S x), __builtin_rint##f(x[i]))
TN_FLOAT_BY_LANE(f32, f)
TN_FLOAT_BY_LANE(f64, )

TN_INLINE vf64 tn_widen_low(vf32 v) { return (vf64){v[0], v[1]}; }
TN_INLINE vf64 tn_widen_high(vf32 v) { return (vf64){v[2], v[3]}; }
TN_INLINE vf32 tn_narrow_pair(vf64 low, vf64 high) {
    return (vf32){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
}

/* The multiplication carries one bit of each byte to the top. */
TN_INLINE uint64_t tn_mask_bits(vi8 mask) {
    const vu64 tops = ((vu64)mask & 0x8040201008040201) * 0x0101010101010101 >> 56;
    return tops[0] | tops[1] << 8;
}
TN_INLINE bool tn_any(vi8 mask) { return (((vi64)mask)[0] | ((vi64)mask)[1]) != 0; }

TN_INLINE vu8 tn_load_bytes(const void *p, int64_t n) {
    vu8 v = {0};
    memcpy(&v, p, (size_t)n);
    return v;
}
TN_INLINE void tn_store_bytes(void *p, vu8 v, int64_t n) { memcpy(p, &v, (size_t)n); }

TN_BY_LANE(vi8, tn_pack_16, (vi16 a, vi16 b), (int8_t)(i < 8 ? a : b)[i % 8])
TN_BY_LANE(vi16, tn_pack_32, (vi32 a, vi32 b), (int16_t)(i < 4 ? a : b)[i % 4])

TN_BY_LANE(vu32, tn_load_extend_8, (const void *p), ((const uint8_t *)p)[i])
TN_BY_LANE(vu32, tn_load_extend_16, (const void *p), ((const uint16_t *)p)[i])
TN_INLINE vu8 tn_truncate_8(vu32 v) { return (vu8){v[0], v[1], v[2], v[3]}; }
TN_INLINE vu8 tn_truncate_16(vu32 v) { return (vu8)(vu16){v[0], v[1], v[2], v[3]}; }

TN_BY_LANE(vi32, tn_permute_words, (vi32 v, vi32 from), v[from[i]])

TN_INLINE void tn_stream(void *p, vu8 v) { memcpy(p, &v, sizeof v); }
TN_INLINE void tn_stream_fence(void) {}

#endif
