/* Choosing the blocks that come nearest to some numbers. */
#ifndef TN_CPU_QUANTIZE_H
#define TN_CPU_QUANTIZE_H

#include "core/backend/quant_backend.h"
#include "cpu/shared/isa.h"

/* A group is the elements that share a scale: 32, or 16 in Q6_K. A sheet is 16 groups, which are
 * fitted side by side, and is a whole number of blocks. */
enum { TN_SHEET_GROUPS = 16, TN_MOST_GROUP = 32 };

/* The numbers that a group's integers may stand for: scale * level + offset. */
typedef struct {
    int elements;
    int lowest, highest; /* Of the levels. */
    enum {
        TN_NO_OFFSET,
        TN_ANY_OFFSET,
        TN_OFFSET_BELOW_ZERO,
        TN_NONLINEAR /* No offset, and the levels are those of IQ4_NL. */
    } form;
    /* The search stretches the data over the levels by `tries` factors that are `step` apart. One
     * of them is 1, and `shorter` are less. */
    int tries, shorter;
    float step;
} tn_level_grid;

typedef struct {
    _Alignas(64) float x[TN_MOST_GROUP][TN_SHEET_GROUPS];
    float weight[TN_MOST_GROUP][TN_SHEET_GROUPS]; /* How much each one's error counts. */
} tn_sheet;

typedef struct {
    _Alignas(64) float scale[TN_SHEET_GROUPS];
    float offset[TN_SHEET_GROUPS];
} tn_sheet_factors;

/* Each lane works alone and in one order, so every instruction set gives the same blocks. */
typedef struct {
    /* Sets the weights, and finds factors with a small weighted squared error. */
    void (*fit)(tn_sheet_factors *best, tn_sheet *sheet, const tn_level_grid *grid);
    /* Each group's weighted squared error with these factors. */
    void (*measure)(float *errors, const tn_sheet_factors *factors, const tn_sheet *sheet,
                    const tn_level_grid *grid);
    /* Replaces each element by the number of its nearest level, counted from the lowest. */
    void (*number)(tn_sheet *sheet, const tn_sheet_factors *factors, const tn_level_grid *grid);
} tn_fitting_kernels;

TN_ISA_DECLARE(tn_fitting_kernels, tn_fitting);

TN_PACKAGE_API bool tn_can_quantize(int code);

/* From a contiguous float tensor to its contiguous blocks. Fails on a value that is not finite, or
 * is too large for the type. */
tn_status tn_cpu_quantize(tn_tensor *blocks, const tn_block_type *type, const tn_tensor *x);

#endif
