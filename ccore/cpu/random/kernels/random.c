/* The kernels of cpu/random/random_kernels.h. Words are drawn into a buffer, and then turned into
 * results. */
#include "cpu/math/math.h"
#include "cpu/random/kernels/philox.h"
#include "cpu/random/random_kernels.h"

enum { BATCH_BYTES = 1024 };

/* Rounded once. */
TN_INLINE vf64 wide_to_real(vu64 x) {
#ifdef __AVX512F__
    return __builtin_convertvector(x, vf64);
#else
    return tn_small_to_f64((vi64)(x >> 32)) * 0x1p32 + tn_small_to_f64((vi64)(x & UINT32_MAX));
#endif
}

#define TN_TEMPLATE "cpu/random/kernels/floats.h"
#include "cpu/simd/each_width.h"

static TN_NOINLINE uint32_t redrawn(const tn_drawing *how, uint64_t position) {
    return (uint32_t)tn_wide_integer(how, position, how->span);
}

/* tn_bounded_narrow, in place. */
TN_INLINE void bound_narrow(uint32_t *words, int64_t count, const tn_drawing *how,
                            uint64_t position) {
    const uint32_t n = (uint32_t)how->span + 1, least = (0 - n) % n;
    for (int64_t i = 0; i < count; i += TN_LANES(uint32_t)) {
        const vu64 x = tn_load_u64(words + i);
        vu32 low = (vu32)tn_wide_product(x, n), high = (vu32)tn_wide_product(x >> 32, n);
        tn_unpair_f32(&low, &high);
        tn_store_u32(words + i, high);
        if (TN_LIKELY(!tn_any((vi8)(low < least)))) continue;
        for (int k = 0; k < TN_LANES(uint32_t); k++)
            if (low[k] < least) words[i + k] = redrawn(how, position + (uint64_t)(i + k));
    }
}

#define STORE(T, values) \
    _Pragma("omp simd") for (int64_t i = 0; i < n; i++)((T *)to)[i] = (T)low + (T)values[i]

static void integers(void *dst, int64_t count, const tn_drawing *how, int64_t itemsize) {
    _Alignas(64) union {
        uint32_t narrow[BATCH_BYTES / 4];
        uint64_t wide[BATCH_BYTES / 8];
    } words;
    const uint64_t low = how->low, span = how->span;
    const bool wide = span >= TN_NARROW_SPANS;
    const int64_t batch = BATCH_BYTES / 4 >> wide;
    for (int64_t done = 0; done < count; done += batch) {
        const int64_t n = tn_min(count - done, batch);
        const uint64_t position = how->position + (uint64_t)done;
        char *to = (char *)dst + done * itemsize;
        for (int64_t at = 0; at < n * itemsize; at += 64) tn_fetch(to, at + 2 * BATCH_BYTES);
        tn_philox_words(words.narrow, n << wide, position >> (2 - wide),
                        tn_series(how, TN_LAW_INTEGER, wide, 0), how->key);
        if (wide) {
            if (span != UINT64_MAX)
                for (int64_t i = 0; i < n; i++)
                    words.wide[i] =
                        tn_bounded_wide(how, position + (uint64_t)i, words.wide[i], span);
            if (itemsize == 8) {
                STORE(uint64_t, words.wide);
                continue;
            }
            for (int64_t i = 0; i < n; i++) words.narrow[i] = (uint32_t)words.wide[i];
        } else {
            bound_narrow(words.narrow, n, how, position);
        }
        switch (itemsize) {
        case 1: STORE(uint8_t, words.narrow); break;
        case 2: STORE(uint16_t, words.narrow); break;
        case 4: STORE(uint32_t, words.narrow); break;
        default: STORE(uint64_t, words.narrow);
        }
    }
}

const tn_random_kernels TN_ISA_NAME(tn_random) = {tn_floats_f32, tn_floats_f64, integers};
