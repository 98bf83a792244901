/* The links that widen narrow floats to float32 and round to them, after float_links.h. */

#define NARROW_LINKS(narrow, dtype, bytes)                                       \
    LINK(load_##narrow, const char *p = PLACE(link->from[0]);                    \
         EACH_VECTOR(i) v[i] = tn_load_##narrow(p + i * TN_LANES(T) * bytes))    \
    LINK(store_##narrow, char *p = PLACE(link->to); EACH(i, TN_TURN_VECTORS / 2) \
             tn_store_pair_as(dtype, p + 2 * i * TN_LANES(T) * bytes, v[2 * i], v[2 * i + 1]))
TN_NARROW_FLOATS(NARROW_LINKS)

#define WIDENING_LINK(name, rule, narrow, swapped)                                          \
    LINK(                                                                                   \
        name##_##narrow##_##swapped, const char *p = PLACE(link->from[0]); EACH_VECTOR(i) { \
            const V other = widen_##narrow(p, i);                                           \
            v[i] = APPLY(name, rule, swapped ? other : v[i], swapped ? v[i] : other, K(0)); \
        })
#define WIDENING_LINKS(name, narrow) \
    WIDENING_LINK(name, SAME, narrow, 0) WIDENING_LINK(name, SAME, narrow, 1)
#define LIST_ARITHMETIC(name, narrow) \
    [TN_OP_##name] = {(tn_link_code)name##_##narrow##_0, (tn_link_code)name##_##narrow##_1},
#define ARITHMETIC(X, narrow) \
    X(add, narrow) X(subtract, narrow) X(multiply, narrow) X(divide, narrow)

TN_INLINE V widen_f16(const char *p, int i) { return tn_load_f16(p + i * (TN_VBYTES / 2)); }
TN_INLINE V widen_bf16(const char *p, int i) { return tn_load_bf16(p + i * (TN_VBYTES / 2)); }
TN_INLINE V widen_split(const char *p, int i) {
    const vu32 bits = tn_load_u32(p + i / 2 * TN_VBYTES);
    return (V)(i % 2 ? bits & 0xFFFF0000 : bits << 16);
}
LINK(load_split, const char *p = PLACE(link->from[0]); EACH_VECTOR(i) v[i] = widen_split(p, i))
LINK(store_split, char *p = PLACE(link->to); EACH(i, TN_TURN_VECTORS / 2)
         tn_store_u32(p + i * TN_VBYTES, tn_join_bf16(v[2 * i], v[2 * i + 1], true)))
ARITHMETIC(WIDENING_LINKS, f16) ARITHMETIC(WIDENING_LINKS, bf16) ARITHMETIC(WIDENING_LINKS, split)
#define ACCESS(narrow, ...)                                                         \
    {                                                                               \
        (tn_link_code) load_##narrow, (tn_link_code)store_##narrow, { __VA_ARGS__ } \
    }
#define SHORT_ACCESS(narrow) ACCESS(narrow, ARITHMETIC(LIST_ARITHMETIC, narrow))
#define NARROW_ACCESS                                                                           \
    .access[TN_FLOAT16] = SHORT_ACCESS(f16), .access[TN_BFLOAT16] = SHORT_ACCESS(bf16),         \
    .access[TN_FLOAT8_E4M3FN] = ACCESS(e4m3, {0}), .access[TN_FLOAT8_E5M2] = ACCESS(e5m2, {0}), \
    .access[TN_TF32] = ACCESS(tf32, {0}), .split = SHORT_ACCESS(split),
