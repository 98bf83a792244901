// Philox4x32-10 (Salmon et al., 2011): four random words for each counter and key.
#pragma once
#include "shared/types.cuh"

TN_DEVICE uint4 philox(uint64_t low, uint64_t high, uint64_t key) {
    uint4 x = {(uint32_t)low, uint32_t(low >> 32), (uint32_t)high, uint32_t(high >> 32)};
    uint32_t first = key, second = key >> 32;
#pragma unroll
    for (int round = 0; round < 10; round++, first += 0x9E3779B9, second += 0xBB67AE85) {
        const uint64_t a = (uint64_t)x.x * 0xD2511F53u, b = (uint64_t)x.z * 0xCD9E8D57u;
        x = {uint32_t(b >> 32) ^ x.y ^ first, (uint32_t)b, uint32_t(a >> 32) ^ x.w ^ second,
             (uint32_t)a};
    }
    return x;
}
