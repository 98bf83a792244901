/* The parameters of the kernels on quantised blocks. C and CUDA both read this file. */
#ifndef TN_QUANT_PARAMS_H
#define TN_QUANT_PARAMS_H

#include "gemm/product_params.h"

enum {
    TN_RUN = 8,           /* The neighbouring elements that a thread decodes at a time. */
    TN_BLOCK_DOT_ROWS = 4 /* The most rows of a that tn_block_dots takes at a time. */
};

/* From rows of blocks to rows of `cols` elements. Steps are in bytes. */
typedef struct {
    char *y;
    const char *blocks;
    int64_t rows, cols, y_step, blocks_step;
} tn_widen_params;

#endif
