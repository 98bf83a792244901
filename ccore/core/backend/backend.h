/* The device table: what a type of device must provide. Operations check everything first, so a
 * back end sees valid, non-empty operands on one device, and destinations that overlap no input
 * unless its entry says otherwise. Each family of operations declares its part in its own header.
 */
#ifndef TN_CORE_BACKEND_H
#define TN_CORE_BACKEND_H

#include "core/tensor.h"

typedef struct {
    const struct tn_program_backend *programs; /* core/program.h */
    const struct tn_index_backend *indexing;   /* core/backend/index_backend.h */
    const struct tn_row_backend *rows;         /* core/backend/row_backend.h */
    const struct tn_product_backend *products; /* core/backend/product_backend.h */
    const struct tn_sort_backend *sorting;     /* core/backend/sort_backend.h */
    const struct tn_quant_backend *blocks;     /* core/backend/quant_backend.h */
    const struct tn_conv_backend *windows;     /* core/backend/conv_backend.h */
    const struct tn_signal_backend *signals;   /* core/backend/signal_backend.h */
    const struct tn_random_backend *random;    /* core/backend/random_backend.h */
    /* Copies the bytes of one row-major tensor to another, on different devices of which at least
     * one is of this type; `non_blocking` is as in ops/map/transfer.h. NULL for the CPU. */
    tn_status (*transfer)(tn_tensor *dst, const tn_tensor *src, bool non_blocking);
} tn_backend;

/* By tn_device_type. A device's entry is filled before any storage can exist on it. */
extern const tn_backend *tn_backends[TN_DEVICE_CUDA + 1];

static inline const tn_backend *tn_backend_of(const tn_tensor *t) {
    return tn_backends[t->storage->device.type];
}

#endif
