/* The kernels of products with blocks. They run on the calling thread and check nothing.
 *
 * A *group* is the 16 or 32 weights that share a scale. Each is scale * (q - zero) + minimum, for a
 * byte q. A row of x is rounded in groups of the same length, so a pair of groups gives one exact
 * integer. Each lane of a vector belongs to another row of the weights, and no sum crosses lanes:
 * a result is its groups' terms added in order, whichever kernel makes it. */
#ifndef TN_CPU_BLOCK_PRODUCT_KERNELS_H
#define TN_CPU_BLOCK_PRODUCT_KERNELS_H

#include "core/backend/quant_backend.h"
#include "cpu/map/move.h"
#include "cpu/shared/isa.h"

/* A group of x, as scale * q. */
typedef struct {
    float scale, sum; /* The sum is that of q. */
    int32_t start;    /* What the integer products are added to. It takes out the weights' zero. */
    int8_t q[];
} tn_rounded_group;

static inline int64_t tn_rounded_bytes(int group) {
    return (int64_t)sizeof(tn_rounded_group) + group;
}

/* A panel is TN_PANEL_VECTORS columns of vectors, one after the other. For each group a column has
 * these vectors, and then one for each four integers. */
enum { TN_PANEL_SCALE, TN_PANEL_OFFSET, TN_PANEL_MINIMUM, TN_PANEL_INTEGERS };
enum { TN_PANEL_VECTORS = 2 };

/* Asks for the next panel's blocks a little at a time. A step is a cache line of four rows. */
typedef struct {
    uintptr_t first;
    int64_t stride;
    int step, steps;
    int pace; /* The steps that `unpack` takes for each 32 elements. */
} tn_lookahead;

typedef struct tn_block_format tn_block_format;

/* sums = earlier + x panel. x is in tiles of `tile_rows` rows, and a shorter last one.
 * A tile has the first group of each of its rows, then the second, and so on. */
typedef struct {
    const tn_block_format *format;
    const char *x, *panel;
    int64_t rows, groups;
    tn_block earlier,
        sums; /* Contiguous rows of floats. They may be the same; `earlier` may be NULL. */
} tn_panel_product;

/* `unpack` and `stream` read `count` blocks from each of `lanes` rows, `stride` bytes apart. */
struct tn_block_format {
    int group, zero;
    bool has_minimum;
    void (*unpack)(char *column, const char *blocks, int64_t stride, int64_t count,
                   tn_lookahead *ahead);
    void (*multiply_panel)(const tn_panel_product *product, tn_lookahead *ahead);
    /* With no panel: adds a vector of results to `sums` for each row of x, which is one tile.
     * Meanwhile it fetches as many bytes as it reads, from `ahead` on, unless that is NULL. */
    void (*stream)(float *sums, const char *x, int64_t rows, const char *blocks, int64_t stride,
                   int64_t count, const char *ahead);
};

typedef struct {
    int64_t lanes, tile_rows;
    /* Rounds `groups` groups of x, and puts them `stride` bytes apart. */
    void (*round)(char *rounded, int64_t stride, const float *x, int64_t groups,
                  const tn_block_format *format);
    tn_block_format formats[TN_BLOCK_TYPE_COUNT]; /* `group` is 0 for a type with no kernels. */
} tn_block_product_kernels;

/* The second are for tn_has_byte_dots. There are none of the first for AVX-512, and none of the
 * second for a baseline other than Arm's. */
TN_ISA_DECLARE(tn_block_product_kernels, tn_block_products);
TN_ISA_DECLARE(tn_block_product_kernels, tn_block_dot_products);

#endif
