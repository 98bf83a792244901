#include "cpu/signal/signal_kernels.h"
#include "cpu/simd/shuffle.h"

/* Lanes of `size` bytes from a and b in turn: the first half of them, or the second. */
TN_INLINE vu8 interleaved(vu8 a, vu8 b, int size, bool second) {
    const vi32 word = tn_word_numbers();
#if TN_VBYTES == 64
    const int words = size / 4;
    const vi32 from = (word >> 1 & -words) + (word & (words - 1)) + (((word & words) != 0) & 16);
    return (vu8)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(from + 8 * second), (__m512i)b);
#else
    /* A zip takes half of each 16 bytes. So the first half of the lanes goes to those halves. */
    const vi32 from = (word >> 2) * 2 + (word >> 1 & 1) * (TN_VBYTES / 8) + (word & 1);
    return tn_zip((vu8)tn_permute_words((vi32)a, from), (vu8)tn_permute_words((vi32)b, from), size,
                  second);
#endif
}

/* The inverse: the even lanes of a and then b, or the odd ones. */
TN_INLINE vu8 alternate(vu8 a, vu8 b, int size, bool odd) {
    const vi32 word = tn_word_numbers();
#if TN_VBYTES == 64
    const int words = size / 4;
    const vi32 from = 2 * (word & -words) + (word & (words - 1)) + words * odd;
    return (vu8)_mm512_permutex2var_epi32((__m512i)a, (__m512i)from, (__m512i)b);
#else
    const vi32 from = (word >> 2) * 2 + (word >> 1 & 1) * (TN_VBYTES / 8) + (word & 1);
    const vu8 parts = size == 8 ? tn_zip(a, b, 8, odd)
                                : tn_zip(tn_zip(a, b, 4, false), tn_zip(a, b, 4, true), 4, odd);
    return (vu8)tn_permute_words((vi32)parts, from);
#endif
}

/* Into the second-level cache: the first is full of points. */
TN_INLINE void fetch_soon(tn_fourier_work *work) {
    enum { TURN = TN_VBYTES < 32 ? 64 : 2 * TN_VBYTES };
    if (work->soon_bytes <= 0) return;
    work->soon_bytes -= TURN;
#pragma GCC unroll 2
    for (int k = 0; k < 2; k++) {
        __builtin_prefetch(work->soon[k], 0, 2);
        if (TURN > 64) __builtin_prefetch(work->soon[k] + 64, 0, 2);
        work->soon[k] += TURN;
    }
}

#define TN_TEMPLATE "cpu/signal/kernels/combine.h"
#include "cpu/simd/each_width.h"

#define TN_TEMPLATE "cpu/signal/kernels/fourier.h"
#include "cpu/simd/each_width.h"

const tn_signal_table TN_ISA_NAME(tn_signal) = {
    {tn_combine_f32,
     TN_LANES(float),
     tn_transform_frames_f32,
     {tn_fold_down_f32, tn_fold_across_f32, tn_fold_mirror_f32}},
    {tn_combine_f64,
     TN_LANES(double),
     tn_transform_frames_f64,
     {tn_fold_down_f64, tn_fold_across_f64, tn_fold_mirror_f64}},
};
