/* The kernels of block_product_kernels.h. Define KERNELS, the table's name, and HAS_DOTS. */
#include <float.h>
#include <math.h>

#include "cpu/quant/kernels/lone_row.h"

enum { VECTORS = TN_PANEL_VECTORS };

#if TN_VBYTES == 64 || (HAS_DOTS && defined(__aarch64__))
#define TILE_ROWS 6
#elif TN_VBYTES == 32
#define TILE_ROWS 4
#else
#define TILE_ROWS 2
#endif

enum {
#define TN_BLOCK_TYPE(name, code, elements, bytes, ...) \
    ELEMENTS_##name = elements, BYTES_##name = bytes,
#include "quant/block_table.h"
#undef TN_BLOCK_TYPE
};

/* Rounding x */

/* The scale is infinite or NaN, and only the infinities count, so that results get their sign. */
static TN_NOINLINE void round_unbounded(tn_rounded_group *rounded, const float *x, int group,
                                        int zero) {
    int sum = 0;
    for (int i = 0; i < group; i++) sum += rounded->q[i] = (x[i] > FLT_MAX) - (x[i] < -FLT_MAX);
    rounded->sum = (float)sum;
    rounded->start = ANCHOR_BITS - zero * sum;
}

/* To the nearest of 255 even steps between minus and plus the largest size. That size is taken as
 * at least 2^-119, which keeps the scale and its inverse normal. */
TN_INLINE void round_group(tn_rounded_group *rounded, const float *x, int group, int zero) {
    vi32 sizes = (vi32)tn_splat_f32(0x1p-119f), sums = {0};
    UNROLLED for (int i = 0; i < group; i += LANES) {
        sizes = tn_maximum_i32(sizes, (vi32)tn_abs_f32(tn_load_f32(x + i)));
    }
    UNROLLED for (int bytes = TN_VBYTES / 2; bytes >= 4; bytes /= 2) {
        sizes = tn_maximum_i32(sizes, (vi32)tn_upper_bytes((vu8)sizes, bytes));
    }
    const float largest = ((vf32)sizes)[0];
    rounded->scale = largest / 127;
    if (TN_UNLIKELY(!(largest <= FLT_MAX))) {
        round_unbounded(rounded, x, group, zero);
        return;
    }
    const vf32 inverse = tn_splat_f32(127 / largest);
    UNROLLED for (int i = 0; i < group; i += LANES) {
        const vi32 q =
            (vi32)tn_fma_f32(tn_load_f32(x + i), inverse, tn_splat_f32(ANCHOR)) - ANCHOR_BITS;
        const vu8 bytes = tn_truncate_8((vu32)q);
        memcpy(rounded->q + i, &bytes, LANES);
        sums += q;
    }
    UNROLLED for (int bytes = TN_VBYTES / 2; bytes >= 4; bytes /= 2) {
        sums += (vi32)tn_upper_bytes((vu8)sums, bytes);
    }
    rounded->sum = (float)sums[0];
    rounded->start = ANCHOR_BITS - zero * sums[0];
}

static void round_groups(char *rounded, int64_t stride, const float *x, int64_t groups,
                         const tn_block_format *format) {
    const int group = format->group, zero = format->zero;
    for (int64_t g = 0; g < groups; g++, rounded += stride, x += group) {
        if (group == 32)
            round_group((tn_rounded_group *)rounded, x, 32, zero);
        else
            round_group((tn_rounded_group *)rounded, x, 16, zero);
    }
}

/* Reading blocks */

TN_INLINE void store_group(consumer *to, const weight_group *group) {
    vf32 *vectors = (vf32 *)to->column;
    vectors[TN_PANEL_SCALE] = group->scale;
    vectors[TN_PANEL_OFFSET] = offset_of(group->scale);
    if (to->has_minimum) vectors[TN_PANEL_MINIMUM] = group->minimum;
    UNROLLED for (int j = 0; j < to->group / 4; j++) {
        vectors[TN_PANEL_INTEGERS + j] = (vf32)group->q[j];
    }
    to->column += (TN_PANEL_INTEGERS + to->group / 4) * TN_VBYTES;
}

TN_INLINE vi32 sum_turned(const consumer *to, const weight_group *group,
                          const tn_rounded_group *x) {
    vi32 sum = tn_splat_i32(x->start);
#if HAS_DOTS
    UNROLLED for (int j = 0; j < to->group / 4; j++) {
        sum = add_dots_from(sum, group->q[j], x->q + 4 * j);
    }
#else
    vi16 pairs = {0};
    UNROLLED for (int j = 0; j < to->group / 4; j++) {
        pairs += multiply_pairs(group->q[j], splat_four(x->q + 4 * j), to->bits == 8);
        if ((j + 1) % pairs_that_fit(to->bits) == 0) sum = add_pairs(sum, pairs), pairs = (vi16){0};
    }
#endif
    return sum;
}

TN_INLINE vf32 add_group(vf32 total, const consumer *to, const weight_group *group) {
    const tn_rounded_group *x = rounded_at(to->x, 0, to->group);
    const vi32 sum = to->unturned ? sum_unturned(to, group, x) : sum_turned(to, group, x);
    return add_term(total, to, sum, group->scale, group->minimum);
}

TN_INLINE void take_group(consumer *to, const weight_group *group) {
    if (!to->multiplies) {
        store_group(to, group);
        return;
    }
    fetch_ahead(to);
    vf32 *total = to->totals;
    do {
        *total = add_group(*total, to, group);
        to->x += tn_rounded_bytes(to->group);
    } while (++total != to->totals + to->rows);
}

/* Into the second-level cache. */
TN_INLINE void look_ahead(tn_lookahead *ahead) {
    enum { QUARTETS = VECTORS * LANES / 4 };
    if (ahead->step >= ahead->steps) return;
    const unsigned step = (unsigned)ahead->step++;
    const uintptr_t line =
        ahead->first + step % QUARTETS * 4 * ahead->stride + step / QUARTETS * 64;
    UNROLLED for (int i = 0; i < 4; i++) {
        __builtin_prefetch((const void *)(line + i * ahead->stride), 0, 2);
    }
}

#define READERS(name, length, width, zero, minimum)                                            \
    static void unpack_##name(char *column, const char *blocks, int64_t stride, int64_t count, \
                              tn_lookahead *ahead) {                                           \
        consumer to = {length, width, minimum, .column = column};                              \
        for (; count--; blocks += BYTES_##name) {                                              \
            for (int i = 0; i < ahead->pace * (ELEMENTS_##name / 32); i++) look_ahead(ahead);  \
            read_##name(&to, blocks, stride);                                                  \
        }                                                                                      \
    }                                                                                          \
    static void stream_##name(float *sums, const char *x, int64_t rows, const char *blocks,    \
                              int64_t stride, int64_t count, const char *ahead) {              \
        enum { EACH = LANES * BYTES_##name * length / ELEMENTS_##name };                       \
        consumer to = {length, width, minimum,      true,  false, NULL,                        \
                       x,      rows,  (vf32 *)sums, ahead, EACH};                              \
        if (rows > 1 || (length < 32 && !TURNS_PRODUCTS)) {                                    \
            for (; count--; blocks += BYTES_##name) read_##name(&to, blocks, stride);          \
            return;                                                                            \
        }                                                                                      \
        vf32 total = *to.totals; /* Decoding has one row, whose total stays in a register. */  \
        to.rows = 1, to.totals = &total, to.unturned = TURNS_PRODUCTS && width != 5;           \
        for (; count--; blocks += BYTES_##name) READ_ALONE(name)(&to, blocks, stride);         \
        tn_store_f32(sums, total);                                                             \
    }
FORMATS(READERS)

/* Multiplying a panel */

#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int c = 0; c < VECTORS; c++)

/* Adds the products of a group. Its vectors in each column of the panel are at `w`. */
TN_INLINE void add_products(vi32 sums[][VECTORS], const vf32 *const w[], const char *x, int rows,
                            int group, int bits) {
#if HAS_DOTS
    (void)bits;
    UNROLLED for (int j = 0; j < group / 4; j++) EACH_SUM {
        sums[r][c] = add_dots(sums[r][c], (vu32)w[c][TN_PANEL_INTEGERS + j],
                              splat_four(rounded_at(x, r, group)->q + 4 * j));
    }
#else
    const int run = pairs_that_fit(bits);
#pragma GCC unroll 1
    for (int first = 0; first < group / 4; first += run) {
        vi16 pairs[TILE_ROWS][VECTORS];
        EACH_SUM pairs[r][c] = (vi16){0};
#pragma GCC unroll 2
        for (int j = first; j < first + run; j++) {
            EACH_SUM {
                pairs[r][c] +=
                    multiply_pairs((vu32)w[c][TN_PANEL_INTEGERS + j],
                                   splat_four(rounded_at(x, r, group)->q + 4 * j), bits == 8);
            }
        }
        EACH_SUM sums[r][c] = add_pairs(sums[r][c], pairs[r][c]);
    }
#endif
}

TN_INLINE void add_terms(vf32 totals[][VECTORS], const vf32 *const w[], const char *x, int rows,
                         int group, int bits, bool has_minimum) {
    vi32 sums[TILE_ROWS][VECTORS];
    EACH_SUM sums[r][c] = tn_splat_i32(rounded_at(x, r, group)->start);
    add_products(sums, w, x, rows, group, bits);
    vf32 terms[TILE_ROWS][VECTORS];
    EACH_SUM terms[r][c] = scale_sum(sums[r][c], w[c][TN_PANEL_SCALE], w[c][TN_PANEL_OFFSET]);
    if (has_minimum) {
        EACH_SUM {
            const vf32 sum = tn_splat_f32(rounded_at(x, r, group)->sum);
            terms[r][c] = tn_fma_f32(w[c][TN_PANEL_MINIMUM], sum, terms[r][c]);
        }
    }
    EACH_SUM {
        const vf32 scale = tn_splat_f32(rounded_at(x, r, group)->scale);
        totals[r][c] = tn_fma_f32(terms[r][c], scale, totals[r][c]);
    }
}

/* Keeps the compiler from mixing the next row's work into this one's. */
TN_INLINE void finish_here(vf32 *totals) {
#if TN_VBYTES == 32
    UNROLLED for (int c = 0; c < VECTORS; c++) __asm__ volatile("" : "+v"(totals[c]) : : "memory");
#else
    (void)totals;
#endif
}

TN_INLINE char *vector_at(tn_block sums, int64_t row, int column) {
    return sums.data + row * sums.row_stride + column * TN_VBYTES;
}

/* Does `rows` rows from `row` on, which are a tile or part of one. */
TN_INLINE void multiply_rows(const tn_panel_product *p, int64_t row, int rows, int group, int bits,
                             tn_lookahead *ahead) {
    const int64_t groups = p->groups, step = TN_PANEL_INTEGERS + group / 4;
    const int64_t top = row - row % TILE_ROWS, height = tn_min(p->rows - top, TILE_ROWS);
    const char *x = p->x + (top * groups + row - top) * tn_rounded_bytes(group);
    const bool has_minimum = group == 32 && p->format->has_minimum;
    /* Short groups need the totals often, and AVX2 has no room for those beside a tile's sums. */
    const bool by_rows = !HAS_DOTS && TN_VBYTES == 32 && group == 16;
    const vf32 *w[VECTORS];
    UNROLLED for (int c = 0; c < VECTORS; c++) {
        w[c] = (const vf32 *)p->panel + c * groups * step;
    }
    vf32 totals[TILE_ROWS][VECTORS];
    EACH_SUM totals[r][c] =
        p->earlier.data ? tn_load_f32(vector_at(p->earlier, row + r, c)) : (vf32){0};
    for (int64_t g = 0; g < groups; g++, x += height * tn_rounded_bytes(group)) {
        look_ahead(ahead);
        UNROLLED for (int r = 0; r < rows; r += by_rows ? 1 : rows) {
            add_terms(totals + r, w, x + r * tn_rounded_bytes(group), by_rows ? 1 : rows, group,
                      bits, has_minimum);
            if (by_rows) finish_here(totals[r]);
        }
        UNROLLED for (int c = 0; c < VECTORS; c++) { w[c] += step; }
    }
    const tn_block out = p->sums;
    EACH_SUM tn_store_f32(vector_at(out, row + r, c), totals[r][c]);
}

TN_INLINE void multiply_panel(const tn_panel_product *p, int group, int bits, tn_lookahead *given) {
    tn_lookahead ahead = *given;
    int64_t row = 0;
    for (; row + TILE_ROWS <= p->rows; row += TILE_ROWS)
        multiply_rows(p, row, TILE_ROWS, group, bits, &ahead);
    for (; TILE_ROWS > 2 && row + 2 <= p->rows; row += 2)
        multiply_rows(p, row, 2, group, bits, &ahead);
    if (row < p->rows) multiply_rows(p, row, 1, group, bits, &ahead);
}

#define MULTIPLIER(length, width)                                                         \
    static void multiply_##width##_bits(const tn_panel_product *p, tn_lookahead *ahead) { \
        multiply_panel(p, length, width, ahead);                                          \
    }
MULTIPLIER(16, 6)
MULTIPLIER(32, 8)
#if HAS_DOTS
#define multiply_4_bits multiply_8_bits
#define multiply_5_bits multiply_8_bits
#else
MULTIPLIER(32, 4)
MULTIPLIER(32, 5)
#endif

#define FORMAT(name, length, width, origin, minimum)                \
    [TN_BLOCK_##name] = {.group = length,                           \
                         .zero = origin,                            \
                         .has_minimum = minimum,                    \
                         .unpack = unpack_##name,                   \
                         .multiply_panel = multiply_##width##_bits, \
                         .stream = stream_##name},

const tn_block_product_kernels TN_ISA_NAME(KERNELS) = {
    .lanes = LANES, .tile_rows = TILE_ROWS, .round = round_groups, .formats = {FORMATS(FORMAT)}};
