// Attention in 16 bits on tensor cores, without the matrix of scores. A block takes 64 GROUPS
// queries and goes through its run of the keys, KEYS at a time. While one tile's scores become
// weights, the cores add the values of the tile before, and later tiles arrive.
//
// Variant: those of cores.cuh; the WIDTH of the keys and the OUT_WIDTH of the values, which are
// whole chunks; the BLOCKS that share a multiprocessor; the
// MASK's dtype, whether all queries have ONE_ROW of it, and whether its elements are PAIRED for one
// load. The scale is positive. Launch a block for each tile of queries, run and repeat.
#define COMPUTE TN_FLOAT32
#define A_DTYPE DTYPE
#define B_DTYPE DTYPE
#include "attention/attention.cuh"
#include "gemm/cores.cuh"

constexpr int THREADS = GROUPS * TN_GROUP_THREADS, QUERIES = GROUPS * TN_GROUP_ROWS;
constexpr int STAGES = TN_ATTENTION_STAGES;
constexpr int STEPS = (WIDTH + 15) / 16,
              COLS = (OUT_WIDTH + COLS_AT_ONCE - 1) / COLS_AT_ONCE * COLS_AT_ONCE;
constexpr int QUERY_BYTES = Tile<QUERIES>::bytes(WIDTH), KEY_BYTES = Tile<KEYS>::bytes(WIDTH);
constexpr int STAGE_BYTES = KEY_BYTES + Tile<KEYS>::bytes(OUT_WIDTH);
constexpr bool ADDS_MASK = MASK != TN_ONES && MASK != TN_BOOL;
constexpr int LIFT = BRAIN ? 0 : 14; // Weights are this power of two larger, to stay normal.

// Starts to copy `count` rows, and zeros for the tile's other rows and up to PADDED columns.
template <int ELEMENTS, int PADDED, int ROWS>
TN_DEVICE void copy_rows(Tile<ROWS> tile, const char *first, int64_t stride, int count) {
    const int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
    const uint32_t to = tile.at(row, chunk);
    const char *from = first + row * stride + chunk * 16;
#pragma unroll
    for (int i = 0; i < ROWS; i += THREADS / 8, from += THREADS / 8 * stride) {
#pragma unroll
        for (int panel = 0; panel * 64 < ELEMENTS; panel++) {
            const int col = panel * 64 + chunk * 8;
            if (col < PADDED && (i + THREADS / 8 <= ROWS || row + i < ROWS))
                copy_chunk(to + i * TN_PANEL_ROW_BYTES + panel * Tile<ROWS>::PANEL_BYTES,
                           from + panel * TN_PANEL_ROW_BYTES, i < count - row && col < ELEMENTS);
        }
    }
}

// This thread's elements of the mask, for one tile of scores.
template <int D> struct MaskTile {
    static constexpr int ROWS = ONE_ROW ? 1 : 2;
    using Pair = Pack<Stored<D>, 2>;
    const char *rows[ROWS];
    Pair pairs[ROWS][KEYS / 8];

    TN_DEVICE MaskTile(const tn_attention_params &p, const Place &place, int top) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            rows[r] =
                place.of(p.mask) + min(top + row_of_sum(2 * r), (int)p.queries - 1) * p.mask.row;
    }

    TN_DEVICE void fetch(const tn_attention_params &p, int first) {
#pragma unroll
        for (int j = 0; j < KEYS / 8; j++) {
            const int key = first + col_of_sum(4 * j);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                Pair &pair = pairs[r][j] = {};
                if (PAIRED && key < (int)p.keys) pair = ((const Pair *)rows[r])[key / 2];
#pragma unroll
                for (int e = 0; e < 2; e++)
                    if (!PAIRED && key + e < (int)p.keys)
                        pair.at[e] = *(const Stored<D> *)(rows[r] + (key + e) * p.mask.col);
            }
        }
    }

    TN_DEVICE float apply(float product, int i, float scale) const {
        const Stored<D> term = pairs[i / 2 % ROWS][i / 4].at[i % 2];
        if constexpr (D == TN_BOOL) return term ? product : -TN_INFINITY;
        return __fmul_rn(product, scale) + (float)widen<D>(term);
    }
};

template <> struct MaskTile<TN_ONES> {
    TN_DEVICE MaskTile(const tn_attention_params &, const Place &, int) {}
    TN_DEVICE void fetch(const tn_attention_params &, int) {}
    TN_DEVICE float apply(float product, int, float) const { return product; }
};

TN_DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// The softmax of this thread's two queries. Scores are still to be scaled, unless a mask was added.
struct Rows {
    float greatest[2] = {-TN_INFINITY, -TN_INFINITY}, totals[2] = {}, shrink[2];

    // Turns scores into weights. What has been summed before must then shrink.
    TN_DEVICE void weigh(float (&scores)[KEYS / 2], float slope) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float most = greatest[r], other = most;
#pragma unroll
            for (int i = 2 * r; i < KEYS / 2; i += 4)
                most = fmaxf(most, scores[i]), other = fmaxf(other, scores[i + 1]);
            most = fmaxf(most, other);
            most = fmaxf(most, __shfl_xor_sync(TN_WHOLE_WARP, most, 1));
            most = fmaxf(most, __shfl_xor_sync(TN_WHOLE_WARP, most, 2));
            const float base = most == -TN_INFINITY ? 0 : most;
            shrink[r] = power_of_two((greatest[r] - base) * slope);
            greatest[r] = most;
            float total[2] = {totals[r] * shrink[r], 0};
#pragma unroll
            for (int i = 2 * r; i < KEYS / 2; i += 4) {
#pragma unroll
                for (int e = 0; e < 2; e++) {
                    // The difference comes first, so that it is 0 for the greatest, however large.
                    const float power = (scores[i + e] - base) * slope;
                    total[e] += scores[i + e] = power_of_two(LIFT ? power + LIFT : power);
                }
            }
            totals[r] = total[0] + total[1];
        }
    }
};

// Each warp passes its 16 rows through shared memory, so that it writes whole chunks.
TN_DEVICE void write_rows(const float (&sums)[COLS / 2], char *out, int64_t stride, int count) {
    constexpr int ROW_BYTES = 2 * COLS + 16, CHUNKS = OUT_WIDTH / 8;
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * 16;
    char *const room = tn_tiles + first * ROW_BYTES;
#pragma unroll
    for (int i = 0; i < COLS / 2; i += 2)
        *(uint32_t *)(room + row_of_sum(i) % 16 * ROW_BYTES + 2 * col_of_sum(i)) =
            pair_of(sums[i], sums[i + 1]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16 * CHUNKS; i += 32) {
        const int row = (i + lane) / CHUNKS, chunk = (i + lane) % CHUNKS;
        if (row < 16 && first + row < count)
            ((uint4 *)(out + (first + row) * stride))[chunk] =
                ((const uint4 *)(room + row * ROW_BYTES))[chunk];
    }
}

// Late queries come first: under a causal mask they take longest.
struct Work {
    int top, part;
    Place place;

    TN_DEVICE explicit Work(const tn_core_attention_params &params) {
        const tn_attention_params &p = params.attention;
        const uint32_t tiles = ((uint32_t)p.queries + QUERIES - 1) / QUERIES, parts = p.parts;
        const uint32_t section = tiles * parts * params.together;
        const uint32_t first = blockIdx.x / section * params.together, rest = blockIdx.x % section;
        const uint32_t repeats = min(params.together, (uint32_t)p.repeat.count - first);
        place = locate(p.repeat, first + rest % repeats);
        part = rest / repeats % parts;
        top = (tiles - 1 - rest / repeats / parts) * QUERIES;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    tn_attend_cores(const tn_core_attention_params params) {
    const tn_attention_params &p = params.attention;
    const Work work(params);
    const int group = group_in_block(), own = work.top + group * TN_GROUP_ROWS;
    const int queries = min(QUERIES, (int)p.queries - work.top), begin = work.part * (int)p.run;
    const int end = min(begin + (int)p.run, (int)visible_keys(p, work.top + queries - 1));
    const int tiles = max((end - begin + KEYS - 1) / KEYS, 1);
    const float scale = p.scale, slope = (ADDS_MASK ? 1 : scale) * 1.44269504f;

    // Batch j has the keys of tile j and the values of the tile before.
    const Tile<QUERIES> q = {tiles_address()};
    const auto keys_in = [&](int stage) {
        return Tile<KEYS>{q.start + QUERY_BYTES + stage * STAGE_BYTES};
    };
    const auto values_in = [&](int stage) { return Tile<KEYS>{keys_in(stage).start + KEY_BYTES}; };
    const char *const k = work.place.of(p.k), *const v = work.place.of(p.v);
    const auto fetch = [&](int j, int stage) {
        const int key = begin + j * KEYS;
        if (j < tiles)
            copy_rows<WIDTH, 16 * STEPS>(keys_in(stage), k + key * p.k.row, p.k.row, end - key);
        if (j > 0 && j <= tiles)
            copy_rows<OUT_WIDTH, COLS>(values_in(stage), v + (key - KEYS) * p.v.row, p.v.row,
                                       end - key + KEYS);
        end_copies();
    };
    copy_rows<WIDTH, 16 * STEPS>(q, work.place.of(p.q) + work.top * p.q.row, p.q.row, queries);
#pragma unroll
    for (int j = 0; j < STAGES; j++) fetch(j, j);

    float scores[KEYS / 2] = {}, sums[COLS / 2] = {};
    uint32_t weights[KEYS / 4];
    Rows rows;
    MaskTile<MASK> mask(p, work.place, own);
    const auto seen_by = [&](int row) { return min(end, (int)visible_keys(p, own + row)); };
    const int seen_by_all = seen_by(0);
    const int seen[2] = {seen_by(row_of_sum(0)) - col_of_sum(0),
                         seen_by(row_of_sum(2)) - col_of_sum(0)};
    const auto weigh = [&](int key) {
        pin(scores);
#pragma unroll
        for (int i = 0; i < KEYS / 2; i++) scores[i] = mask.apply(scores[i], i, scale);
        if (key + KEYS > seen_by_all) {
            const int left[2] = {seen[0] - key, seen[1] - key};
#pragma unroll
            for (int i = 0; i < KEYS / 2; i++)
                if (i / 4 * 8 + i % 2 >= left[i / 2 % 2]) scores[i] = -TN_INFINITY;
        }
        rows.weigh(scores, slope);
        pin(scores);
    };
    // This wait stands at the top of the loop, where the assembler cannot lift it over the softmax.
    const auto take_weights = [&] {
        wait_for_products<0>();
        pin(sums), pin(scores);
#pragma unroll
        for (int i = 0; i < COLS / 2; i++) sums[i] *= rows.shrink[i / 2 % 2];
#pragma unroll
        for (int i = 0; i < KEYS / 4; i++) weights[i] = pair_of(scores[2 * i], scores[2 * i + 1]);
        pin(weights), pin(sums), pin(scores);
    };

    mask.fetch(p, begin);
    wait_for_copies<STAGES - 1>();
    multiply_rows<STEPS, false>(scores, q.from_row(group * TN_GROUP_ROWS), keys_in(0));
    wait_for_products<0>();
    weigh(begin);
    int before = 0, stage = 1;
#pragma unroll 1
    for (int j = 1; j < tiles; j++, before = stage, stage = stage + 1 < STAGES ? stage + 1 : 0) {
        take_weights();
        wait_for_copies<STAGES - 2>();
        if (!TN_WGMMA) fetch(j + STAGES - 1, before);
        multiply_rows<STEPS, false>(scores, q.from_row(group * TN_GROUP_ROWS), keys_in(stage));
        add_weighted(sums, weights, values_in(stage));
        if (TN_WGMMA) fetch(j + STAGES - 1, before);
        mask.fetch(p, begin + j * KEYS);
        wait_for_products<1>();
        weigh(begin + j * KEYS);
    }
    take_weights();
    wait_for_copies<0>();
    add_weighted(sums, weights, values_in(stage));
    wait_for_products<0>();
    pin(sums);

    const auto row_of = [&](int64_t query) {
        return work.place.of(p.out) + (query * p.parts + work.part) * p.out.row;
    };
    bool spoilt[2] = {};
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float total = rows.totals[r];
        total += __shfl_xor_sync(TN_WHOLE_WARP, total, 1);
        total += __shfl_xor_sync(TN_WHOLE_WARP, total, 2);
        const float factor = p.parts > 1 ? 1.0f / (1 << LIFT) : total == 0 ? 0 : 1 / total;
        const int query = own + row_of_sum(2 * r);
        float *const run = p.parts > 1 && query < p.queries ? (float *)row_of(query) : nullptr;
#pragma unroll
        for (int i = 2 * r; i < OUT_WIDTH / 2; i += 4) {
            spoilt[r] |= sums[i] != sums[i] || sums[i + 1] != sums[i + 1];
            sums[i] = factor == 0 ? 0 : sums[i] * factor;
            sums[i + 1] = factor == 0 ? 0 : sums[i + 1] * factor;
            if (run) *(float2 *)(run + col_of_sum(i)) = {sums[i], sums[i + 1]};
        }
        spoilt[r] &= p.causal && query < p.queries && total == total;
        if (run && col_of_sum(0) == 0) {
            const float greatest = ADDS_MASK ? rows.greatest[r] : rows.greatest[r] * scale;
            *(float2 *)(run + OUT_WIDTH) = {greatest, total * factor};
        }
    }
    __syncthreads();
    if (p.parts == 1) write_rows(sums, row_of(work.top), p.out.row, queries);

#pragma unroll 1
    for (int r = 0; r < 2; r++)
        attend_again<MASK>(p, work.place, r ? spoilt[1] : spoilt[0], own + row_of_sum(2 * r), begin,
                           end, 0, OUT_WIDTH,
                           [&](int64_t query, int64_t col, float sum, const Softmax &softmax) {
                               if (p.parts > 1)
                                   write_run(p, row_of(query), col, sum, softmax);
                               else
                                   store<DTYPE>(row_of(query) + 2 * col, softmax.normalized(sum));
                           });
}
