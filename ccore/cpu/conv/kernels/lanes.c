/* The register tiles of cpu/conv/lane_kernels.h. Each sums its terms in order. */
#include "cpu/conv/lane_kernels.h"
#include "cpu/gemm/kernels/gemm_lanes.h"

#if TN_VBYTES == 64 || defined(__aarch64__) /* 32 registers */
#define EACH_WIDTH(X, form, rows) \
    X(form, rows, 1) X(form, rows, 2) X(form, rows, 3) X(form, rows, 4)
enum { VECTORS = 4 };
#else
#define EACH_WIDTH(X, form, rows) X(form, rows, 1) X(form, rows, 2)
enum { VECTORS = 2 };
#endif

enum { SIZE = sizeof(float), LANES = TN_VBYTES / SIZE, PANEL_BYTES = VECTORS * TN_VBYTES };

typedef vf32 tile_sums[TN_LANE_PIXELS][VECTORS];
typedef int32_t pair __attribute__((aligned(2)));

TN_INLINE vf32 multiply_add(tn_lane_form form, vf32 x, vf32 weight, vf32 sum) {
#if TN_VBYTES == 64
    /* In assembly, because the rest of this file must run on CPUs without the instruction. */
    if (form == TN_LANES_PAIRED) {
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weight));
        return sum;
    }
#endif
    (void)form;
    return tn_fma_f32(x, weight, sum);
}

TN_INLINE void step(tn_lane_form form, int rows, int vectors, tile_sums sums,
                    const char *const *inputs, int64_t k, const char *b, vi32 groups) {
    vf32 weights[VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) weights[j] = tn_load_f32(b + j * TN_VBYTES);
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < vectors; j++) {
            vf32 x;
            if (form == TN_LANES_SHARED)
                x = tn_splat_f32(((const float *)inputs[i])[k]);
            else if (form == TN_LANES_PAIRED)
                x = (vf32)tn_splat_i32(*(const pair *)(inputs[i] + k * SIZE));
            else
                x = tn_load_f32(inputs[i] + j * TN_VBYTES);
            if (form == TN_LANES_GROUPED) x = (vf32)tn_permute_words((vi32)x, groups + (int32_t)k);
            sums[i][j] = multiply_add(form, x, weights[j], sums[i][j]);
        }
    }
}

TN_INLINE void finish(int rows, int vectors, tile_sums sums, const tn_lane_sums *t, int64_t first) {
    if (t->addend) {
        const char *addend = t->addend + first * t->addend_stride;
        UNROLL for (int i = 0; i < rows; i++, addend += t->addend_stride) {
            UNROLL for (int j = 0; j < vectors; j++) {
                sums[i][j] += tn_load_f32(addend + j * TN_VBYTES);
            }
        }
    }
    if (t->residual) {
        UNROLL for (int i = 0; i < rows; i++) {
            const char *residual = t->residual + t->residual_places[first + i];
            UNROLL for (int j = 0; j < vectors; j++) {
                sums[i][j] += tn_load_f32(residual + j * TN_VBYTES);
            }
        }
    }
    const vf32 least = tn_splat_f32(t->relu ? 0 : -__builtin_inff());
    char *const c = t->c;
    const int64_t *const places = t->places + first;
    UNROLL for (int i = rows - 1; i >= 0; i--) { /* Backwards: spare rows repeat the last place. */
        char *const to = c + places[i];
        UNROLL for (int j = 0; j < vectors; j++) {
            tn_store_f32(to + j * TN_VBYTES, tn_max_f32(least, sums[i][j]));
        }
    }
}

TN_INLINE void tile(tn_lane_form form, int rows, int vectors, const tn_lane_sums *t,
                    int64_t first) {
    for (int i = 0; t->fetches_ends && i < rows; i++) {
        UNROLL for (int j = 0; j < vectors * TN_VBYTES; j += 64) {
            tn_fetch(t->c, t->places[first + i] + j);
            if (t->residual) tn_fetch(t->residual, t->residual_places[first + i] + j);
        }
    }
    tile_sums sums;
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vf32){0};
    }
    const int64_t depth = form == TN_LANES_DEPTHWISE ? 1 : t->depth;
    const vi32 groups = tn_word_numbers() & -(int32_t)depth;
    const char *b = t->b;
    uintptr_t ahead = t->ahead;
    const uintptr_t ahead_step = t->ahead_step;
    const int64_t *tap = t->taps;
    do {
        const char *inputs[TN_LANE_PIXELS];
        UNROLL for (int i = 0; i < rows; i++) inputs[i] = t->a + (t->corners[first + i] + *tap);
        int64_t k = 0;
        for (; form == TN_LANES_SHARED && k + 2 <= depth; k += 2, b += 2 * PANEL_BYTES) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            step(form, rows, vectors, sums, inputs, k, b, groups);
            if (PANEL_BYTES > 64) __builtin_prefetch((const void *)(ahead + ahead_step), 0, 2);
            step(form, rows, vectors, sums, inputs, k + 1, b + PANEL_BYTES, groups);
            ahead += 2 * ahead_step;
        }
        for (; k < depth; k++, b += PANEL_BYTES, ahead += ahead_step) {
            __builtin_prefetch((const void *)ahead, 0, 2);
            step(form, rows, vectors, sums, inputs, k, b, groups);
        }
    } while (++tap < t->taps + t->tap_count);
    finish(rows, vectors, sums, t, first);
}

typedef vf32 run_sums[4][4];

TN_INLINE vf32 weight_at(const tn_lane_run *r, const char *w, int64_t tap, int vector) {
    return tn_load_f32(w + vector / VECTORS * r->panel_bytes + tap * PANEL_BYTES +
                       vector % VECTORS * TN_VBYTES);
}

/* One row of a window that moves by one tap for each pixel, so that an input is loaded once for
 * all the pixels that use it. */
TN_INLINE void slide(run_sums sums, const tn_lane_run *r, const char *x, const char *w, int taps,
                     int pixels, int vectors) {
    UNROLL for (int j = 0; j < vectors; j++) {
        UNROLL for (int cell = 0; cell < pixels + taps - 1; cell++) {
            const vf32 input = (vf32)tn_held(tn_load_u8(x + cell * r->x_step + j * TN_VBYTES));
            UNROLL for (int i = 0; i < pixels; i++) {
                if (cell >= i && cell - i < taps)
                    sums[i][j] = tn_fma_f32(input, weight_at(r, w, cell - i, j), sums[i][j]);
            }
        }
    }
}

/* So many pixels of a run by so many vectors of channels, each of which has `some` lanes. `sliding`
 * is the number of taps in a row if `slide` is to take them, which needs whole vectors, or else 0.
 */
TN_INLINE void run_tile(const tn_lane_run *r, int64_t first, int pixels, int sliding,
                        int64_t channel, int vectors, int64_t some) {
    const int64_t at = channel * SIZE, step = r->x_step;
    const char *x = r->x + first * step + at;
    const char *w = r->weights + at / PANEL_BYTES * r->panel_bytes + at % PANEL_BYTES;
    run_sums sums;
    UNROLL for (int i = 0; i < pixels; i++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vf32){0};
    }
    for (int64_t row = r->rows; row; row--, x += r->down, w += r->weights_down) {
        const char *tap = x;
        if (sliding) slide(sums, r, x, w, sliding, pixels, vectors);
        for (int64_t k = 0; !sliding && k < r->cols; k++, tap += r->across) {
            UNROLL for (int j = 0; j < vectors; j++) {
                const vf32 weight = weight_at(r, w, k, j);
                UNROLL for (int i = 0; i < pixels; i++) {
                    sums[i][j] = tn_fma_f32(tn_load_some_f32(tap + i * step + j * TN_VBYTES, some),
                                            weight, sums[i][j]);
                }
            }
        }
    }
    const vf32 least = tn_splat_f32(r->relu ? 0 : -__builtin_inff());
    const char *const bias = r->bias + at, *const residual = r->residual;
    char *const y = r->y + at;
    const int64_t y_step = r->y_step, residual_step = r->residual_step;
    UNROLL for (int i = 0; i < pixels; i++) {
        UNROLL for (int j = 0; j < vectors; j++) {
            vf32 sum = sums[i][j] + tn_load_f32(bias + j * TN_VBYTES);
            if (residual)
                sum += tn_load_some_f32(residual + (first + i) * residual_step + at + j * TN_VBYTES,
                                        some);
            char *to = y + (first + i) * y_step + j * TN_VBYTES;
            tn_store_some_f32(to, tn_max_f32(least, sum), some);
        }
    }
}

TN_INLINE void run_pixels(const tn_lane_run *r, int64_t first, int pixels, int sliding) {
    int64_t c = 0;
    for (; pixels == 1 && c + 4 * LANES <= r->channels; c += 4 * LANES)
        run_tile(r, first, 1, 0, c, 4, LANES);
    for (; c + 2 * LANES <= r->channels; c += 2 * LANES)
        run_tile(r, first, pixels, sliding, c, 2, LANES);
    if (c + LANES <= r->channels) run_tile(r, first, pixels, sliding, c, 1, LANES), c += LANES;
    /* The remainder tells the compiler that this vector is not whole. */
    if (c < r->channels) run_tile(r, first, pixels, 0, c, 1, (r->channels - c) % LANES);
}

static void depthwise_run(const tn_lane_run *r) {
    int64_t first = 0;
    const int64_t sliding = r->x_step == r->across ? r->cols : 0;
    for (; sliding == 3 && first + 4 <= r->pixels; first += 4) run_pixels(r, first, 4, 3);
    for (; sliding == 5 && first + 4 <= r->pixels; first += 4) run_pixels(r, first, 4, 5);
    for (; sliding == 7 && first + 4 <= r->pixels; first += 4) run_pixels(r, first, 4, 7);
    for (; first + 4 <= r->pixels; first += 4) run_pixels(r, first, 4, 0);
    for (; first < r->pixels; first++) run_pixels(r, first, 1, 0);
}

#if TN_VBYTES == 64
#define PAIRED_TILES(X) EACH_WIDTH(X, PAIRED, 6)
#else
#define PAIRED_TILES(X)
#endif

/* clang-format off */
#define EACH_TILE(X)                                                           \
    EACH_WIDTH(X, SHARED, 4) EACH_WIDTH(X, SHARED, 5) EACH_WIDTH(X, SHARED, 6) \
    PAIRED_TILES(X) EACH_WIDTH(X, GROUPED, 4) EACH_WIDTH(X, DEPTHWISE, 4)
/* clang-format on */

#define DEFINE_TILE(form, rows, vectors)                                          \
    static void form##_##rows##x##vectors(const tn_lane_sums *t, int64_t first) { \
        tile(TN_LANES_##form, rows, vectors, t, first);                           \
    }
#define LIST_TILE(form, rows, vectors) \
    [TN_LANES_##form][rows - 1][vectors - 1] = form##_##rows##x##vectors,

EACH_TILE(DEFINE_TILE)

const tn_lane_kernels TN_ISA_NAME(tn_lanes) = {
    LANES, PANEL_BYTES / SIZE, {EACH_TILE(LIST_TILE)}, depthwise_run};
