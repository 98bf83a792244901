/* Strided copies of 1-, 2-, 4-, 8- and 16-byte elements. */
#include "cpu/map/move.h"

#include "cpu/simd/shuffle.h"

TN_INLINE void copy_stepping(char *restrict dst, int64_t dst_step, const char *restrict src,
                             int64_t src_step, int64_t n, int size) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; i++) memcpy(dst + i * dst_step, src + i * src_step, (size_t)size);
}

/* With a constant step, compilers load whole vectors and shuffle them. */
#define REVERSE_AS(T) \
    _Pragma("omp simd") for (int64_t i = 0; i < n; i++)((T *)dst)[i] = ((const T *)src)[-i]

TN_INLINE void reverse(char *restrict dst, const char *restrict src, int64_t n, int size) {
    switch (size) {
    case 1: REVERSE_AS(uint8_t); break;
    case 2: REVERSE_AS(uint16_t); break;
    case 4: REVERSE_AS(uint32_t); break;
    case 8: REVERSE_AS(uint64_t); break;
    default: copy_stepping(dst, size, src, -size, n, size);
    }
}

/* Takes every `step`th element, for a step from 2 to 4, and returns how many it has done: all but
 * the last few, as its loads reach past the element that they are for. Each part of a result is
 * picked from `step` parts of the source. */
TN_INLINE int64_t gather_near(char *dst, const char *src, int64_t n, int step, int size) {
    int64_t done = 0;
#ifdef __AVX2__
    vu8 picks[4] = {{0}};
#pragma GCC unroll 4
    for (int k = 0; k < step; k++)
#pragma GCC unroll 64
        for (int i = 0; i < TN_VBYTES; i++) {
            const int from = i % 16 / size * step * size + i % size;
            picks[k][i] = from / 16 == k ? from % 16 : 0x80;
        }
    for (; done + TN_VBYTES / size < n; done += TN_VBYTES / size) {
        vu8 v = {0};
#pragma GCC unroll 4
        for (int k = 0; k < step; k++)
            v |= TN_X86(shuffle_epi8, tn_load_parts(src + done * step * size + 16 * k, 16 * step),
                        picks[k]);
        tn_store_u8(dst + done * size, v);
    }
#else
    (void)dst, (void)src, (void)n, (void)step, (void)size;
#endif
    return done;
}

TN_INLINE void gather(char *dst, const char *src, int64_t src_step, int64_t n, int size) {
    int64_t done = 0;
    if (size <= 4 && src_step == 3 * size) done = gather_near(dst, src, n, 3, size);
    if (size <= 4 && src_step == 4 * size) done = gather_near(dst, src, n, 4, size);
    if (size <= 8 && src_step == 2 * size) done = gather_near(dst, src, n, 2, size);
    copy_stepping(dst + done * size, size, src + done * src_step, src_step, n - done, size);
}

/* The C library uses `rep movsb`, which on AMD's CPUs takes ten times as long where dst lies a few
 * bytes further into its page than src. */
static TN_NOINLINE void copy_many_bytes(char *dst, const char *src, int64_t nbytes) {
    enum { TURN = 4 * TN_VBYTES };
    if (((uintptr_t)dst - (uintptr_t)src - 1) % 4096 >= 63) {
        memcpy(dst, src, (size_t)nbytes);
        return;
    }
    for (int64_t i = 0; i < nbytes; i += TURN - (i ? 0 : (int64_t)((uintptr_t)dst % TN_VBYTES))) {
        const int64_t at = tn_min(i, nbytes - TURN);
        vu8 v[4];
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) v[k] = tn_load_u8(src + at + k * TN_VBYTES);
#pragma GCC unroll 4
        for (int k = 0; k < 4; k++) tn_store_u8(dst + at + k * TN_VBYTES, v[k]);
    }
}

TN_INLINE void copy_bytes(char *dst, const char *src, int64_t nbytes) {
    if (nbytes > 1024) {
        copy_many_bytes(dst, src, nbytes);
        return;
    }
    const int64_t last = nbytes - TN_VBYTES; /* That vector overlaps the one before. */
    for (int64_t i = 0; i < last; i += TN_VBYTES) {
        tn_store_u8(dst + i, tn_load_u8(src + i));
        TN_KEEP_LOOP();
    }
    if (last >= 0)
        tn_store_u8(dst + last, tn_load_u8(src + last));
    else if (nbytes)
        tn_store_bytes(dst, tn_load_bytes(src, nbytes), nbytes);
}

TN_INLINE vu64 repeated(const char *element, int size) {
    uint64_t words[2] = {0, 0};
    memcpy(words, element, (size_t)size);
    if (size == 1) return (vu64)tn_splat_u8((uint8_t)words[0]);
    if (size == 2) return (vu64)tn_splat_u16((uint16_t)words[0]);
    if (size == 4) return (vu64)tn_splat_u32((uint32_t)words[0]);
    if (size == 8) return tn_splat_u64(words[0]);
    vu64 pattern = {0};
#pragma GCC unroll 8
    for (int i = 0; i < TN_LANES(uint64_t); i++) pattern[i] = words[i % 2];
    return pattern;
}

TN_INLINE void fill(char *dst, const char *element, int64_t n, int size) {
    const vu64 pattern = repeated(element, size);
    const int64_t last = n * size - TN_VBYTES;
    for (int64_t i = 0; i < last; i += TN_VBYTES) tn_store_u64(dst + i, pattern);
    if (last >= 0)
        tn_store_u64(dst + last, pattern);
    else
        tn_store_bytes(dst, (vu8)pattern, n * size);
}

#include "cpu/map/kernels/weave.h"

/* Writes up to 16 / size rows of one vector each, from a source that is contiguous down its
 * columns. It reads 16 bytes of each. */
TN_INLINE void transpose_patch(char *dst, int64_t dst_stride, const char *src, int64_t src_stride,
                               int64_t rows, int size) {
    const int count = 16 / size;
    vu8 v[16];
    UNROLL for (int i = 0; i < count; i++) v[i] =
        tn_load_parts(src + i * src_stride, count * src_stride);
    zip_rounds(v, count, size);
    UNROLL for (int i = 0; i < count; i++) if (i < rows) tn_store_u8(dst + i * dst_stride, v[i]);
}

/* At least one patch fits. The last patches overlap those before them, rather than being partial.
 */
TN_INLINE void transpose(tn_block dst, tn_block src, int64_t rows, int64_t cols, int size) {
    const int64_t height = 16 / size, width = TN_VBYTES / size, band = 64 / size;
    /* A band uses up the source's cache lines before it moves on: at some strides few can stay. */
    for (int64_t top = 0; top < rows; top += band)
        for (int64_t left = 0; left < cols; left += width)
            for (int64_t row = top; row < tn_min(top + band, rows); row += height) {
                const int64_t r = tn_min(row, rows - height), c = tn_min(left, cols - width);
                transpose_patch(dst.data + r * dst.row_stride + c * size, dst.row_stride,
                                src.data + r * size + c * src.col_stride, src.col_stride, height,
                                size);
            }
}

/* For rows too few for a patch, from 5 to 64 bytes between the source's columns. The last columns
 * have nothing after them to be read. */
TN_INLINE void transpose_few(tn_block dst, tn_block src, int64_t rows, int64_t cols, int size) {
    const int64_t width = TN_VBYTES / size, whole = cols - 4;
    for (int64_t left = 0; left < whole; left += width) {
        const int64_t c = tn_min(left, whole - width);
        transpose_patch(dst.data + c * size, dst.row_stride, src.data + c * src.col_stride,
                        src.col_stride, rows, size);
    }
    for (int64_t c = whole; c < cols; c++)
        copy_stepping(dst.data + c * size, dst.row_stride, src.data + c * src.col_stride, size,
                      rows, size);
}

/* Contiguous rows of one to four pieces, of which the last may overlap the one before. */
TN_INLINE void copy_short_rows(tn_block dst, tn_block src, int64_t rows, int64_t nbytes,
                               int piece) {
    const int64_t last = nbytes - piece;
    for (int64_t r = 0; r < rows; r++, dst.data += dst.row_stride, src.data += src.row_stride) {
        memcpy(dst.data, src.data, (size_t)piece);
        if (last > piece) memcpy(dst.data + piece, src.data + piece, (size_t)piece);
        if (last > 2 * piece) memcpy(dst.data + 2 * piece, src.data + 2 * piece, (size_t)piece);
        memcpy(dst.data + last, src.data + last, (size_t)piece);
    }
}

static TN_NOINLINE void move_short_rows(tn_block dst, tn_block src, int64_t rows, int64_t nbytes) {
    nbytes >= 16  ? copy_short_rows(dst, src, rows, nbytes, 16)
    : nbytes >= 8 ? copy_short_rows(dst, src, rows, nbytes, 8)
                  : copy_short_rows(dst, src, rows, nbytes, 2);
}

/* One shuffle makes as many rows as fit 16 bytes on both sides. Loads and stores reach past those,
 * into the rows that come next. */
static TN_NOINLINE int64_t pick(char *dst, const char *src, int64_t stride, int64_t rows,
                                const int64_t *offsets, int64_t cols, int64_t size) {
#ifdef __AVX2__
    int64_t low = offsets[0], high = low;
    for (int64_t c = 1; c < cols; c++)
        low = tn_min(low, offsets[c]), high = tn_max(high, offsets[c]);
    const int64_t span = high - low + size, width = cols * size, apart = tn_abs(stride);
    if (span > 16 || !apart || apart > 64 || rows < 64) return 0;
    const int64_t first = stride > 0 ? low : low + span - 16;
    int64_t each = 0;
    uint8_t order[16] = {0};
    for (uint8_t *next = order; (each + 1) * width <= 16 && each * apart + span <= 16; each++)
        for (int64_t c = 0; c < cols; c++)
            for (int64_t i = 0; i < size; i++)
                *next++ = (uint8_t)(each * stride + offsets[c] + i - first);
    const __m128i picks = _mm_loadu_si128((const void *)order);
    const int64_t turns = (rows - tn_ceil_div(16, tn_min(apart, width))) / each;
    const int64_t src_step = each * stride, dst_step = each * width;
    src += first;
#pragma GCC unroll 4
    for (int64_t i = 0; i < turns; i++, src += src_step, dst += dst_step)
        _mm_storeu_si128((void *)dst, _mm_shuffle_epi8(_mm_loadu_si128((const void *)src), picks));
    return turns * each;
#else
    (void)dst, (void)src, (void)stride, (void)rows, (void)offsets, (void)cols, (void)size;
    return 0;
#endif
}

static inline tn_block flipped(tn_block b) {
    return (tn_block){b.data, b.col_stride, b.row_stride};
}

TN_INLINE void move(tn_block dst, tn_block src, int64_t rows, int64_t cols, int size) {
    enum { SHORT = 8 };
    if (rows >= 64 && cols > 1 && cols * size <= 16 && dst.col_stride == size &&
        dst.row_stride == cols * size) {
        int64_t offsets[16];
        for (int64_t c = 0; c < cols; c++) offsets[c] = c * src.col_stride;
        const int64_t done = pick(dst.data, src.data, src.row_stride, rows, offsets, cols, size);
        dst.data += done * dst.row_stride, src.data += done * src.row_stride, rows -= done;
    }
    if (cols > 1 && cols * size <= 64 && dst.col_stride == size && src.col_stride == size) {
        move_short_rows(dst, src, rows, cols * size);
        return;
    }
    if (size <= 8 && cols > 1 && cols < tn_max(TN_VBYTES / size, SHORT) &&
        rows >= 2 * TN_VBYTES / size && dst.col_stride == size && src.row_stride == size &&
        src.col_stride && (cols * size >= 16 || dst.row_stride == cols * size)) {
        weave_columns(dst, src, rows, cols, size);
        return;
    }
    const bool across_is_better =
        cols < SHORT || (dst.col_stride != size && dst.row_stride == size);
    if (across_is_better && rows > tn_min(cols, SHORT)) {
        const int64_t count = rows;
        rows = cols, cols = count, dst = flipped(dst), src = flipped(src);
    }
    const bool dense = dst.col_stride == size;
    if (dense && src.row_stride == size && src.col_stride != size && src.col_stride &&
        rows >= 16 / size && cols >= TN_VBYTES / size) {
        transpose(dst, src, rows, cols, size);
        return;
    }
    if (size <= 2 && dense && src.row_stride == size && rows > 2 && rows < 16 / size &&
        src.col_stride > 4 * size && src.col_stride <= 64 && cols >= 2 * TN_VBYTES / size) {
        transpose_few(dst, src, rows, cols, size);
        return;
    }
    if (dense && !src.col_stride) {
        for (int64_t r = 0; r < rows; r++)
            fill(dst.data + r * dst.row_stride, src.data + r * src.row_stride, cols, size);
        return;
    }
    for (int64_t r = 0; r < rows; r++) {
        char *to = dst.data + r * dst.row_stride;
        const char *from = src.data + r * src.row_stride;
        if (dense && src.col_stride == size)
            copy_bytes(to, from, cols * size);
        else if (dense && src.col_stride == -size)
            reverse(to, from, cols, size);
        else if (dense)
            gather(to, from, src.col_stride, cols, size);
        else
            copy_stepping(to, dst.col_stride, from, src.col_stride, cols, size);
    }
}

#define MOVE_OF_SIZE(size)                                                          \
    static void move_##size(const tn_block *dst, const tn_block *src, int64_t rows, \
                            int64_t cols) {                                         \
        move(*dst, *src, rows, cols, size);                                         \
    }
MOVE_OF_SIZE(1)
MOVE_OF_SIZE(2)
MOVE_OF_SIZE(4)
MOVE_OF_SIZE(8)
MOVE_OF_SIZE(16)

static void stream(char *dst, const char *src, int64_t nbytes) {
    const int64_t head = tn_min((int64_t)(-(uintptr_t)dst % 64), nbytes);
    const int64_t end = nbytes - (nbytes - head) % 64;
    copy_bytes(dst, src, head);
    for (int64_t i = head; i < end; i += TN_VBYTES) tn_stream(dst + i, tn_load_u8(src + i));
    copy_bytes(dst + end, src + end, nbytes - end);
}

static void stream_fence(void) { tn_stream_fence(); }

const tn_move_kernels TN_ISA_NAME(tn_move) = {
    .move = {move_1, move_2, move_4, move_8, move_16},
    .weave = {weave_1, weave_2, weave_4, weave_8},
    .pick = pick,
    .stream = stream,
    .stream_fence = stream_fence,
};
