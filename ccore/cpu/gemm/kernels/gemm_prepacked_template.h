/* The `prepacked` kernels, a part of gemm_template.h for floats. */

/* What changes from one tile of a panel to the next. */
typedef struct {
    const char *a, *ahead, *addends[TN_PANEL_ADDENDS];
    char *c;
    int64_t c_stride, ahead_step, ahead_apart;
} panel_place;

/* Left to itself, GCC moves the sums from register to register, and AVX2 has none to spare. */
TN_INLINE V add_in_place(V x, V y, V sum) {
#if TN_VBYTES == 32
    if (SIZE == 4)
        __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(x), "x"(y));
    else
        __asm__("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(y));
    return sum;
#else
    return multiply_add(x, y, sum);
#endif
}

/* An eager tile fetches as many lines as it reads, from as many streams, since the hardware runs
 * ahead in each. Any other fetches two lines for every four steps. */
TN_INLINE void panel_tile(int rows, tn_dtype source, bool eager, const tn_panel_block *block,
                          panel_place *at) {
    const int64_t a_row = block->a_stride, vector = LANES * tn_itemsize(source);
    const int64_t step = at->ahead_step, apart = at->ahead_apart;
    const char *a = at->a, *b = block->b, *ahead = at->ahead;
    V sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = (V){0};
    }
#define PANEL_STEP(p)                                                                            \
    UNROLL for (int j = 0; j < VECTORS; j++) y[j] =                                              \
        load_source(source, b + (p * VECTORS + j) * vector, LANES);                              \
    UNROLL for (int i = 0; i < rows; i++) {                                                      \
        const V x = broadcast(a + i * a_row + p * SIZE);                                         \
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = add_in_place(x, y[j], sums[i][j]); \
    }
    V y[VECTORS];
    int64_t left = block->depth;
    for (; !eager && left >= 4; left -= 4, a += 4 * SIZE, b += 4 * VECTORS * vector) {
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + step, 0, 2);
        ahead += 2 * step;
        UNROLL for (int p = 0; p < 4; p++) { PANEL_STEP(p) }
    }
    for (; left; left--, a += SIZE, b += VECTORS * vector, ahead += eager ? step : 0) {
        UNROLL for (int j = 0; j < VECTORS; j++) {
            if (eager && j * vector % 64 == 0)
                __builtin_prefetch(ahead + j * vector / 64 * apart, 0, 2);
        }
        PANEL_STEP(0)
    }
#undef PANEL_STEP
    at->ahead = ahead;
    _Pragma("GCC unroll 1") for (int n = 0; n < block->addend_count; n++) {
        const char *addend = at->addends[n];
        UNROLL for (int i = 0; i < rows; i++, addend += block->addends[n].row_stride) {
            UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] += F(load)(addend + j * TN_VBYTES);
        }
    }
    char *c = at->c;
    const int64_t c_stride = at->c_stride;
    UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
        UNROLL for (int j = 0; j < VECTORS; j++) F(store)(c + j * TN_VBYTES, sums[i][j]);
    }
}

typedef void (*panel_kernel)(const tn_panel_block *block, panel_place *at);

/* The tiles share the fetching of what comes next evenly. In four steps, each makes so many
 * `fetches` from each of the `streams`. */
static void walk_panel(const tn_panel_block *block, const panel_kernel *kernels, int64_t fetches,
                       int64_t streams) {
    const int64_t apart = block->ahead_bytes / streams;
    V tile[ROWS][VECTORS];
    const int64_t all = tn_max(tn_ceil_div(block->rows, ROWS) * block->depth * fetches / 4, 1);
    panel_place at = {.ahead = block->ahead,
                      .ahead_step = tn_min(tn_ceil_div(apart, all), 64),
                      .ahead_apart = apart};
    for (int64_t i = 0, rows; i < block->rows; i += rows) {
        const int64_t left = block->rows - i;
        rows = left <= ROWS ? left : left <= ROWS + 2 ? 4 : ROWS; /* The last is not tiny. */
        char *c = block->c + i * block->c_stride;
        at.a = block->a + i * block->a_stride;
        at.c = block->activation ? (char *)tile : c;
        at.c_stride = block->activation ? (int64_t)sizeof tile[0] : block->c_stride;
        for (int n = 0; n < block->addend_count; n++) {
            const int64_t stride = block->addends[n].row_stride;
            at.addends[n] = block->addends[n].data + i * stride;
            for (int64_t r = 0; stride && at.addends[n] != c && r < rows; r++)
                fetch_sums(at.addends[n] + r * stride);
        }
        for (int64_t r = 0; r < rows; r++) {
            fetch_sums(c + r * block->c_stride);
            tn_fetch(at.a, (rows + r) * block->a_stride);
            tn_fetch(at.a, (rows + r) * block->a_stride + 64);
        }
        kernels[rows - 1](block, &at);
        if (!block->activation) continue;
        for (int64_t r = 0; block->tail && r < rows; r++) {
            UNROLL for (int j = 0; j < VECTORS; j++) {
                tile[r][j] =
                    F(select)((MASK)(tile[r][j] < (T)block->tail), F(splat)(-0.0), tile[r][j]);
            }
        }
        block->activation(tile, (const void *[]){tile, block->parameter}, rows * PANEL, 2);
        for (int64_t r = 0; r < rows; r++, c += block->c_stride) {
            UNROLL for (int j = 0; j < VECTORS; j++) F(store)(c + j * TN_VBYTES, tile[r][j]);
        }
    }
}

#define DEFINE_PANEL_TILE(name, dtype, eager, rows)                                   \
    static void panel_##name##_##rows(const tn_panel_block *block, panel_place *at) { \
        panel_tile(rows, dtype, eager, block, at);                                    \
    }
#define DEFINE_PANEL_TILES(name, dtype, eager)                                          \
    DEFINE_PANEL_TILE(name, dtype, eager, 1)                                            \
    DEFINE_PANEL_TILE(name, dtype, eager, 2)                                            \
    DEFINE_PANEL_TILE(name, dtype, eager, 3)                                            \
    DEFINE_PANEL_TILE(name, dtype, eager, 4)                                            \
    DEFINE_PANEL_TILE(name, dtype, eager, 5)                                            \
    DEFINE_PANEL_TILE(name, dtype, eager, 6)                                            \
    static void prepacked_##name(const tn_panel_block *block) {                         \
        static const panel_kernel kernels[ROWS] = {panel_##name##_1, panel_##name##_2,  \
                                                   panel_##name##_3, panel_##name##_4,  \
                                                   panel_##name##_5, panel_##name##_6}; \
        walk_panel(block, kernels, eager ? 4 : 2,                                       \
                   eager ? tn_ceil_div(PANEL * tn_itemsize(dtype), 64) : 1);            \
    }
#define DEFINE_EAGER(name, dtype) DEFINE_PANEL_TILES(name, dtype, true)
#define LIST_EAGER(name, dtype) [dtype] = prepacked_##name,
DEFINE_PANEL_TILES(many, DTYPE, false)
DEFINE_EAGER(own, DTYPE)
NARROW_FLOATS(DEFINE_EAGER)
