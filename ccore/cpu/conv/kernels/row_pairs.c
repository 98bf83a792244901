/* The kernels of cpu/conv/row_pairs.h. */
#include "cpu/conv/row_pairs.h"

#include "cpu/simd/shuffle.h"

#if TN_VBYTES == 64 || defined(__aarch64__) /* 32 registers */
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
enum { VECTORS = 4 };
#else
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2)
enum { VECTORS = 2 };
#endif

enum { SIZE = sizeof(float), LANES = TN_VBYTES / SIZE, ROWS = TN_PAIR_OUTPUTS };

typedef vf32 tile_sums[ROWS][VECTORS];

#define EACH_SUM UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0; j < vectors; j++)

/* The terms that are left. */
typedef struct {
    const char *inputs;
    const int64_t *offsets;
    const float *weights;
} terms;

TN_INLINE void add_terms(int rows, int vectors, tile_sums sums, terms *t, int64_t depth) {
#pragma GCC unroll 2
    for (const int64_t *end = t->offsets + depth; t->offsets < end;
         t->offsets++, t->weights += ROWS) {
        vf32 x[VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) {
            x[j] = tn_load_f32(t->inputs + *t->offsets + j * TN_VBYTES);
        }
        EACH_SUM sums[i][j] = tn_fma_f32(tn_splat_f32(t->weights[i]), x[j], sums[i][j]);
    }
}

/* Returns zeros if the sums are finite. */
TN_INLINE vi32 store(int rows, int vectors, tile_sums sums, const tn_pair_strip *s, char *to) {
    const vf32 least = tn_splat_f32(s->relu ? 0 : -__builtin_inff());
    const int64_t stride = s->y.row_stride, outputs = s->outputs;
    vi32 marks = {0};
    EACH_SUM {
        if (i == rows - 1 && outputs < rows) continue;
        marks |= (vi32)(sums[i][j] - sums[i][j]);
        tn_store_f32(to + i * stride + j * TN_VBYTES, tn_max_f32(least, sums[i][j]));
    }
    return marks;
}

TN_INLINE vi32 tile(int rows, int vectors, const tn_pair_strip *s, int64_t col) {
    terms t = {s->inputs + col * SIZE, s->offsets, s->weights + ROWS};
    tile_sums sums;
    volatile vf32 lower[ROWS][VECTORS]; /* In memory, so that the loops keep their registers. */
    EACH_SUM sums[i][j] = tn_splat_f32(s->weights[i]);
    add_terms(rows, vectors, sums, &t, s->depths[TN_SUM_SHARED]);
    EACH_SUM lower[i][j] = sums[i][j], sums[i][j] = (vf32){0};
    add_terms(rows, vectors, sums, &t, s->depths[TN_SUM_SIGNED]);
    EACH_SUM {
        const vf32 shared = lower[i][j];
        lower[i][j] = shared - sums[i][j];
        sums[i][j] += shared;
    }
    add_terms(rows, vectors, sums, &t, s->depths[TN_SUM_UPPER]);
    const vi32 marks = store(rows, vectors, sums, s, s->y.data + col * SIZE);
    if (!s->y.col_stride) return marks;
    const volatile vi32 upper_marks = marks;
    EACH_SUM sums[i][j] = lower[i][j];
    add_terms(rows, vectors, sums, &t, s->depths[TN_SUM_LOWER]);
    return store(rows, vectors, sums, s, s->y.data + s->y.col_stride + col * SIZE) | upper_marks;
}

#define DEFINE_TILE(rows, vectors)                                             \
    static vi32 tile_##rows##x##vectors(const tn_pair_strip *s, int64_t col) { \
        return tile(rows, vectors, s, col);                                    \
    }
#define LIST_TILE(rows, vectors) [rows > 4][vectors - 1] = tile_##rows##x##vectors,
EACH_WIDTH(DEFINE_TILE, 4)
EACH_WIDTH(DEFINE_TILE, 6)

/* The last tile overlaps the one before it. */
static bool multiply(const tn_pair_strip *s) {
    static vi32 (*const tiles[2][VECTORS])(const tn_pair_strip *, int64_t) = {
        EACH_WIDTH(LIST_TILE, 4) EACH_WIDTH(LIST_TILE, 6)};
    const int64_t most = tn_min(VECTORS, s->cols / LANES);
    vi32 marks = {0};
    for (int64_t col = 0, vectors; col < s->cols; col += vectors * LANES) {
        vectors = tn_min(most, tn_ceil_div(s->cols - col, LANES));
        marks |= tiles[s->outputs > 4][vectors - 1](s, tn_min(col, s->cols - vectors * LANES));
    }
    return !tn_any((vi8)(marks != 0));
}

static void combine(char *to, const char *a, const char *b, float sign, int64_t nbytes) {
    for (int64_t at = 0; at < nbytes; at += TN_VBYTES)
        tn_store_f32(to + at,
                     tn_fma_f32(tn_splat_f32(sign), tn_load_f32(b + at), tn_load_f32(a + at)));
}

const tn_row_pair_kernels TN_ISA_NAME(tn_row_pairs) = {LANES, multiply, combine};
