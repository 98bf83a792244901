/* Laying out a convolution's weights in panels: for one call, or once and in every useful form. */
#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/lanes.h"
#include "cpu/shared/scratch.h"

enum {
    SIZE = sizeof(float),
    CHUNK = 16,    /* Inputs that are gathered together. */
    FEW_TAPS = 16, /* Such filters are transposed for several inputs at once. */
    /* Tiles of 4 take four times the memory of the weights, which must pass through the cache. */
    MOST_FOR_TILES_OF_4 = 128 * 256,
};

typedef struct {
    const tn_tensor *weight;
    tn_filter_form form;
    int64_t width, taps; /* The first is of a panel's row, in bytes. */
    char *data;
    atomic_bool has_tiny;
    tn_scratch scratch;
} job;

static int64_t panel_outputs(void) { return TN_ISA_PICK(tn_lanes)->panel; }

static int64_t panels_of(const tn_tensor *w) {
    return tn_ceil_div(w->sizes[0] * w->sizes[1], panel_outputs());
}

static int64_t panel_bytes(const tn_tensor *w, tn_filter_form form) {
    const int64_t cells = tn_tile_cells(w, form);
    const int64_t rows =
        w->sizes[2] * (form >= TN_BY_TILES_OF_2 ? cells * cells : w->sizes[3] * w->sizes[4]);
    return rows / (form == TN_BY_PAIRS ? 2 : 1) * panel_outputs() * SIZE;
}

static int64_t form_bytes(const tn_tensor *w, tn_filter_form form) {
    return panels_of(w) * panel_bytes(w, form);
}

bool tn_filters_pair_up(const tn_tensor *w) {
    const tn_gemm like = {.m = 64,
                          .n = 64,
                          .k = w->sizes[2],
                          .a.dtype = w->dtype,
                          .b.dtype = w->dtype,
                          .compute = TN_FLOAT32};
    tn_gemm_plan plan;
    return w->sizes[2] % 2 == 0 && tn_gemm_plan_paired(&plan, &like, NULL);
}

tn_filter_form tn_packed_tiles(const tn_tensor *w) {
    const int64_t outputs = w->sizes[0] * w->sizes[1], inputs = w->sizes[2];
    if (w->sizes[3] != 3 || w->sizes[4] != 3 || tn_min(outputs, inputs) < 32) return TN_BY_TAPS;
    return outputs * inputs <= MOST_FOR_TILES_OF_4 ? TN_BY_TILES_OF_4 : TN_BY_TILES_OF_2;
}

/* Some inputs of filters that are evenly spaced, to rows whose strides are by tap and by input. */
static void gather_run(const job *j, tn_block to, char *from, int64_t by_output, int64_t outputs,
                       int64_t inputs, char *spare) {
    const tn_tensor *w = j->weight;
    int64_t step = 0;
    const bool even = j->taps > 1 && tn_steps_evenly(&step, w);
    if (even && j->taps > FEW_TAPS) {
        for (int64_t i = 0; i < inputs; i++)
            tn_cpu_convert((tn_block){to.data + i * to.col_stride, to.row_stride, SIZE}, TN_FLOAT32,
                           (tn_block){from + i * j->taps * step, step, by_output}, w->dtype,
                           j->taps, outputs);
        return;
    }
    if (even) {
        tn_cpu_convert((tn_block){spare, j->width, SIZE}, TN_FLOAT32,
                       (tn_block){from, step, by_output}, w->dtype, inputs * j->taps, outputs);
        for (int64_t tap = 0; tap < j->taps; tap++)
            tn_cpu_move((tn_block){to.data + tap * to.row_stride, to.col_stride, SIZE},
                        (tn_block){spare + tap * j->width, j->taps * j->width, SIZE}, inputs,
                        outputs, SIZE);
        return;
    }
    for (int64_t u = 0; u < w->sizes[3]; u++)
        for (int64_t v = 0; v < w->sizes[4]; v++, to.data += to.row_stride)
            tn_cpu_convert((tn_block){to.data, to.col_stride, SIZE}, TN_FLOAT32,
                           (tn_block){from + u * tn_byte_stride(w, 3) + v * tn_byte_stride(w, 4),
                                      tn_byte_stride(w, 2), by_output},
                           w->dtype, inputs, outputs);
}

static void gather(const job *j, tn_block to, int64_t panel, tn_range inputs, char *spare) {
    const tn_tensor *w = j->weight;
    const int64_t each = w->sizes[1], first = panel * j->width / SIZE;
    const int64_t end = tn_min(first + j->width / SIZE, w->sizes[0] * each);
    const int64_t by_group = tn_byte_stride(w, 0), by_output = tn_byte_stride(w, each > 1);
    const bool even = by_group == each * by_output;
    for (int64_t tap = 0; (end - first) * SIZE < j->width && tap < j->taps; tap++)
        memset(to.data + tap * to.row_stride, 0, (size_t)(inputs.count * j->width));
    for (int64_t output = first, count; output < end; output += count, to.data += count * SIZE) {
        count = even ? end - output : tn_min(each - output % each, end - output);
        gather_run(j, to,
                   w->data + output / each * by_group + output % each * by_output +
                       inputs.first * tn_byte_stride(w, 2),
                   by_output, count, inputs.count, spare);
    }
}

static void join_pairs(job *j, char *panel, tn_block taps, tn_range inputs) {
    const int64_t lanes = j->width / SIZE, pairs = j->weight->sizes[2] / 2;
    for (int64_t tap = 0; tap < j->taps; tap++) {
        uint32_t *const rows = (uint32_t *)panel + (tap * pairs + inputs.first / 2) * lanes;
        for (int64_t i = 0; i < inputs.count / 2; i++) {
            const uint32_t *even = (uint32_t *)tn_block_at(taps, tap, 2 * i).data;
#pragma omp simd
            for (int64_t k = 0; k < lanes; k++)
                rows[i * lanes + k] = even[k] >> 16 | (even[lanes + k] & 0xFFFF0000);
        }
        if (tn_gemm_kernels_for(TN_FLOAT32)
                ->has_tiny((tn_block){(char *)rows, 0, 2}, 1, inputs.count * lanes))
            j->has_tiny = true;
    }
}

static void lay_out_chunks(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    const int64_t all = j->weight->sizes[2], chunks = tn_ceil_div(all, CHUNK);
    char *spare = tn_scratch_of(&j->scratch, slot);
    const tn_block taps = {spare + tn_min(j->taps, FEW_TAPS) * CHUNK * j->width, CHUNK * j->width,
                           j->width};
    for (int64_t item = begin; item < end; item++) {
        const int64_t first = item % chunks * CHUNK;
        const tn_range inputs = {first, tn_min(all - first, CHUNK)};
        char *panel = j->data + item / chunks * panel_bytes(j->weight, j->form);
        const tn_block rows = {panel + first * j->width, all * j->width, j->width};
        gather(j, j->form == TN_BY_TAPS ? rows : taps, item / chunks, inputs, spare);
        if (j->form == TN_BY_PAIRS) join_pairs(j, panel, taps, inputs);
        if (j->form >= TN_BY_TILES_OF_2)
            tn_tile_transforms(j->weight, j->form)
                ->filters(rows.data, rows.row_stride, taps.data, taps.row_stride,
                          inputs.count * panel_outputs() / TN_ISA_PICK(tn_lanes)->lanes);
    }
}

static tn_status lay_out(char *data, bool *has_tiny, const tn_tensor *w, tn_filter_form form) {
    job j;
    j.weight = w, j.form = form, j.data = data;
    j.width = panel_outputs() * SIZE;
    j.taps = w->sizes[3] * w->sizes[4];
    atomic_init(&j.has_tiny, false);
    const int64_t items = panels_of(w) * tn_ceil_div(w->sizes[2], CHUNK);
    const int threads = (int)tn_min(tn_threads_for((double)w->count / 2), items);
    const int64_t rows = (tn_min(j.taps, FEW_TAPS) + (form == TN_BY_TAPS ? 0 : j.taps)) * CHUNK;
    TN_TRY(tn_scratch_begin(&j.scratch, rows * j.width, threads));
    tn_parallel_for(items, threads, lay_out_chunks, &j);
    tn_scratch_end(&j.scratch);
    *has_tiny = j.has_tiny;
    return TN_OK;
}

/* A pack holds its taps, then its tiles if it has any, and then its pairs if it has any. */
static int64_t place_in_pack(const tn_tensor *w, tn_filter_form form) {
    const tn_filter_form tiles = tn_packed_tiles(w);
    if (form == TN_BY_TAPS) return 0;
    return form_bytes(w, TN_BY_TAPS) + (form == TN_BY_PAIRS && tiles ? form_bytes(w, tiles) : 0);
}

tn_status tn_cpu_lay_out_filters(tn_tensor **out, const tn_tensor *w) {
    if (tn_compute_dtype(w->dtype) != TN_FLOAT32) return TN_OK;
    const tn_filter_form tiles = tn_packed_tiles(w);
    const bool pairs = tn_filters_pair_up(w);
    const int64_t unpaired = place_in_pack(w, TN_BY_PAIRS);
    const int64_t nbytes = unpaired + (pairs ? form_bytes(w, TN_BY_PAIRS) : 0);
    tn_tensor *laid;
    TN_TRY(tn_tensor_new_beside(&laid, w, TN_UINT8, 1, &nbytes, NULL));
    bool has_tiny;
    tn_status status = lay_out(laid->data, &has_tiny, w, TN_BY_TAPS);
    if (status == TN_OK && tiles)
        status = lay_out(laid->data + place_in_pack(w, tiles), &has_tiny, w, tiles);
    if (status == TN_OK && pairs)
        status = lay_out(laid->data + unpaired, &has_tiny, w, TN_BY_PAIRS);
    if (status != TN_OK) {
        tn_tensor_release(laid);
        return status;
    }
    if (has_tiny) laid->count = laid->sizes[0] = unpaired;
    *out = laid;
    return TN_OK;
}

tn_status tn_take_filters(tn_filters *out, const tn_convolution *c, tn_filter_form form) {
    const tn_tensor *w = c->weight;
    const int64_t bias_bytes = tn_round_up(panels_of(w) * panel_outputs() * SIZE, 64);
    TN_TRY(tn_storage_new(&out->storage, (size_t)(bias_bytes + (c->laid ? 0 : form_bytes(w, form))),
                          NULL));
    char *bias = memset(out->storage->data, 0, (size_t)bias_bytes);
    if (c->bias)
        tn_cpu_convert((tn_block){bias, 0, SIZE}, TN_FLOAT32,
                       tn_block_of(tn_matrix_of(c->bias, -1, 0)), c->bias->dtype, 1,
                       c->bias->count);
    out->bias = bias;
    out->panel_bytes = panel_bytes(w, form);
    if (c->laid) {
        const int64_t place = place_in_pack(w, form);
        out->data = place < c->laid->count ? c->laid->data + place : NULL;
        return TN_OK;
    }
    bool has_tiny = false;
    const tn_status status = lay_out(bias + bias_bytes, &has_tiny, w, form);
    out->data = has_tiny ? NULL : bias + bias_bytes;
    if (status != TN_OK) tn_storage_release(out->storage);
    return status;
}
