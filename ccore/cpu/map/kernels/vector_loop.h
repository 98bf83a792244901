/* The shape of a vector loop of the op table. The including file defines S (a suffix of simd.h, as
 * f32), T (its scalar type) and TIDY(v), which is applied to what is loaded. It may define
 * TRY_PLAIN, which does a turn in a quicker way, or returns false; and TRY_WHOLE, likewise for all.
 */
#ifndef TN_CPU_KERNELS_VECTOR_LOOP_H
#define TN_CPU_KERNELS_VECTOR_LOOP_H

#include "cpu/map/loops.h"
#include "cpu/simd/simd.h"

#define V TN_JOIN(v, S)
#define F(name) TN_JOIN(tn_##name##_, S)
#define K(number) F(splat)(number)

/* A uniform operand is read again and again from vectors on the stack, so one loop serves all. */
typedef struct {
    const char *next;
    int64_t moves; /* All ones, or 0 if it is uniform. */
} source;

TN_INLINE vu8 take(const source *s, int vector, int64_t nbytes) {
    return tn_load_some_u8(s->next + vector * TN_VBYTES, nbytes);
}

/* How many vectors one turn of a loop takes: cheap ones share its overhead, and the long chains of
 * dearer ones overlap. */
#define UNROLLED(cost) (cost <= 1 || (TN_VBYTES > 16 && cost <= 7) ? 4 : 1)

/* Masks of `size`-byte lanes, `size` of them, as one vector of bools. */
TN_INLINE vu8 to_bools(const vu8 *m, int size) {
    vi32 quads[4];
    vi16 pairs[2];
#pragma GCC unroll 4
    for (int i = 0; i < 4 && size >= 4; i++)
        quads[i] = size == 4 ? (vi32)m[i] : tn_pack_masks_64((vi64)m[2 * i], (vi64)m[2 * i + 1]);
#pragma GCC unroll 2
    for (int i = 0; i < 2 && size >= 2; i++)
        pairs[i] = size == 2 ? (vi16)m[i] : tn_pack_32(quads[2 * i], quads[2 * i + 1]);
    return (size == 1 ? m[0] : (vu8)tn_pack_16(pairs[0], pairs[1])) & 1;
}

#define OPEN_SOURCES(arity, vectors)                               \
    V held[arity][vectors];                                        \
    source from[arity];                                            \
    _Pragma("GCC unroll 3") for (int k = 0; k < arity; k++) {      \
        from[k] = (source){in[k], -1};                             \
        if (arity == 1 || !(uniform >> k & 1)) continue;           \
        EACH(i, vectors) held[k][i] = F(splat)(*(const T *)in[k]); \
        from[k] = (source){(const char *)held[k], 0};              \
    }                                                              \
    char *to = out

#define EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (int)(count); i++)
#define ADVANCE(arity, nbytes) EACH(k, arity) from[k].next += from[k].moves & (nbytes)
#define TAKE(k, i, nbytes) TIDY((V)take(&from[k], i, nbytes))
#define CALL_1(f, i, nbytes) f(TAKE(0, i, nbytes), K(0), K(0))
#define CALL_2(f, i, nbytes) f(TAKE(0, i, nbytes), TAKE(1, i, nbytes), K(0))
#define CALL_3(f, i, nbytes) f(TAKE(0, i, nbytes), TAKE(1, i, nbytes), TAKE(2, i, nbytes))

#ifndef TRY_PLAIN
#define TRY_PLAIN(op, results, p, vectors) false
#endif

#ifndef TRY_WHOLE
#define TRY_WHOLE(op, out, in, n, uniform) false
#endif

#define VALUE_BODY(op, f, arity, cost)                                   \
    enum { VECTORS = UNROLLED(cost), TURN = VECTORS * TN_VBYTES };       \
    OPEN_SOURCES(arity, VECTORS);                                        \
    for (n *= (int64_t)sizeof(T); n >= TURN; n -= TURN, to += TURN) {    \
        vu8 results[VECTORS];                                            \
        if (!TRY_PLAIN(op, results, from[0].next, VECTORS))              \
            EACH(i, VECTORS) results[i] = CALL_##arity(f, i, TN_VBYTES); \
        EACH(i, VECTORS) tn_store_u8(to + i * TN_VBYTES, results[i]);    \
        ADVANCE(arity, TURN);                                            \
    }                                                                    \
    for (; n > 0; n -= TN_VBYTES, to += TN_VBYTES) {                     \
        const vu8 result = CALL_##arity(f, 0, tn_min(n, TN_VBYTES));     \
        if (n < TN_VBYTES) {                                             \
            tn_store_bytes(to, result, n);                               \
            return;                                                      \
        }                                                                \
        tn_store_u8(to, result);                                         \
        ADVANCE(arity, TN_VBYTES);                                       \
    }

#define MASK_BODY(op, f, arity, cost)                                                 \
    enum { VECTORS = sizeof(T) };                                                     \
    OPEN_SOURCES(arity, VECTORS);                                                     \
    for (; n >= TN_VBYTES; n -= TN_VBYTES, to += TN_VBYTES) {                         \
        vu8 masks[8];                                                                 \
        EACH(i, VECTORS) masks[i] = CALL_##arity(f, i, TN_VBYTES);                    \
        tn_store_u8(to, to_bools(masks, VECTORS));                                    \
        ADVANCE(arity, VECTORS * TN_VBYTES);                                          \
    }                                                                                 \
    if (!n) return;                                                                   \
    vu8 masks[8];                                                                     \
    int64_t left = n * VECTORS;                                                       \
    for (int i = 0; i < VECTORS; i++, left -= TN_VBYTES)                              \
        masks[i] = left > 0 ? CALL_##arity(f, i, tn_min(left, TN_VBYTES)) : (vu8){0}; \
    tn_store_bytes(to, to_bools(masks, VECTORS), n)

#define BODY_SAME VALUE_BODY
#define BODY_NUMBER VALUE_BODY
#define BODY_FLOAT VALUE_BODY
#define BODY_DIVIDE VALUE_BODY
#define BODY_REAL VALUE_BODY
#define BODY_LOGIC VALUE_BODY
#define BODY_SELECT VALUE_BODY
#define BODY_COMPARE MASK_BODY
#define BODY_TEST MASK_BODY

#define LOOP(name, arity, rule, cost, expression)                               \
    TN_INLINE vu8 NAMED(form_##name)(V x, V y, V z) {                           \
        (void)x, (void)y, (void)z;                                              \
        return (vu8)(expression);                                               \
    }                                                                           \
    static void NAMED(loop_##name)(void *out, const void *const *in, int64_t n, \
                                   unsigned uniform) {                          \
        if (TRY_WHOLE(TN_OP_##name, out, in, n, uniform)) return;               \
        BODY_##rule(TN_OP_##name, NAMED(form_##name), arity, cost);             \
    }

#endif
