/* `weave` of cpu/map/move.h: a few planes become the columns of short rows. */

TN_INLINE void store_part(char *dst, vu8 v, int part) {
#if defined(__AVX512F__)
    const __m256i half = (__m256i)(part < 2 ? _mm512_castps512_ps256((__m512)v)
                                            : _mm512_extractf32x8_ps((__m512)v, 1));
#elif defined(__AVX2__)
    const __m256i half = (__m256i)v;
#endif
#ifdef __AVX2__
    _mm_storeu_si128((void *)dst,
                     part % 2 ? _mm256_extracti128_si256(half, 1) : _mm256_castsi256_si128(half));
#else
    (void)part;
    tn_store_u8(dst, v);
#endif
}

/* Each round moves one bit of a lane's position from its vector's number to its place within. */
TN_INLINE void zip_rounds(vu8 *v, int count, int size) {
    vu8 zipped[16];
    UNROLL for (int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        UNROLL for (int i = 0; i < count; i++) zipped[i] =
            tn_zip(v[i / 2], v[i / 2 + count / 2], size, i % 2);
        UNROLL for (int i = 0; i < count; i++) v[i] = zipped[i];
    }
}

/* The planes are made up to a power of two, `padded`, and zipped into rows of that length. A part
 * then has its rows closed up, and what it stores beyond them is overwritten by the next. Returns
 * how many rows are done: not the last few, which leave no room for that. */
TN_INLINE int64_t weave_padded(char *dst, int64_t stride, const char *const *planes, int count,
                               int64_t rows, int padded, int size) {
    const int lanes = TN_VBYTES / size, each = 16 / size / padded;
    const int64_t last = rows - lanes - (count < padded ? (15 + stride) / stride : 0);
    if (last < 0) return 0;
    const char *from[16];
    UNROLL for (int k = 0; k < padded; k++) from[k] = planes[k < count ? k : 0];
#ifdef __AVX2__
    vu8 picks = {0};
    if (each > 1 && padded > 2) {
        uint8_t order[32] = {0};
        for (int r = 0; r < each; r++)
            for (int i = 0; i < padded * size; i++)
                order[r * stride + i] = (uint8_t)(r * padded * size + i);
        picks = tn_load_parts((const char *)order, 0);
    }
#endif
    for (int64_t next = 0; next < last + lanes; next += lanes) {
        const int64_t row = tn_min(next, last);
        char *to = dst + row * stride;
        vu8 v[16];
        UNROLL for (int k = 0; k < padded; k++) v[k] = tn_load_u8(from[k] + row * size);
        zip_rounds(v, padded, size);
#ifdef __AVX2__
        if (each > 1 && padded > 2)
            UNROLL for (int k = 0; k < padded; k++) v[k] = TN_X86(shuffle_epi8, v[k], picks);
#endif
        UNROLL for (int part = 0; part < TN_VBYTES / 16; part++) {
            UNROLL for (int k = 0; k < padded; k++) store_part(to, v[k], part), to += each * stride;
        }
    }
    return last + lanes;
}

TN_INLINE void weave(char *dst, int64_t stride, const char *const *planes, int count, int64_t rows,
                     int size) {
    const int most = 16 / size;
#ifdef __AVX2__
    const bool closes_up = true;
#else
    const bool closes_up = !(count & (count - 1));
#endif
    int64_t done = 0;
    if (count == most || (stride == count * size && (!closes_up || 2 * count > most)))
        done = weave_padded(dst, stride, planes, count, rows, most, size);
    else if (stride == count * size && most > 2)
        done = count == 2 || most == 4   ? weave_padded(dst, stride, planes, count, rows, 2, size)
               : count <= 4 || most == 8 ? weave_padded(dst, stride, planes, count, rows, 4, size)
                                         : weave_padded(dst, stride, planes, count, rows, 8, size);
    for (int k = 0; done < rows && k < count; k++)
        copy_stepping(dst + done * stride + k * size, stride, planes[k] + done * size, size,
                      rows - done, size);
}

#define WEAVE_OF_SIZE(size)                                                                    \
    static TN_NOINLINE void weave_##size(char *dst, int64_t stride, const char *const *planes, \
                                         int count, int64_t rows) {                            \
        weave(dst, stride, planes, count, rows, size);                                         \
    }
WEAVE_OF_SIZE(1)
WEAVE_OF_SIZE(2)
WEAVE_OF_SIZE(4)
WEAVE_OF_SIZE(8)

/* From a source that is contiguous down its columns. The last group overlaps the one before. */
TN_INLINE void weave_columns(tn_block dst, tn_block src, int64_t rows, int64_t cols, int size) {
    const int count = (int)tn_min(cols, 16 / size);
    for (int64_t next = 0; next < cols; next += count) {
        const int64_t first = tn_min(next, cols - count);
        const char *planes[16];
        for (int k = 0; k < count; k++) planes[k] = src.data + (first + k) * src.col_stride;
        (size == 1   ? weave_1
         : size == 2 ? weave_2
         : size == 4 ? weave_4
                     : weave_8)(dst.data + first * size, dst.row_stride, planes, count, rows);
    }
}
