/* The kernels of cpu/map/links.h for one float type, after float_loops.h, whose forms they apply.
 * The including file defines OWN_DTYPE, and gives LINK_KERNELS the links of any other dtypes.
 * Without optimisation the jumps are calls, no deeper than the chain is long. */
#include "cpu/map/links.h"

enum { TURN_BYTES = TN_TURN_VECTORS * TN_VBYTES, TURN_LENGTH = TURN_BYTES / sizeof(T) };
enum { FETCH_AHEAD_BYTES = 8192 };

#define LINK_PARAMETERS                                                                          \
    const tn_link *link, const tn_place *places, int64_t at, V v0, V v1, V v2, V v3, V v4, V v5, \
        V v6, V v7
typedef void (*link_code)(LINK_PARAMETERS);

/* The body works on the array v. */
#define LINK(name, ...)                                                                            \
    static void name(LINK_PARAMETERS) {                                                            \
        V v[] = {v0, v1, v2, v3, v4, v5, v6, v7};                                                  \
        __VA_ARGS__;                                                                               \
        link++;                                                                                    \
        ((link_code)link->code)(link, places, at, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]); \
    }
#define PLACE(index) (places[index].data + at * places[index].step)
#define EACH_VECTOR(i) EACH(i, TN_TURN_VECTORS)
/* The compiler would shuffle a turn's accesses, and the hardware would not see a stream. */
#define IN_ORDER() __asm__ volatile("" : : : "memory")

TN_INLINE void put(char *p, V v, bool streams) {
    IN_ORDER();
    if (streams)
        tn_stream(p, (vu8)v);
    else
        F(store)(p, v);
}

TN_INLINE V operand(const char *p, int vector, bool one) {
    if (one) return F(splat)(*(const T *)p);
    IN_ORDER();
    return F(load)(p + vector * TN_VBYTES);
}

#define APPLY(name, rule, x, y, z)                                       \
    (TN_RULE_##rule == TN_RULE_COMPARE || TN_RULE_##rule == TN_RULE_TEST \
         ? (V)(form_##name(x, y, z) & (vu8)K(1))                         \
         : (V)form_##name(x, y, z))
/* The plain ways of the other functions gain nothing on so many vectors. */
#define TOOK_PLAIN(op) \
    ((op == TN_OP_exp || op == TN_OP_log) && TRY_PLAIN(op, (vu8 *)v, (char *)v, TN_TURN_VECTORS))
#define LINK_1(name, rule, k) \
    LINK(link_##name##_##k,   \
         if (!TOOK_PLAIN(TN_OP_##name)) EACH_VECTOR(i) v[i] = APPLY(name, rule, v[i], K(0), K(0)))
#define LINK_2(name, rule, k)                                                           \
    LINK(                                                                               \
        link_##name##_##k, const char *p = PLACE(link->from[0]); EACH_VECTOR(i) {       \
            const V other = operand(p, i, k & 1);                                       \
            v[i] = APPLY(name, rule, k & 2 ? other : v[i], k & 2 ? v[i] : other, K(0)); \
        })
#define LINK_3(name, rule, k)                                                                \
    LINK(link_##name##_##k, const char *p = PLACE(link->from[0]), *q = PLACE(link->from[1]); \
         EACH_VECTOR(i) v[i] =                                                               \
             APPLY(name, rule, v[i], operand(p, i, k & 1), operand(q, i, k & 2)))
#define VARIANTS_1(X, ...) X(__VA_ARGS__, 0)
#define VARIANTS_2(X, ...) X(__VA_ARGS__, 0) X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 3)
#define VARIANTS_3 VARIANTS_2

#define TN_OP(name, arity, rule, cost, boolean, integer, real, complex, doc) \
    IF_##real(VARIANTS_##arity(LINK_##arity, name, rule))
#include "tensorn/op_table.h"
#undef TN_OP

/* The compiler drops the links that are not listed. Beside their work a call costs little. */
#define LISTED(name, arity, cost, k) \
    cost <= 2 || (arity == 1 && UNROLLED(cost) > 1) ? (tn_link_code)link_##name##_##k : NULL,
static const tn_link_code op_links[TN_OP_COUNT_][4] = {
#define TN_OP(name, arity, rule, cost, boolean, integer, real, complex, doc) \
    IF_##real([TN_OP_##name] = {VARIANTS_##arity(LISTED, name, arity, cost)}, )
#include "tensorn/op_table.h"
#undef TN_OP
};

LINK(load, const char *p = PLACE(link->from[0]); EACH_VECTOR(i) v[i] = operand(p, i, false))
LINK(load_one, const char *p = PLACE(link->from[0]); EACH_VECTOR(i) v[i] = operand(p, i, true))

TN_INLINE void put_all(char *p, const V *v, bool streams) {
    EACH_VECTOR(i) put(p + i * TN_VBYTES, v[i], streams);
}

LINK(store, put_all(PLACE(link->to), v, false))
LINK(stream, char *p = PLACE(link->to);
     (uintptr_t)p % TN_VBYTES ? put_all(p, v, false) : put_all(p, v, true))

LINK(stream_copy, char *p = PLACE(link->to); const char *from = places[link->from[0]].data;
     for (int64_t i = 0, n = TURN_LENGTH * places[link->to].step; i < n; i += TN_VBYTES)
         put(p + i, F(load)(from + i), (uintptr_t)p % TN_VBYTES == 0))

/* Into the second-level cache. The address may be past the operand's end. */
TN_INLINE void fetch_lines(const char *p, int64_t nbytes) {
    for (int64_t i = 0; i < nbytes; i += 64)
        __builtin_prefetch((const void *)((uintptr_t)p + (uintptr_t)(FETCH_AHEAD_BYTES + i)), 0, 2);
}

LINK(fetch_all, fetch_lines(PLACE(link->from[0]), places[link->from[0]].step *TURN_LENGTH))
LINK(fetch_first, fetch_lines(PLACE(link->from[0]), 1))

static TN_NOINLINE void call_loop(const tn_link *link, const tn_place *places, int64_t at) {
    const void *in[] = {PLACE(link->from[0]), PLACE(link->from[1]), PLACE(link->from[2])};
    link->loop(PLACE(link->to), in, TURN_LENGTH, link->uniform);
}

LINK(loop, call_loop(link, places, at); EACH_VECTOR(i) v[i] = K(0))
LINK(cast, link->cast(PLACE(link->to), PLACE(link->from[0]), TURN_LENGTH);
     EACH_VECTOR(i) v[i] = K(0))

static void end(LINK_PARAMETERS) {
    (void)link, (void)places, (void)at;
    (void)v0, (void)v1, (void)v2, (void)v3, (void)v4, (void)v5, (void)v6, (void)v7;
}

static void run_turns(const tn_link *links, const tn_place *places, int64_t n) {
    for (int64_t at = 0; at < n; at += TURN_LENGTH)
        ((link_code)links->code)(links, places, at, K(0), K(0), K(0), K(0), K(0), K(0), K(0), K(0));
}

#define LINK_KERNELS(...)                                                   \
    {.turn = TURN_LENGTH,                                                   \
     .run = run_turns,                                                      \
     .ops = op_links,                                                       \
     .access[OWN_DTYPE] = {(tn_link_code)load, (tn_link_code)store, {{0}}}, \
     .load_one = (tn_link_code)load_one,                                    \
     .stream = (tn_link_code)stream,                                        \
     .stream_copy = (tn_link_code)stream_copy,                              \
     .fetch_all = (tn_link_code)fetch_all,                                  \
     .fetch_first = (tn_link_code)fetch_first,                              \
     .loop = (tn_link_code)loop,                                            \
     .cast = (tn_link_code)cast,                                            \
     .end = (tn_link_code)end,                                              \
     __VA_ARGS__}
