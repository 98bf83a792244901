// Philox4x32-10 (Salmon et al., 2011): four random words for each counter and key. The CPU's
// vector form is ccore/cpu/random/kernels/philox.h.
#pragma once
#include "shared/either.h"

#define TN_PHILOX_FACTOR_0 0xD2511F53u
#define TN_PHILOX_FACTOR_1 0xCD9E8D57u
#define TN_PHILOX_STEP_0 0x9E3779B9u
#define TN_PHILOX_STEP_1 0xBB67AE85u

// Words 0 and 1, and words 2 and 3, with the earlier of each in the low bits.
typedef struct {
    uint64_t low, high;
} tn_words;

TN_ON_EITHER tn_words tn_philox(uint64_t low, uint64_t high, uint64_t key) {
    uint32_t w = low, x = low >> 32, y = high, z = high >> 32, first = key, second = key >> 32;
#ifdef __CUDACC_RTC__
#pragma unroll
#endif
    for (int round = 0; round < 10; round++) {
        const uint64_t a = (uint64_t)w * TN_PHILOX_FACTOR_0, b = (uint64_t)y * TN_PHILOX_FACTOR_1;
        w = (uint32_t)(b >> 32) ^ x ^ first, x = (uint32_t)b;
        y = (uint32_t)(a >> 32) ^ z ^ second, z = (uint32_t)a;
        first += TN_PHILOX_STEP_0, second += TN_PHILOX_STEP_1;
    }
    const tn_words words = {(uint64_t)x << 32 | w, (uint64_t)z << 32 | y};
    return words;
}

// These take `place` modulo the number of such words.
TN_ON_EITHER uint64_t tn_word_64(tn_words words, uint64_t place) {
    return place & 1 ? words.high : words.low;
}

TN_ON_EITHER uint32_t tn_word_32(tn_words words, uint64_t place) {
    return (uint32_t)(tn_word_64(words, place >> 1) >> 32 * (place & 1));
}
