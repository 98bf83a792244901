/* cuda/shared/philox.h, for a vector of counters at a time. */
#ifndef TN_CPU_RANDOM_PHILOX_H
#define TN_CPU_RANDOM_PHILOX_H

#include "cpu/simd/shuffle.h"

#include "shared/philox.h"

/* At least `count` words, four for each counter from (low, high) on. There is room for the next
 * multiple of 128. A lane's low half holds a word. The counters are dealt so that the last zips put
 * them in order. */
static void tn_philox_words(uint32_t *words, int64_t count, uint64_t low, uint64_t high,
                            uint64_t key) {
    enum { WAYS = TN_VBYTES == 64 ? 4 : 2, EACH = TN_VBYTES / 8 };
    static const uint64_t dealt[] = {0, EACH / 2,     1, EACH / 2 + 1,
                                     2, EACH / 2 + 2, 3, EACH / 2 + 3};
    if (count <= 8) { /* For a single draw, vectors would take longer. */
        memset(words, 0, 2 * TN_VBYTES);
        for (int k = 0; 4 * k < count; k++) {
            const tn_words four = tn_philox(low + (uint64_t)k, high, key);
            memcpy(words + 4 * k, &four, sizeof four);
        }
        return;
    }
    for (int64_t done = 0; 4 * done < count; done += WAYS * EACH) {
        vu64 x[WAYS][4];
#pragma GCC unroll 4
        for (int u = 0; u < WAYS; u++) {
            x[u][0] = tn_load_u64(dealt) + (low + (uint64_t)(done + u * EACH));
            x[u][1] = x[u][0] >> 32;
            x[u][2] = tn_splat_u64(high), x[u][3] = tn_splat_u64(high >> 32);
        }
        vu64 first = tn_splat_u64(key), second = tn_splat_u64(key >> 32);
#pragma GCC unroll 2
        for (int round = 0; round < 10; round++) {
#pragma GCC unroll 4
            for (int u = 0; u < WAYS; u++) {
                const vu64 a = tn_wide_product(x[u][0], TN_PHILOX_FACTOR_0),
                           b = tn_wide_product(x[u][2], TN_PHILOX_FACTOR_1);
                x[u][0] = b >> 32 ^ x[u][1] ^ first, x[u][1] = b;
                x[u][2] = a >> 32 ^ x[u][3] ^ second, x[u][3] = a;
            }
            first += TN_PHILOX_STEP_0, second += TN_PHILOX_STEP_1;
        }
#pragma GCC unroll 4
        for (int u = 0; u < WAYS; u++) {
            const vu8 early = (vu8)((x[u][0] & UINT32_MAX) | x[u][1] << 32);
            const vu8 late = (vu8)((x[u][2] & UINT32_MAX) | x[u][3] << 32);
            uint32_t *to = words + 4 * (done + u * EACH);
            tn_store_u8(to, tn_zip(early, late, 8, false));
            tn_store_u8(to + 2 * EACH, tn_zip(early, late, 8, true));
        }
    }
}

#endif
