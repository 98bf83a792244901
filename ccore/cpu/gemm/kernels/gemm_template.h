/* The kernels of cpu/gemm/gemm_kernels.h for one compute type. The including file defines T, its
 * suffix S, its dtype DTYPE, the integer vector MASK of the same lanes, and IS_FLOAT. It may define
 * SOURCES(X) and load_source, for further dtypes that `dots` and `axpys` read in place, and
 * NARROW_FLOATS(X), for those among them that a weight may be packed in. */
#include "cpu/gemm/gemm_kernels.h"
#include "cpu/gemm/kernels/gemm_lanes.h"

#define V TN_JOIN(v, S)
#define F(name) TN_JOIN(tn_##name##_, S)

enum {
    SIZE = sizeof(T),
    LANES = TN_VBYTES / SIZE,
#if TN_VBYTES == 64 || defined(__aarch64__) /* 32 registers */
    VECTORS = 4,
    DOT_ROWS = IS_FLOAT ? 6 : 2,
#else
    VECTORS = 2,
    DOT_ROWS = IS_FLOAT && TN_HAS_FMA ? 3 : 2,
#endif
    ROWS = TN_GEMM_ROWS,
    PANEL = VECTORS * LANES,
    DOT_COLS = TN_GEMM_DOT_COLS,
    DOT_FETCHES = VECTORS / 2,
    AXPY_ROWS = IS_FLOAT ? VECTORS : 1,
};

TN_INLINE V multiply_add(V a, V b, V c) {
#if IS_FLOAT
    return F(fma)(a, b, c);
#else
    return a * b + c;
#endif
}

TN_INLINE V broadcast(const char *p) { return F(splat)(*(const T *)p); }

TN_INLINE V load_some(const char *p, int64_t n) {
    return n >= LANES ? F(load)(p) : F(load_first)(p, n);
}

/* AVX2's masked store is slow on AMD's CPUs, so there two plain stores overlap instead. */
TN_INLINE void store_some(char *p, V v, int64_t n) {
    if (n >= LANES) {
        F(store)(p, v);
    } else if (TN_VBYTES != 32) {
        F(store_first)(p, v, n);
    } else if (n == 1) {
        *(T *)p = v[0];
    } else if (n >= 16 / SIZE) {
        memcpy(p, &v, 16);
        const int64_t rest = (n * SIZE - 16) & 15;
        memcpy(p + rest, (const char *)&v + rest, 16);
    } else if (n > 1) {
        memcpy(p, &v, 8);
        if (n == 3) ((T *)p)[2] = v[2 % LANES];
    }
}

#ifndef NARROW_FLOATS
#define NARROW_FLOATS(X)
#endif
#ifndef SOURCES
#define SOURCES(X)
TN_INLINE V load_source(tn_dtype dtype, const char *p, int64_t n) {
    (void)dtype;
    return load_some(p, n);
}
#endif

/* The sums of lanes `distance` apart: those of a where the index lacks that bit, else those of b.
 */
TN_INLINE V fold(V a, V b, int distance) {
    V low = a, high = a;
    TN_PICK_LANES(low, MASK, a, b, i & distance ? LANES + (i ^ distance) : i);
    TN_PICK_LANES(high, MASK, a, b, i & distance ? LANES + i : i ^ distance);
    return low + high;
}

/* These three are for vectors of complex numbers. */
TN_INLINE V swapped_parts(V x) {
    V swapped = x;
    TN_PICK_LANES(swapped, MASK, x, x, i ^ 1);
    return swapped;
}

TN_INLINE V turning_signs(void) {
    V signs = {0};
    UNROLL for (int i = 0; i < LANES; i++) signs[i] = i % 2 ? 1 : (T)-1;
    return signs;
}

/* x + i y. */
TN_INLINE V add_turned(V x, V y) { return multiply_add(swapped_parts(y), turning_signs(), x); }

/* Register tiles. In a complex one, each part of a row of a counts as a row. */

typedef enum { FORM_plain, FORM_tapped, FORM_paired, FORM_quads, FORM_complex } tile_form;

TN_INLINE V multiply_add_as(tile_form form, const char *x, V y, V sum) {
#ifdef HAS_PAIRS
    if (form == FORM_paired) return multiply_add_pairs(x, y, sum);
#endif
#ifdef HAS_QUADS
    if (form == FORM_quads) return multiply_add_quads(x, y, sum);
#endif
    (void)form;
    return multiply_add(broadcast(x), y, sum);
}

typedef void (*tile_kernel)(const tn_gemm_block *block, const char *a, const char *b, char *c,
                            int64_t c_stride, bool accumulate);

TN_INLINE void tile(int rows, int vectors, tile_form form, const tn_gemm_block *block,
                    const char *a, const char *b, char *c, int64_t c_stride, bool accumulate) {
    const int64_t a_row = block->a.row_stride, a_step = block->a.col_stride;
    const int64_t b_step = block->b.row_stride;
    const bool tapped = form == FORM_tapped;
    const int parts = form == FORM_complex ? 2 : 1;
    const tn_tap *tap = block->taps;
    V sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (V){0};
    }
    _Pragma("GCC unroll 4") for (int64_t left = block->depth; left > 0; left--) {
        const char *column = tapped ? a + tap->a : a, *row = tapped ? b + tap->b : b;
        V y[VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) y[j] = F(load)(row + j * TN_VBYTES);
        UNROLL for (int i = 0; i < rows; i++) {
            const char *x = column + i / parts * a_row + i % parts * SIZE;
            UNROLL for (int j = 0; j < vectors; j++) {
                sums[i][j] = multiply_add_as(form, x, y[j], sums[i][j]);
            }
        }
        if (tapped)
            tap++;
        else
            a += a_step, b += b_step;
    }
    if (form == FORM_quads) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += F(load)(b + j * TN_VBYTES);
        }
    }
#if IS_FLOAT
    if (tapped && block->bias) {
        const V least = F(splat)(block->relu ? 0 : -__builtin_inf());
        UNROLL for (int i = 0; i < rows; i++) {
            const V bias = broadcast(block->bias + i * SIZE);
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = F(max)(least, sums[i][j] + bias);
        }
    }
#endif
    UNROLL for (int i = 0; i < rows; i += parts, c += c_stride) {
        UNROLL for (int j = 0; j < vectors; j++) {
            if (parts == 2) sums[i][j] = add_turned(sums[i][j], sums[i + 1][j]);
        }
        if (accumulate) {
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += F(load)(c + j * TN_VBYTES);
        }
        UNROLL for (int j = 0; j < vectors; j++) F(store)(c + j * TN_VBYTES, sums[i][j]);
    }
}

#if TN_VBYTES == 64 || defined(__aarch64__)
#define EACH_WIDTH(X, name, rows) \
    X(name, rows, 1) X(name, rows, 2) X(name, rows, 3) X(name, rows, 4)
#else
#define EACH_WIDTH(X, name, rows) X(name, rows, 1) X(name, rows, 2)
#endif
/* Other counts of rows are done in two steps. */
#if IS_FLOAT
#define EACH_TILE(X, name) \
    EACH_WIDTH(X, name, 1) EACH_WIDTH(X, name, 2) EACH_WIDTH(X, name, 4) EACH_WIDTH(X, name, 6)
#else
#define EACH_TILE(X, name) EACH_WIDTH(X, name, 1) EACH_WIDTH(X, name, 6)
#endif

TN_INLINE int tile_rows(int64_t left) {
    if (IS_FLOAT && left == ROWS + 2) return 4;
    return left >= ROWS ? ROWS : IS_FLOAT && left > 1 ? (int)left & 6 : 1;
}

#define DEFINE_TILE(name, rows, vectors)                                                        \
    static void name##_##rows##x##vectors(const tn_gemm_block *block, const char *a,            \
                                          const char *b, char *c, int64_t c_stride, bool add) { \
        tile(rows, vectors, FORM_##name, block, a, b, c, c_stride, add);                        \
    }
#define LIST_TILE(name, rows, vectors) [rows - 1][vectors - 1] = name##_##rows##x##vectors,

/* A row of a tile of c, which need not start on a cache line. */
TN_INLINE void fetch_sums(const char *c) {
    UNROLL for (int j = PANEL * SIZE - 1; j > 0; j -= 64) __builtin_prefetch(c + j, 1);
}

/* The rows of a stay in the first-level cache while b streams past them from the second. */
TN_INLINE void walk_tiles_of(int parts, const tn_gemm_block *block,
                             const tile_kernel kernels[][VECTORS]) {
    const int64_t c_stride = block->c_stride, width = block->cols * parts;
    for (int64_t i = 0, rows; i < block->rows; i += rows) {
        rows = tile_rows((block->rows - i) * parts) / parts;
        const tile_kernel *tiles = kernels[rows * parts - 1];
        const char *a = block->a.data + i * block->a.row_stride, *b = block->b.data;
        char *c = block->c + i * c_stride;
        for (int64_t j = 0; j < width; j += PANEL, c += PANEL * SIZE) {
            for (int64_t r = 0; block->accumulate && r < rows; r++) fetch_sums(c + r * c_stride);
            const int64_t cols = tn_min(width - j, PANEL), last = (cols - 1) / LANES;
            const char *panel = b + j / PANEL * block->b_panel;
            if (cols % LANES == 0) {
                tiles[last](block, a, panel, c, c_stride, block->accumulate);
                continue;
            }
            V edge[ROWS][VECTORS];
            tiles[last](block, a, panel, (char *)edge, sizeof edge[0], false);
            for (int64_t r = 0; r < rows; r++)
                for (int64_t v = 0; v <= last; v++) {
                    char *to = c + r * c_stride + v * TN_VBYTES;
                    const int64_t n = cols - v * LANES;
                    store_some(to, block->accumulate ? edge[r][v] + load_some(to, n) : edge[r][v],
                               n);
                }
        }
    }
}

static void walk_tiles(const tn_gemm_block *block, const tile_kernel kernels[][VECTORS]) {
    walk_tiles_of(1, block, kernels);
}

EACH_TILE(DEFINE_TILE, plain)
static const tile_kernel plain_tiles[ROWS][VECTORS] = {EACH_TILE(LIST_TILE, plain)};
static void panels(const tn_gemm_block *block) { walk_tiles(block, plain_tiles); }

#if IS_FLOAT
/* A tile of a streamed product. The first takes its panel of b from where it lies, and leaves a
 * copy for the others. Unless `ahead` is NULL, each step asks for a line from there on down b. */
TN_INLINE void stream_tile(int rows, bool is_first, tn_dtype source, const tn_gemm_block *block,
                           const char *a, const char *b, char *c, V copy[][VECTORS],
                           const char *ahead) {
    const int64_t a_row = block->a.row_stride, b_step = block->b.row_stride, depth = block->depth;
    const int64_t vector = LANES * tn_itemsize(source), c_stride = block->c_stride;
    const bool accumulate = block->accumulate;
    V sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = (V){0};
    }
    _Pragma("GCC unroll 2") for (int64_t p = 0; p < depth; p++, a += SIZE, b += b_step) {
        if (ahead) __builtin_prefetch((const void *)((uintptr_t)ahead + p * b_step), 0, 2);
        V y[VECTORS];
        UNROLL for (int j = 0; j < VECTORS; j++) {
            y[j] = is_first ? copy[p][j] = load_source(source, b + j * vector, LANES) : copy[p][j];
        }
        UNROLL for (int i = 0; i < rows; i++) {
            const V x = broadcast(a + i * a_row);
            UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = multiply_add(x, y[j], sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
        UNROLL for (int j = 0; j < VECTORS; j++) {
            char *to = c + j * TN_VBYTES;
            F(store)(to, accumulate ? sums[i][j] + F(load)(to) : sums[i][j]);
        }
    }
}

static TN_NOINLINE __attribute__((nonnull)) void
fetching_tile(int64_t rows, const tn_gemm_block *block, const char *a, char *c, V copy[][VECTORS],
              const char *ahead) {
    switch (rows) {
    case 1: stream_tile(1, false, DTYPE, block, a, ahead, c, copy, ahead); break;
    case 2: stream_tile(2, false, DTYPE, block, a, ahead, c, copy, ahead); break;
    case 4: stream_tile(4, false, DTYPE, block, a, ahead, c, copy, ahead); break;
    default: stream_tile(ROWS, false, DTYPE, block, a, ahead, c, copy, ahead);
    }
}

/* Meanwhile the next rows of b are fetched. Where a panel's row is one cache line, the second tile
 * does that if there is one, since the first waits for its own lines. Longer rows are asked for
 * between the tiles, in the order of memory. */
TN_INLINE void streamed(tn_dtype source, const tn_gemm_block *block) {
    V copy[TN_GEMM_STREAMED][VECTORS];
    tn_gemm_block rest = *block;
    rest.b.row_stride = sizeof copy[0];
    const bool by_steps = PANEL * SIZE <= 64;
    const int64_t size = tn_itemsize(source), tiles = tn_ceil_div(block->rows + 2, ROWS);
    const int64_t lines = by_steps ? 0 : tn_ceil_div(block->depth * PANEL * size, 64 * tiles);
    const char *ahead = block->b.data + block->depth * block->b.row_stride;
    for (int64_t j = 0, fetched = 0; j < block->cols; j += PANEL)
        for (int64_t i = 0, rows; i < block->rows; i += rows) {
            const char *a = rest.a.data + i * rest.a.row_stride;
            char *c = block->c + i * rest.c_stride + j * SIZE;
            rows = i ? tile_rows(block->rows - i) : 4;
            for (int64_t line = 0; line < lines; line++) {
                __builtin_prefetch(ahead + fetched, 0, 2);
                if ((fetched += 64) >= block->cols * size)
                    fetched = 0, ahead += block->b.row_stride;
            }
            const char *b = block->b.data + j * size, *later = ahead + (j + PANEL) * size - 1;
            if (by_steps && block->rows == 4)
                stream_tile(4, true, source, block, a, b, c, copy, later);
            else if (i == 0)
                stream_tile(4, true, source, block, a, b, c, copy, NULL);
            else if (by_steps && i == 4)
                fetching_tile(rows, block, a, c, copy, later);
            else
                plain_tiles[rows - 1][VECTORS - 1](&rest, a, (const char *)copy, c, rest.c_stride,
                                                   rest.accumulate);
        }
}

#define DEFINE_STREAMED(name, dtype) \
    static void streamed_##name(const tn_gemm_block *block) { streamed(dtype, block); }
#define LIST_STREAMED(name, dtype) [dtype] = streamed_##name,
DEFINE_STREAMED(own, DTYPE)
SOURCES(DEFINE_STREAMED)

#include "cpu/gemm/kernels/gemm_prepacked_template.h"

EACH_TILE(DEFINE_TILE, tapped)

/* A lone row, as in a depthwise convolution, needs a wider tile to keep the FMA units busy. */
TN_INLINE void tapped_row(int vectors, const tn_gemm_block *block, int64_t col) {
    V sums[8] = {{0}};
    for (const tn_tap *tap = block->taps; tap < block->taps + block->depth; tap++) {
        const V x = broadcast(block->a.data + tap->a);
        const char *b = block->b.data + tap->b + col * SIZE;
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = multiply_add(x, F(load)(b + v * TN_VBYTES), sums[v]);
        }
    }
    char *c = block->c + col * SIZE;
    UNROLL for (int v = 0; v < vectors; v++, c += TN_VBYTES) {
        F(store)(c, block->accumulate ? sums[v] + F(load)(c) : sums[v]);
    }
}

static void tapped(const tn_gemm_block *block) {
    static const tile_kernel kernels[ROWS][VECTORS] = {EACH_TILE(LIST_TILE, tapped)};
    tn_gemm_block rest = *block;
    if (block->bias) { /* A tile finds its own at the start. */
        for (int64_t i = 0; i < block->rows; i += rest.rows) {
            rest.rows = tile_rows(block->rows - i);
            walk_tiles(&rest, kernels);
            rest.a.data += rest.rows * rest.a.row_stride;
            rest.c += rest.rows * rest.c_stride;
            rest.bias += rest.rows * SIZE;
        }
        return;
    }
    int64_t done = 0;
    for (; rest.rows == 1 && rest.cols - done >= 8 * LANES; done += 8 * LANES)
        tapped_row(8, block, done);
    if (rest.rows == 1 && rest.cols - done >= 4 * LANES)
        tapped_row(4, block, done), done += 4 * LANES;
    rest.cols -= done;
    rest.b.data += done * SIZE;
    rest.c += done * SIZE;
    if (rest.cols) walk_tiles(&rest, kernels);
}
#endif

#ifdef HAS_PAIRS
EACH_TILE(DEFINE_TILE, paired)
static void paired(const tn_gemm_block *block) {
    static const tile_kernel kernels[ROWS][VECTORS] = {EACH_TILE(LIST_TILE, paired)};
    walk_tiles(block, kernels);
}
#endif

#ifdef HAS_QUADS
EACH_TILE(DEFINE_TILE, quads)
static void quads(const tn_gemm_block *block) {
    static const tile_kernel kernels[ROWS][VECTORS] = {EACH_TILE(LIST_TILE, quads)};
    walk_tiles(block, kernels);
}
#endif

#include "cpu/gemm/kernels/gemm_skinny.h"
#include "cpu/gemm/kernels/gemm_small.h"

/* Packing */

static void pack_rows(tn_block dst, tn_block src, int64_t depth, int64_t cols) {
    for (int64_t p = 0; p < depth; p++) {
        const char *from = src.data + p * src.row_stride;
        char *to = dst.data + p * dst.row_stride;
        int64_t left = cols;
        for (; left >= PANEL; left -= PANEL, from += PANEL * SIZE, to += dst.col_stride) {
            UNROLL for (int j = 0; j < PANEL * SIZE; j += 64) {
                __builtin_prefetch(from + 4 * src.row_stride + j);
            }
            UNROLL for (int j = 0; j < VECTORS; j++) {
                F(store)(to + j * TN_VBYTES, F(load)(from + j * TN_VBYTES));
            }
        }
        for (int64_t j = 0; j < left; j += LANES)
            F(store)(to + j * SIZE, load_some(from + j * SIZE, left - j));
    }
}

/* Transposes `count` squares of a vector's lanes, which lie side by side in the source. */
static TN_NOINLINE void transpose_squares(char *to, int64_t to_stride, const char *from,
                                          int64_t from_stride, int64_t count) {
    for (count *= TN_VBYTES / 16; count; count--, from += 16) {
        vu8 columns[16 / SIZE];
        tn_load_columns(columns, from, from_stride, SIZE);
        UNROLL for (int q = 0; q < 16 / SIZE; q++, to += to_stride) tn_store_u8(to, columns[q]);
    }
}

static void pack_columns(tn_block dst, tn_block src, int64_t depth, int64_t cols) {
    for (int64_t j = 0; j < cols; j += LANES) {
        const char *from = src.data + j * src.col_stride;
        char *to = dst.data + j / PANEL * dst.col_stride + j % PANEL * SIZE;
        const int64_t whole = cols - j >= LANES ? depth / LANES : 0;
        transpose_squares(to, dst.row_stride, from, src.col_stride, whole);
        for (int64_t p = whole * LANES; p < depth; p += LANES) {
            V edge[LANES], turned[LANES];
            for (int64_t q = 0; q < LANES; q++)
                edge[q] = j + q < cols ? load_some(from + q * src.col_stride + p * SIZE, depth - p)
                                       : (V){0};
            transpose_squares((char *)turned, TN_VBYTES, (char *)edge, TN_VBYTES, 1);
            for (int64_t q = 0; q < tn_min(depth - p, LANES); q++)
                F(store)(to + (p + q) * dst.row_stride, turned[q]);
        }
    }
}

static void pack(tn_block dst, tn_block src, int64_t depth, int64_t cols) {
    (src.col_stride == SIZE || cols == 1 ? pack_rows : pack_columns)(dst, src, depth, cols);
}

#ifdef HAS_INTERLEAVE
TN_INLINE void interleave_as(int size, tn_block dst, tn_block src, int64_t depth, int64_t cols) {
    const int per_word = 4 / size;
    for (int64_t p = 0; p < depth; p += per_word, dst.data += dst.row_stride)
        for (int64_t j = 0; j < cols; j += LANES) {
            V words = {0};
            UNROLL for (int q = 0; q < per_word; q++) {
                if (p + q >= depth) continue;
                const char *from = src.data + (p + q) * src.row_stride + j * size;
                vu8 edge;
                tn_fetch(from, 8 * src.row_stride);
                if (cols - j < LANES)
                    edge = tn_load_bytes(from, (cols - j) * size), from = (const char *)&edge;
                words |= (size == 1 ? tn_load_extend_8(from) : tn_load_extend_16(from))
                         << 8 * size * q;
            }
            F(store)(dst.data + (size_t)j / PANEL * dst.col_stride + (size_t)j % PANEL * SIZE,
                     words);
        }
}

static void interleave(tn_block dst, tn_block src, int64_t depth, int64_t cols) {
    if (src.col_stride == 1)
        interleave_as(1, dst, src, depth, cols);
    else
        interleave_as(2, dst, src, depth, cols);
}
#endif

TN_INLINE V even_lanes(V low, V high) {
    V even = low;
    TN_PICK_LANES(even, MASK, low, high, 2 * i);
    return even;
}

static void gather(tn_block dst, tn_block src, int64_t rows, int64_t cols) {
    const int64_t whole = (cols - 1) / LANES, tail = cols - whole * LANES;
    for (int64_t i = 0; i < rows; i++) {
        const char *from = src.data + i * src.row_stride;
        char *to = dst.data + i * dst.row_stride;
        if (src.col_stride == SIZE) {
            for (int64_t j = 0; j < whole; j++, from += TN_VBYTES, to += TN_VBYTES)
                F(store)(to, F(load)(from));
            F(store)(to, load_some(from, tail));
            continue;
        }
        for (int64_t j = 0; j < whole; j++, from += 2 * TN_VBYTES, to += TN_VBYTES)
            F(store)(to, even_lanes(F(load)(from), F(load)(from + TN_VBYTES)));
        const int64_t beyond = 2 * tail - 1 - LANES;
        const V high = beyond > 0 ? load_some(from + TN_VBYTES, beyond) : (V){0};
        F(store)(to, even_lanes(load_some(from, 2 * tail - 1), high));
    }
}

/* The epilogue */

TN_INLINE V added(bool contiguous, bool relu, const char *from, const char *addend, V same,
                  int64_t j, int64_t n) {
    V v = load_some(from + j * SIZE, n) + (contiguous ? load_some(addend + j * SIZE, n) : same);
#if IS_FLOAT
    if (relu) v = F(max)((V){0}, v); /* Keeps NaN. */
#else
    (void)relu;
#endif
    return v;
}

/* A row's last vector overlaps the one before it, since masked stores are slow on some CPUs. */
TN_INLINE void add_rows(bool contiguous, bool relu, tn_block dst, tn_block src, tn_block addend,
                        int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        char *to = dst.data + i * dst.row_stride;
        const char *from = src.data + i * src.row_stride;
        const char *row = addend.data ? addend.data + i * addend.row_stride : NULL;
        const V same = !contiguous && row ? broadcast(row) : (V){0};
        if (cols < LANES) {
            store_some(to, added(contiguous, relu, from, row, same, 0, cols), cols);
            continue;
        }
        const V last = added(contiguous, relu, from, row, same, cols - LANES, LANES);
        _Pragma("GCC unroll 2") for (int64_t j = 0; j < cols - LANES; j += LANES) {
            F(store)(to + j * SIZE, added(contiguous, relu, from, row, same, j, LANES));
        }
        F(store)(to + (cols - LANES) * SIZE, last);
    }
}

static void add(tn_block dst, tn_block src, tn_block addend, int64_t rows, int64_t cols,
                bool relu) {
    const bool contiguous = addend.data && addend.col_stride;
    if (contiguous && relu)
        add_rows(true, true, dst, src, addend, rows, cols);
    else if (contiguous)
        add_rows(true, false, dst, src, addend, rows, cols);
    else if (relu)
        add_rows(false, true, dst, src, addend, rows, cols);
    else
        add_rows(false, false, dst, src, addend, rows, cols);
}

#if IS_FLOAT
TN_INLINE void scale_vector(bool accumulate, char *y, V factor, const char *x, int64_t n) {
    const V product = factor * load_some(x, n);
    store_some(y, accumulate ? product + load_some(y, n) : product, n);
}

TN_INLINE void scale_row(bool accumulate, char *y, V factor, const char *x, int64_t n) {
    for (; n >= 4 * LANES; n -= 4 * LANES) {
        UNROLL for (int j = 0; j < 4; j++, x += TN_VBYTES, y += TN_VBYTES) {
            scale_vector(accumulate, y, factor, x, LANES);
        }
    }
    for (; n > 0; n -= LANES, x += TN_VBYTES, y += TN_VBYTES)
        scale_vector(accumulate, y, factor, x, n);
}

static void axpy(char *y, double alpha, const char *x, int64_t n, bool accumulate) {
    const V factor = F(splat)((T)alpha);
    const int64_t last = (n - LANES) * SIZE, lead = (int64_t)(-(uintptr_t)y % TN_VBYTES);
    if (accumulate || n < 2 * LANES) {
        scale_row(accumulate, y, factor, x, n);
        return;
    }
    /* The ends overlap the body, whose stores are then aligned and whole. */
    scale_vector(false, y, factor, x, LANES);
    scale_row(false, y + lead, factor, x + lead, (n - lead / SIZE) / LANES * LANES);
    scale_vector(false, y + last, factor, x + last, LANES);
}
#endif

#define LIST_DOTS(name, dtype) [dtype] = dots_##name,
#define LIST_AXPYS(name, dtype) [dtype] = axpys_##name,
#if IS_FLOAT
#define LIST_COMPLEX(name) [SIZE == 4 ? TN_COMPLEX64 : TN_COMPLEX128] = complex_##name
#else
#define LIST_COMPLEX(name)
#endif
const tn_gemm_kernels TN_ISA_NAME(TN_JOIN(tn_gemm_, S)) = {
    .lanes = LANES,
    .panel_cols = PANEL,
    .panels = panels,
#if IS_FLOAT
    .streamed = {LIST_STREAMED(own, DTYPE) SOURCES(LIST_STREAMED)},
    .prepacked = prepacked_many,
    .prepacked_few = {LIST_EAGER(own, DTYPE) NARROW_FLOATS(LIST_EAGER)},
    .tapped = tapped,
    .small_complex = small_complex,
    .stacked_complex = stacked_complex,
    .complex_panels = complex_panels,
    .short_dots = short_dots,
    .axpy = axpy,
#endif
#ifdef HAS_PAIRS
    .paired = paired,
#endif
#if defined(HAS_PAIRS) && IS_FLOAT
    .pack_pairs = pack_pairs,
    .has_tiny = has_tiny,
#endif
#ifdef HAS_QUADS
    .quads = quads,
    .quad_dots = quad_dots,
#endif
#if defined(HAS_QUADS) && defined(TN_X86)
    .lift = lift,
#endif
#ifdef HAS_INTERLEAVE
    .interleave = interleave,
#endif
    .small = small,
    .stacked = stacked,
    .dots = {LIST_DOTS(own, DTYPE) SOURCES(LIST_DOTS) LIST_COMPLEX(dots)},
    .axpys = {LIST_AXPYS(own, DTYPE) SOURCES(LIST_AXPYS) LIST_COMPLEX(axpys)},
    .pack = pack,
    .gather = gather,
    .add = add,
};
