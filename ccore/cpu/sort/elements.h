/* Elements and keys of any width, as bits. */
#ifndef TN_CPU_SORT_ELEMENTS_H
#define TN_CPU_SORT_ELEMENTS_H

#include "core/common.h"

/* Calls an inline function with the item size as a constant. */
#define FOR_SIZE(size, function, ...)         \
    ((size) == 4   ? function(__VA_ARGS__, 4) \
     : (size) == 8 ? function(__VA_ARGS__, 8) \
     : (size) == 2 ? function(__VA_ARGS__, 2) \
                   : function(__VA_ARGS__, 1))

TN_INLINE uint64_t load(const void *data, int64_t i, int size) {
    return size == 1   ? ((const uint8_t *)data)[i]
           : size == 2 ? ((const uint16_t *)data)[i]
           : size == 4 ? ((const uint32_t *)data)[i]
                       : ((const uint64_t *)data)[i];
}

TN_INLINE void store(void *data, int64_t i, uint64_t bits, int size) {
    if (size == 1) ((uint8_t *)data)[i] = (uint8_t)bits;
    if (size == 2) ((uint16_t *)data)[i] = (uint16_t)bits;
    if (size == 4) ((uint32_t *)data)[i] = (uint32_t)bits;
    if (size == 8) ((uint64_t *)data)[i] = bits;
}

TN_INLINE int key_size(int size) { return size == 8 ? 8 : 4; }

#endif
