/* Arithmetic on float16 and bfloat16 where it lies. Such loops do so little with each element that
 * passing through float32 buffers would take most of their time. */
#include "cpu/map/loops.h"
#include "cpu/simd/narrow.h"

/* One vector of 16-bit floats, widened. */
typedef struct {
    vf32 first, second;
} halves;

/* bfloat16 is split into even and odd lanes, which needs no shuffle. */
TN_INLINE halves widen(tn_dtype dtype, const char *p) {
    if (dtype == TN_FLOAT16) return (halves){tn_load_f16(p), tn_load_f16(p + TN_VBYTES / 2)};
    const vu32 bits = tn_load_u32(p);
    return (halves){(vf32)(bits << 16), (vf32)(bits & 0xFFFF0000)};
}

/* A NaN that comes of bfloat16 operands and of a `short_number` has no low bits. */
TN_INLINE void narrow(tn_dtype dtype, char *p, halves v) {
    if (dtype == TN_FLOAT16) {
        tn_store_f16(p, v.first);
        tn_store_f16(p + TN_VBYTES / 2, v.second);
        return;
    }
    tn_store_u32(p, tn_join_bf16(v.first, v.second, false));
}

TN_INLINE vf32 short_number(tn_dtype dtype, const float *number) {
    const vf32 v = tn_splat_f32(*number);
    return dtype == TN_BFLOAT16 && *number != *number ? (vf32)(((vu32)v | 0x400000) & 0xFFFF0000)
                                                      : v;
}

TN_INLINE vf32 apply(tn_op op, vf32 x, vf32 y) {
    return op == TN_OP_add        ? x + y
           : op == TN_OP_subtract ? x - y
           : op == TN_OP_multiply ? x * y
                                  : x / y;
}

TN_INLINE void turn(tn_op op, tn_dtype dtype, char *out, const char *a, const char *b, vf32 number,
                    unsigned uniform) {
    const halves x = uniform & 1 ? (halves){number, number} : widen(dtype, a);
    const halves y = uniform & 2 ? (halves){number, number} : widen(dtype, b);
    narrow(dtype, out, (halves){apply(op, x.first, y.first), apply(op, x.second, y.second)});
}

TN_INLINE void run(tn_op op, tn_dtype dtype, char *out, const void *const *in, int64_t n,
                   unsigned uniform) {
    const char *a = in[uniform & 1], *b = in[!(uniform & 2)];
    const vf32 number = uniform ? short_number(dtype, in[uniform >> 1]) : (vf32){0};
    const int64_t whole = 2 * n / TN_VBYTES * TN_VBYTES, rest = 2 * n - whole;
    for (int64_t i = 0; i < whole; i += TN_VBYTES)
        turn(op, dtype, out + i, a + i, b + i, number, uniform);
    if (!rest) return;
    vu8 x = tn_load_bytes(a + whole, rest), y = tn_load_bytes(b + whole, rest), result;
    turn(op, dtype, (char *)&result, (char *)&x, (char *)&y, number, uniform);
    tn_store_bytes(out + whole, result, rest);
}

/* The same, where some of the operands and the result are float32. Their lanes keep their order. */
TN_INLINE halves load_either(tn_dtype dtype, bool wide, const void *p, int64_t at, int64_t n) {
    const int64_t lanes = TN_LANES(float);
    const tn_dtype from = wide ? TN_FLOAT32 : dtype;
    const char *first = (const char *)p + at * tn_itemsize(from);
    const char *second = first + tn_min(n, lanes) * tn_itemsize(from);
    if (n == 2 * lanes) return (halves){tn_load_as(from, first), tn_load_as(from, second)};
    return (halves){tn_load_first_as(from, first, tn_min(n, lanes)),
                    n > lanes ? tn_load_first_as(from, second, n - lanes) : (vf32){0}};
}

TN_INLINE void store_either(tn_dtype dtype, bool wide, void *p, int64_t at, int64_t n, halves v) {
    const int64_t lanes = TN_LANES(float);
    const tn_dtype to = wide ? TN_FLOAT32 : dtype;
    char *first = (char *)p + at * tn_itemsize(to);
    if (n == 2 * lanes) {
        tn_store_pair_as(to, first, v.first, v.second);
        return;
    }
    tn_store_first_as(to, first, v.first, tn_min(n, lanes));
    if (n > lanes) tn_store_first_as(to, first + lanes * tn_itemsize(to), v.second, n - lanes);
}

TN_INLINE halves mixed_operand(tn_dtype dtype, const void *p, int k, int64_t at, int64_t n,
                               vf32 number, unsigned forms) {
    return forms >> k & 1               ? (halves){number, number}
           : forms & TN_WIDE_OPERAND(k) ? load_either(dtype, true, p, at, n)
                                        : load_either(dtype, false, p, at, n);
}

TN_INLINE void mixed_turn(tn_op op, tn_dtype dtype, void *out, const void *a, const void *b,
                          int64_t at, int64_t n, vf32 number, unsigned forms) {
    const halves x = mixed_operand(dtype, a, 0, at, n, number, forms);
    const halves y = mixed_operand(dtype, b, 1, at, n, number, forms);
    const halves v = {apply(op, x.first, y.first), apply(op, x.second, y.second)};
    if (forms & TN_WIDE_RESULT)
        store_either(dtype, true, out, at, n, v);
    else
        store_either(dtype, false, out, at, n, v);
}

TN_INLINE void mixed_turns(tn_op op, tn_dtype dtype, void *out, const void *a, const void *b,
                           int64_t n, vf32 number, unsigned forms) {
    for (int64_t at = 0; at < n; at += 2 * TN_LANES(float))
        mixed_turn(op, dtype, out, a, b, at, 2 * TN_LANES(float), number, forms);
}

TN_INLINE void run_mixed(tn_op op, tn_dtype dtype, void *out, const void *const *in, int64_t n,
                         unsigned forms) {
    const void *a = in[0], *b = in[1];
    const vf32 number = tn_splat_f32(forms & 3 ? *(const float *)in[forms >> 1 & 1] : 0);
    const int64_t at = n - n % (2 * TN_LANES(float));
    /* The usual forms have loops of their own. */
    switch (forms) {
#define FORM(own) \
    case own: mixed_turns(op, dtype, out, a, b, at, number, own); break;
        FORM(TN_WIDE_RESULT)
        FORM(TN_WIDE_RESULT | 1)
        FORM(TN_WIDE_RESULT | 2)
        FORM(TN_WIDE_RESULT | TN_WIDE_OPERAND(0))
        FORM(TN_WIDE_RESULT | TN_WIDE_OPERAND(1))
        FORM(TN_WIDE_OPERAND(1))
#undef FORM
    default: mixed_turns(op, dtype, out, a, b, at, number, forms);
    }
    if (at < n)
        mixed_turn(op, dtype, out, a, b, at, (n - at) % (2 * TN_LANES(float)), number, forms);
}

#define MIXED_LOOP(name, dtype)                                                     \
    static void mixed_##name##_##dtype(void *out, const void *const *in, int64_t n, \
                                       unsigned forms) {                            \
        run_mixed(TN_OP_##name, TN_##dtype, out, in, n, forms);                     \
    }
#define MIXED_ENTRY(name, dtype) [TN_OP_##name] = mixed_##name##_##dtype,

#define LOOP(name, dtype)                                                                       \
    static void name##_##dtype(void *out, const void *const *in, int64_t n, unsigned uniform) { \
        if (uniform == 1)                                                                       \
            run(TN_OP_##name, TN_##dtype, out, in, n, 1);                                       \
        else if (uniform == 2)                                                                  \
            run(TN_OP_##name, TN_##dtype, out, in, n, 2);                                       \
        else                                                                                    \
            run(TN_OP_##name, TN_##dtype, out, in, n, 0);                                       \
    }
#define ENTRY(name, dtype) [TN_OP_##name] = name##_##dtype,
#define EACH_OP(X, dtype) X(add, dtype) X(subtract, dtype) X(multiply, dtype) X(divide, dtype)

/* These change only the sign bit, which both dtypes have in one place. */
TN_INLINE void change_signs(uint16_t *out, const uint16_t *x, int64_t n, uint16_t keep,
                            uint16_t flip) {
    int64_t i = 0;
    for (; i + TN_LANES(uint16_t) <= n; i += TN_LANES(uint16_t))
        tn_store_u16(out + i, (tn_load_u16(x + i) & keep) ^ flip);
    if (i < n) tn_store_first_u16(out + i, (tn_load_first_u16(x + i, n - i) & keep) ^ flip, n - i);
}

static void negative(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    change_signs(out, in[0], n, 0xFFFF, 0x8000);
}

static void magnitude(void *out, const void *const *in, int64_t n, unsigned uniform) {
    (void)uniform;
    change_signs(out, in[0], n, 0x7FFF, 0);
}

#define SIGN_ENTRIES [TN_OP_negative] = negative, [TN_OP_abs] = magnitude

EACH_OP(LOOP, FLOAT16)
EACH_OP(LOOP, BFLOAT16)
static const tn_loop float16_loops[TN_OP_COUNT_] = {EACH_OP(ENTRY, FLOAT16) SIGN_ENTRIES};
static const tn_loop bfloat16_loops[TN_OP_COUNT_] = {EACH_OP(ENTRY, BFLOAT16) SIGN_ENTRIES};

EACH_OP(MIXED_LOOP, FLOAT16)
EACH_OP(MIXED_LOOP, BFLOAT16)
static const tn_loop float16_mixed[TN_OP_COUNT_] = {EACH_OP(MIXED_ENTRY, FLOAT16)};
static const tn_loop bfloat16_mixed[TN_OP_COUNT_] = {EACH_OP(MIXED_ENTRY, BFLOAT16)};

const tn_loop_tables TN_ISA_NAME(tn_narrow_loops) = {
    {float16_loops, bfloat16_loops, float16_mixed, bfloat16_mixed}};
