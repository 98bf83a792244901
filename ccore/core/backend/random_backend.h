/* A device's random numbers. */
#ifndef TN_CORE_RANDOM_BACKEND_H
#define TN_CORE_RANDOM_BACKEND_H

#include "core/backend/backend.h"

#include "random/drawing.h"

/* Whether each result takes one word, and all have the same parameters. */
static inline bool tn_is_even_draw(const tn_drawing *how, const void *firsts) {
    return how->law <= TN_LAW_INTEGER && !firsts;
}

/* Whether such a draw takes words of 64 bits. */
static inline bool tn_is_wide_draw(const tn_drawing *how, tn_dtype dtype) {
    return how->law == TN_LAW_INTEGER ? how->span >= TN_NARROW_SPANS : dtype == TN_FLOAT64;
}

struct tn_random_backend {
    /* All three are row-major, of one shape; the operands are as in tn_draw_params, or NULL. */
    tn_status (*draw)(tn_tensor *dst, const tn_drawing *how, const tn_tensor *firsts,
                      const tn_tensor *seconds);
    /* One result, with no tensor around it. Only the CPU has this. */
    void (*draw_one)(void *dst, tn_dtype dtype, const tn_drawing *how);
};

#endif
