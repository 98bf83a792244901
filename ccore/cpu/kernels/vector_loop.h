/* The shape of a vector loop of the op table. The including file defines S (a suffix of simd.h, as
 * f32), T (its scalar type) and TIDY(v), which is applied to what is loaded. */
#ifndef TN_CPU_KERNELS_VECTOR_LOOP_H
#define TN_CPU_KERNELS_VECTOR_LOOP_H

#include "cpu/loops.h"
#include "cpu/simd/simd.h"

#define V TN_JOIN(v, S)
#define F(name) TN_JOIN(tn_##name##_, S)
#define K(number) F(splat)(number)

/* A uniform operand is read again and again from a vector on the stack, so one loop serves all. */
typedef struct {
    const char *next;
    int64_t step;
} source;

TN_INLINE vu8 take(source *s, int64_t nbytes) {
    const vu8 v = nbytes == TN_VBYTES ? tn_load_u8(s->next) : tn_load_bytes(s->next, nbytes);
    s->next += s->step;
    return v;
}

/* Masks of `size`-byte lanes, `size` of them, as one vector of bools. */
TN_INLINE vu8 to_bools(const vu8 *m, int size) {
    vi32 quads[4];
    vi16 pairs[2];
#pragma GCC unroll 4
    for (int i = 0; i < 4 && size >= 4; i++)
        quads[i] = size == 4 ? (vi32)m[i] : tn_pack_masks_64((vi64)m[2 * i], (vi64)m[2 * i + 1]);
#pragma GCC unroll 2
    for (int i = 0; i < 2 && size >= 2; i++)
        pairs[i] = size == 2 ? (vi16)m[i] : tn_pack_masks_32(quads[2 * i], quads[2 * i + 1]);
    return (size == 1 ? m[0] : (vu8)tn_pack_masks_16(pairs[0], pairs[1])) & 1;
}

#define OPEN_SOURCES(arity)                                   \
    V held[arity];                                            \
    source from[arity];                                       \
    _Pragma("GCC unroll 3") for (int k = 0; k < arity; k++) { \
        from[k] = (source){in[k], TN_VBYTES};                 \
        if (arity == 1 || !(uniform >> k & 1)) continue;      \
        held[k] = F(splat)(*(const T *)in[k]);                \
        from[k] = (source){(const char *)&held[k], 0};        \
    }                                                         \
    char *to = out

#define TAKE(k, nbytes) TIDY((V)take(&from[k], nbytes))
#define CALL_1(f, nbytes) f(TAKE(0, nbytes), K(0), K(0))
#define CALL_2(f, nbytes) f(TAKE(0, nbytes), TAKE(1, nbytes), K(0))
#define CALL_3(f, nbytes) f(TAKE(0, nbytes), TAKE(1, nbytes), TAKE(2, nbytes))

#define VALUE_BODY(f, arity)                                                       \
    for (n *= (int64_t)sizeof(T); n >= TN_VBYTES; n -= TN_VBYTES, to += TN_VBYTES) \
        tn_store_u8(to, CALL_##arity(f, TN_VBYTES));                               \
    if (n) tn_store_bytes(to, CALL_##arity(f, n), n)

#define MASK_BODY(f, arity)                                                        \
    for (; n >= TN_VBYTES; n -= TN_VBYTES, to += TN_VBYTES) {                      \
        vu8 masks[8];                                                              \
        _Pragma("GCC unroll 8") for (size_t i = 0; i < sizeof(T); i++) masks[i] =  \
            CALL_##arity(f, TN_VBYTES);                                            \
        tn_store_u8(to, to_bools(masks, sizeof(T)));                               \
    }                                                                              \
    if (!n) return;                                                                \
    vu8 masks[8];                                                                  \
    for (int64_t i = 0, left = n * (int64_t)sizeof(T); i < (int64_t)sizeof(T);     \
         i++, left -= TN_VBYTES)                                                   \
        masks[i] = left > 0 ? CALL_##arity(f, tn_min(left, TN_VBYTES)) : (vu8){0}; \
    tn_store_bytes(to, to_bools(masks, sizeof(T)), n)

#define BODY_SAME VALUE_BODY
#define BODY_NUMBER VALUE_BODY
#define BODY_FLOAT VALUE_BODY
#define BODY_DIVIDE VALUE_BODY
#define BODY_REAL VALUE_BODY
#define BODY_LOGIC VALUE_BODY
#define BODY_SELECT VALUE_BODY
#define BODY_COMPARE MASK_BODY
#define BODY_TEST MASK_BODY

#define LOOP(name, arity, rule, expression)                                     \
    TN_INLINE vu8 NAMED(form_##name)(V x, V y, V z) {                           \
        (void)x, (void)y, (void)z;                                              \
        return (vu8)(expression);                                               \
    }                                                                           \
    static void NAMED(loop_##name)(void *out, const void *const *in, int64_t n, \
                                   unsigned uniform) {                          \
        OPEN_SOURCES(arity);                                                    \
        BODY_##rule(NAMED(form_##name), arity);                                 \
    }

#endif
