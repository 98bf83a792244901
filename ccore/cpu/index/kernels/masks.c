/* The kernels of cpu/index/masks.h. They take 64 flags at a time, as the bits of a word. */
#include "cpu/index/masks.h"

#include "cpu/simd/compress.h"

TN_INLINE uint64_t true_bits(const char *flags, int64_t step, int64_t n) {
    uint64_t bits = 0;
    if (step == 1 && n >= 64) {
#pragma GCC unroll 4
        for (int i = 0; i < 64; i += TN_VBYTES)
            bits |= tn_mask_bits((vi8)(tn_load_i8(flags + i) == 0)) << i;
        return ~bits;
    }
    for (int64_t i = 0; i < tn_min(n, 64); i++) bits |= (uint64_t)(flags[i * step] != 0) << i;
    return bits;
}

static int64_t count(const char *flags, int64_t step, int64_t n) {
    int64_t found = 0;
    for (int64_t i = 0; i < n; i += 64)
        found += __builtin_popcountll(true_bits(flags + i * step, step, n - i));
    return found;
}

static int64_t offsets(int64_t *dst, int64_t room, const char *flags, int64_t step, int64_t n,
                       int64_t first, int64_t stride) {
    int64_t found = 0;
    for (int64_t i = 0; i < n; i += 64) {
        uint64_t bits = true_bits(flags + i * step, step, n - i);
#if TN_HAS_COMPRESS
        enum { LANES = TN_LANES(int64_t) };
        if (__builtin_popcountll(bits) >= 64 / LANES && room - found >= 64) {
            vi64 places = {0};
            for (int k = 0; k < LANES; k++) places[k] = first + (i + k) * stride;
#pragma GCC unroll 16
            for (int k = 0; k < 64; k += LANES, places += LANES * stride) {
                const unsigned some = bits >> k & ((1u << LANES) - 1);
                tn_store_u8((char *)(dst + found), tn_compress((vu8)places, some, 8));
                found += __builtin_popcount(some);
            }
            continue;
        }
#endif
        for (; bits && found < room; bits &= bits - 1)
            dst[found++] = first + (i + __builtin_ctzll(bits)) * stride;
    }
    return found;
}

/* Masks of regions have long runs of true flags, which are quicker to move whole. */
TN_INLINE bool has_long_runs(uint64_t bits) {
    return __builtin_popcountll(bits) > 12 * __builtin_popcountll(bits & ~(bits << 1));
}

/* Clears the first run of bits, and returns its length. */
TN_INLINE int64_t take_run(uint64_t *bits, int64_t *start) {
    const uint64_t rest = *bits & (*bits + (*bits & -*bits));
    const int64_t length = __builtin_popcountll(*bits ^ rest);
    *start = __builtin_ctzll(*bits), *bits = rest;
    return length;
}

/* The last vector may overlap the one before. Without `advances`, all come from the first. */
TN_INLINE void move_run(char *dst, const char *src, int64_t nbytes, int64_t unit, bool advances) {
    const int64_t last = nbytes - TN_VBYTES;
    if (last < 0) {
        for (int64_t i = 0; i < nbytes; i += unit) memcpy(dst + i, src + i, (size_t)unit);
        return;
    }
    for (int64_t i = 0; i < last; i += TN_VBYTES)
        tn_store_u8(dst + i, tn_load_u8(src + advances * i));
    tn_store_u8(dst + last, tn_load_u8(src + advances * last));
}

/* `piece` is the size's highest bit: a longer item moves as two pieces that overlap. 0 for any. */
TN_INLINE void move_item(char *dst, const char *src, int64_t size, int64_t piece) {
    memcpy(dst, src, (size_t)(piece ? piece : size));
    if (piece && size != piece) memcpy(dst + size - piece, src + size - piece, (size_t)piece);
}

/* Writes each of 64 items where the next true one belongs, which takes no branch. */
TN_INLINE void pick_densely(char *dst, const char *src, uint64_t bits, int64_t size) {
#if TN_HAS_COMPRESS
    if (size == 4 || size == 8) {
        const int lanes = TN_VBYTES / (int)size;
#pragma GCC unroll 16
        for (int i = 0; i < 64; i += lanes, src += TN_VBYTES) {
            const unsigned some = bits >> i & ((1u << lanes) - 1);
            tn_store_u8(dst, tn_compress(tn_load_u8(src), some, size));
            dst += __builtin_popcount(some) * size;
        }
        return;
    }
#endif
    if (bits == UINT64_MAX) {
        memcpy(dst, src, (size_t)(64 * size));
        return;
    }
#pragma GCC unroll 16
    for (int i = 0, found = 0; i < 64; i++, found += bits & 1, bits >>= 1)
        memcpy(dst + found * size, src + i * size, (size_t)size);
}

TN_INLINE int64_t pick_sized(char *dst, int64_t room, const char *flags, int64_t step, int64_t n,
                             const char *src, int64_t size, int64_t piece, bool whole) {
    const int64_t many = TN_HAS_COMPRESS && size >= 4 ? 48 * size / TN_VBYTES : 40;
    int64_t found = 0;
    for (int64_t i = 0; i < n; i += 64, src += 64 * size) {
        uint64_t bits = true_bits(flags + i * step, step, n - i);
        if (whole && __builtin_popcountll(bits) >= many && n - i >= 64 && room - found >= 64) {
            pick_densely(dst + found * size, src, bits, size);
            found += __builtin_popcountll(bits);
            continue;
        }
        if (!whole && has_long_runs(bits) && room - found >= 64)
            for (int64_t start, length; bits; found += length) {
                length = take_run(&bits, &start);
                move_run(dst + found * size, src + start * size, length * size, size, true);
            }
        for (; bits && found < room; bits &= bits - 1)
            move_item(dst + found++ * size, src + __builtin_ctzll(bits) * size, size, piece);
    }
    return found;
}

static int64_t pick(char *dst, int64_t room, const char *flags, int64_t step, int64_t n,
                    const char *src, int64_t size) {
#define PICK(size, piece, whole) pick_sized(dst, room, flags, step, n, src, size, piece, whole)
    switch (size) {
    case 1: return PICK(1, 1, true);
    case 2: return PICK(2, 2, true);
    case 3: return PICK(3, 2, false);
    case 4: return PICK(4, 4, true);
    case 8: return PICK(8, 8, true);
    case 16: return PICK(16, 16, false);
    }
    return size < 8     ? PICK(size, 4, false)
           : size <= 16 ? PICK(size, 8, false)
           : size <= 32 ? PICK(size, 16, false)
           : size <= 64 ? PICK(size, 32, false)
                        : PICK(size, 0, false);
}

TN_INLINE int64_t place_sized(char *dst, const char *flags, int64_t step, int64_t n,
                              const char *src, int64_t src_step, int64_t room, int64_t size) {
    char repeated[TN_VBYTES];
    for (int k = 0; !src_step && k < TN_VBYTES; k += size) memcpy(repeated + k, src, (size_t)size);
    int64_t found = 0;
    for (int64_t i = 0; i < n; i += 64, dst += 64 * size) {
        uint64_t bits = true_bits(flags + i * step, step, n - i);
        if (has_long_runs(bits) && room - found >= 64)
            for (int64_t start, length; bits; found += length) {
                length = take_run(&bits, &start);
                if (src_step)
                    move_run(dst + start * size, src + found * size, length * size, size, true);
                else
                    move_run(dst + start * size, repeated, length * size, size, false);
            }
        for (; bits && found < room; bits &= bits - 1)
            memcpy(dst + __builtin_ctzll(bits) * size, src + found++ * src_step, (size_t)size);
    }
    return found;
}

static int64_t place(char *dst, const char *flags, int64_t step, int64_t n, const char *src,
                     int64_t src_step, int64_t room, int64_t size) {
#define PLACE(size) place_sized(dst, flags, step, n, src, src_step, room, size)
    switch (size) {
    case 1: return PLACE(1);
    case 2: return PLACE(2);
    case 4: return PLACE(4);
    case 8: return PLACE(8);
    default: return PLACE(16);
    }
}

const tn_mask_kernels TN_ISA_NAME(tn_masks) = {count, offsets, pick, place};
