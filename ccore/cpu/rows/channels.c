/* Group norm and its gradients for (samples, pixels, channels) in memory, as convolutions give it.
 * A tile is some whole groups of one sample. One pass sums down each channel, or two where a mean
 * is large beside its deviation; then another applies a few numbers for each channel. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "cpu/map/loops.h"
#include "cpu/rows/drivers.h"
#include "cpu/rows/layer_kernels.h"
#include "cpu/shared/scratch.h"

enum { PLAIN, SQUARES, SLOPES, PRODUCTS };
enum { SHIFTS, FACTORS, OFFSETS, WEIGHTS };
enum { ARRAYS = 4, BLOCK_ROWS = 128, WIDENED_ROWS = 32, MANY_SAMPLES = 8 };

typedef struct {
    const tn_tensor *dst, *sums, *src, *g;
    const tn_grouping *how;
    int64_t groups, tiles, pitch; /* Groups in a tile, tiles in a sample, and an array's room. */
    atomic_bool declined;
    tn_scratch scratch;
    int64_t chunks;     /* Of a sample. The rest is used only if there are several. */
    double *chunk_sums; /* Followed by each sample's terms. */
    bool writes;
} job;

typedef struct {
    int64_t sample, first, channels;
    int64_t begin, end;   /* Its pixels. */
    double *sums, *terms; /* ARRAYS of each. */
    void *rounded;        /* The terms, in the compute dtype. */
    float *widened;       /* A block of the input, and one of the gradient. */
} tile;

static double of_channel(const tn_tensor *t, int64_t channel, double otherwise) {
    return t ? tn_number_at(t->data, t->dtype, channel) : otherwise;
}

static int64_t count_sums(const job *j) { return (j->g ? ARRAYS : 2) * j->pitch; }

/* Adds up the tile's sums, or if it `writes`, applies its terms. */
static void run_pass(const job *j, const tile *t, bool writes) {
    const tn_dtype dtype = j->src->dtype;
    const tn_typed_layer_kernels *kernels = tn_layer_kernels_for(dtype);
    const int64_t run = j->how->run, stride = j->how->groups * j->how->channels, n = t->channels;
    const int64_t block = tn_is_narrow(dtype) ? WIDENED_ROWS : BLOCK_ROWS;
    tn_cpu_cast(t->rounded, tn_compute_dtype(dtype), t->terms, TN_FLOAT64,
                (writes ? ARRAYS : 1) * j->pitch);
    if (!writes) memset(t->sums, 0, (size_t)count_sums(j) * sizeof *t->sums);
    for (int64_t row = t->begin; row < t->end; row += block) {
        const int64_t at = ((t->sample * run + row) * stride + t->first) * tn_itemsize(dtype);
        tn_pixels p = {j->src->data + at,
                       j->g ? j->g->data + at : NULL,
                       t->rounded,
                       tn_min(t->end - row, block),
                       n,
                       stride,
                       j->pitch};
        if (tn_is_narrow(dtype)) {
            float *g = j->g ? t->widened + WIDENED_ROWS * n : NULL;
            tn_cast_runs(t->widened, TN_FLOAT32, n, p.src, dtype, stride, p.rows, n);
            if (g) tn_cast_runs(g, TN_FLOAT32, n, p.g, dtype, stride, p.rows, n);
            p.src = t->widened, p.g = g, p.stride = n;
        }
        if (!writes) {
            kernels->channel_sums(t->sums, &p);
        } else if (!tn_is_narrow(dtype)) {
            kernels->channel_terms(j->dst->data + at, &p);
        } else {
            kernels->channel_terms(t->widened, &p);
            tn_cast_runs(j->dst->data + at, dtype, stride, t->widened, TN_FLOAT32, n, p.rows, n);
        }
    }
}

/* Of the group that starts at this channel of the tile. The drift is its mean, less its shift. */
static double variance_of(double *drift, const job *j, const tile *t, int64_t first) {
    const double count = (double)(j->how->channels * j->how->run);
    double plain = 0, squares = 0;
    for (int64_t c = first; c < first + j->how->channels; c++)
        plain += t->sums[PLAIN * j->pitch + c], squares += t->sums[SQUARES * j->pitch + c];
    *drift = plain / count;
    return squares / count - *drift * *drift;
}

/* Makes each group's shift its rounded mean. Returns whether any needed that. */
static bool shift_to_means(const job *j, const tile *t) {
    bool needed = false;
    for (int64_t first = 0; first < t->channels; first += j->how->channels) {
        double drift;
        const double variance = variance_of(&drift, j, t, first);
        if (!(4 * drift * drift > variance)) continue;
        needed = true;
        for (int64_t c = first; c < first + j->how->channels; c++)
            t->terms[SHIFTS * j->pitch + c] = j->src->dtype == TN_FLOAT64 ? drift : (float)drift;
    }
    return needed;
}

/* Sets one group's terms, and its part of the parameters' sums. False for a variance so far from 1
 * that a term could overflow or vanish. */
static bool set_terms(const job *j, const tile *t, int64_t first) {
    const tn_grouping *how = j->how;
    const int64_t end = first + how->channels, pitch = j->pitch;
    double drift, plain = 0, weighted = 0;
    const double spread = variance_of(&drift, j, t, first),
                 variance = (spread < 0 ? 0 : spread) + how->eps;
    if (!(variance > 0x1p-40 && variance < 0x1p40)) return false;
    const double scale = 1 / sqrt(variance), share = 1 / (double)(how->channels * how->run);
    for (int64_t c = first; j->g && c < end; c++) {
        const double sum = t->sums[SLOPES * pitch + c],
                     w = of_channel(how->weight, t->first + c, 1);
        t->sums[PRODUCTS * pitch + c] = (t->sums[PRODUCTS * pitch + c] - drift * sum) * scale;
        plain += w * sum, weighted += w * t->sums[PRODUCTS * pitch + c];
    }
    for (int64_t c = first; c < end; c++) {
        const double w = of_channel(how->weight, t->first + c, 1) * scale;
        const double factor = j->g ? -weighted * share / variance : w;
        const double offset =
            j->g ? -plain * share * scale : of_channel(how->bias, t->first + c, 0);
        t->terms[FACTORS * pitch + c] = factor;
        t->terms[OFFSETS * pitch + c] = offset - drift * factor;
        t->terms[WEIGHTS * pitch + c] = w;
    }
    return true;
}

/* From the tile's sums, its terms and its part of the parameters' sums. */
static void conclude(job *j, const tile *t) {
    const int64_t all = j->how->groups * j->how->channels;
    for (int64_t c = 0; c < t->channels; c += j->how->channels)
        if (!set_terms(j, t, c)) j->declined = true;
    for (int k = 0; j->sums && k < 2; k++) {
        const int64_t at = (k * j->how->samples + t->sample) * all + t->first;
        tn_cpu_cast(j->sums->data + at * tn_itemsize(j->sums->dtype), j->sums->dtype,
                    t->sums + (k ? SLOPES : PRODUCTS) * j->pitch, TN_FLOAT64, t->channels);
    }
}

/* Of all a sample's pixels, in the scratch memory of a slot. */
static tile tile_at(const job *j, int64_t index, int slot) {
    const int64_t room = ARRAYS * j->pitch, all = j->how->groups * j->how->channels;
    const int64_t width = j->groups * j->how->channels, first = index % j->tiles * width;
    double *arrays = (double *)tn_scratch_of(&j->scratch, slot);
    return (tile){.sample = index / j->tiles,
                  .first = first,
                  .channels = tn_min(width, all - first),
                  .end = j->how->run,
                  .sums = arrays,
                  .terms = arrays + room,
                  .rounded = arrays + 2 * room,
                  .widened = (float *)(arrays + 3 * room)};
}

static void clear_terms(const job *j, const tile *t) {
    memset(t->terms, 0, (size_t)(ARRAYS * j->pitch) * sizeof *t->terms);
}

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    for (int64_t item = begin; item < end && !j->declined; item++) {
        const tile t = tile_at(j, item, slot);
        clear_terms(j, &t);
        run_pass(j, &t, false);
        if (shift_to_means(j, &t)) run_pass(j, &t, false);
        conclude(j, &t);
        if (j->dst) run_pass(j, &t, true);
    }
}

/* A few large samples are cut into chunks of pixels, so that no two threads share a pixel's lines.
 * Each chunk has sums of its own, and those of a sample are added to its first's. */

static double *sums_of_chunk(const job *j, int64_t item) {
    return j->chunk_sums + item * ARRAYS * j->pitch;
}

static tile whole_sample(const job *j, int64_t sample) {
    tile t = tile_at(j, sample, 0);
    t.sums = sums_of_chunk(j, sample * j->chunks);
    t.terms = sums_of_chunk(j, j->how->samples * j->chunks + sample);
    return t;
}

static void run_chunks(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    for (int64_t item = begin; item < end; item++) {
        const int64_t chunk = item % j->chunks, run = j->how->run;
        tile t = tile_at(j, item / j->chunks, slot);
        t.begin = run * chunk / j->chunks, t.end = run * (chunk + 1) / j->chunks;
        t.sums = sums_of_chunk(j, item), t.terms = whole_sample(j, t.sample).terms;
        run_pass(j, &t, j->writes);
    }
}

static void sum_chunks(job *j, int threads) {
    const int64_t items = j->how->samples * j->chunks, count = count_sums(j);
    tn_parallel_for(items, threads, run_chunks, j);
    for (int64_t item = 0; item < items; item++) {
        double *sums = sums_of_chunk(j, item - item % j->chunks);
        if (item % j->chunks)
            tn_cpu_loop(TN_OP_add, TN_FLOAT64)(sums, (const void *[]){sums, sums_of_chunk(j, item)},
                                               count, 0);
    }
}

static tn_status run_by_chunks(job *j, int threads) {
    const int64_t samples = j->how->samples;
    tn_scratch shared;
    TN_TRY(tn_scratch_begin(&shared, samples * (j->chunks + 1) * ARRAYS * j->pitch * 8, 1));
    j->chunk_sums = (double *)shared.data, j->writes = false;
    tile whole[MANY_SAMPLES];
    for (int64_t s = 0; s < samples; s++) whole[s] = whole_sample(j, s), clear_terms(j, &whole[s]);
    sum_chunks(j, threads);
    bool shifted = false;
    for (int64_t s = 0; s < samples; s++) shifted |= shift_to_means(j, &whole[s]);
    if (shifted) sum_chunks(j, threads);
    for (int64_t s = 0; s < samples; s++) conclude(j, &whole[s]);
    j->writes = true;
    if (j->dst && !j->declined) tn_parallel_for(samples * j->chunks, threads, run_chunks, j);
    tn_scratch_end(&shared);
    return TN_OK;
}

tn_status tn_cpu_channels_last_norm(bool *done, tn_tensor *dst, tn_tensor *sums,
                                    const tn_tensor *src, const tn_tensor *g,
                                    const tn_grouping *how) {
    enum { WIDE_TILE = 512, NARROW_TILE = 32, WANTED_CHUNKS = 16, LEAST_PIXELS = 256 };
    job j;
    j.dst = dst, j.sums = sums, j.src = src, j.g = g, j.how = how;
    atomic_init(&j.declined, false);
    const bool many = how->samples >= MANY_SAMPLES;
    j.chunks =
        many ? 1 : tn_min(tn_ceil_div(WANTED_CHUNKS, how->samples), how->run / LEAST_PIXELS) & ~1;
    const bool by_chunks = j.chunks > 1;
    j.groups =
        by_chunks ? how->groups
                  : tn_min(tn_ceil_div(many ? WIDE_TILE : NARROW_TILE, how->channels), how->groups);
    while (j.groups < how->groups && j.groups * how->channels % TN_WIDEST_VECTOR &&
           j.groups * how->channels < WIDE_TILE / 2)
        j.groups++;
    j.tiles = tn_ceil_div(how->groups, j.groups);
    j.pitch = tn_round_up(j.groups * how->channels, TN_WIDEST_VECTOR);
    const int64_t items = how->samples * (by_chunks ? j.chunks : j.tiles);
    const int threads = tn_threads_for_items(items, (double)src->count * (g ? 0.4 : 0.2));
    const int64_t each = 3 * ARRAYS * 8 + (tn_is_narrow(src->dtype) ? 2 * WIDENED_ROWS * 4 : 0);
    TN_TRY(tn_scratch_begin(&j.scratch, j.pitch * each, threads));
    tn_status status = TN_OK;
    if (by_chunks)
        status = run_by_chunks(&j, threads);
    else
        tn_parallel_for(items, threads, run_tiles, &j);
    tn_scratch_end(&j.scratch);
    *done = !j.declined;
    return status;
}
