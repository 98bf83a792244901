/* The kernels of a chain. A turn is TN_TURN_VECTORS vectors of elements, which stay in registers
 * while each link works on them and jumps to the next. */
#ifndef TN_CPU_LINKS_H
#define TN_CPU_LINKS_H

#include "cpu/map/cast_loops.h"
#include "cpu/map/loops.h"

/* As many as the calling conventions pass in registers. */
enum { TN_TURN_VECTORS = 8 };
enum { TN_LONGEST_TURN = 128 }; /* In elements. Every turn divides it. */

enum { TN_LINKED_ARITHMETIC = 4 };
_Static_assert((TN_OP_add | TN_OP_subtract | TN_OP_multiply | TN_OP_divide) < TN_LINKED_ARITHMETIC,
               "they start the op table");

/* Element i is at data + i * step. The step is 0 for one value, and for one turn's scratch. */
typedef struct {
    char *data;
    int64_t step;
} tn_place;

/* Its true type has vectors in it, which only the kernels know. */
typedef void (*tn_link_code)(void);

typedef struct {
    tn_link_code code;
    union {
        tn_loop loop;
        tn_cast_loop cast;
    };
    uint8_t to, from[TN_MAX_ARITY]; /* Places. */
    uint8_t uniform;                /* For `loop`. */
} tn_link;

/* The links that read and write one dtype, or NULL where that takes a `cast`. */
typedef struct {
    tn_link_code load, store;
    /* For 16 bits: the four operations of arithmetic, which widen their other operand. The second
     * index says whether the registers are the second operand. */
    tn_link_code arithmetic[TN_LINKED_ARITHMETIC][2];
} tn_access_links;

typedef struct {
    int64_t turn; /* In elements. */
    /* Does the turns that make up n elements. */
    void (*run)(const tn_link *links, const tn_place *places, int64_t n);
    /* An operation on the registers, which are its first operand; `from` has the others. A test
     * gives 0 or 1. NULL for the dearest. The second index is a bit set: bit k if from[k] is one
     * value; and for two operands, bit 1 if the registers are the second. */
    const tn_link_code (*ops)[4];
    tn_access_links access[TN_DTYPE_COUNT_];
    /* For bfloat16 whose even and odd elements go to separate vectors, which needs no shuffle. */
    tn_access_links split;
    tn_link_code load_one;
    tn_link_code stream;                 /* A store that goes round the cache, if it is aligned. */
    tn_link_code stream_copy;            /* Likewise, from scratch. */
    tn_link_code fetch_all, fetch_first; /* Ask for the cache lines of a later turn. */
    tn_link_code loop, cast;             /* Call one, between places. They lose the registers. */
    tn_link_code end;
} tn_link_kernels;
TN_ISA_DECLARE(tn_link_kernels, tn_float32_links);
TN_ISA_DECLARE(tn_link_kernels, tn_float64_links);

#endif
