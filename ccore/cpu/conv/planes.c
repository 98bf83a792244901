/* A tile is a rectangle of one channel's output. The input under it is staged in planes, one for
 * each position within the stride, padded with zeros. Each tap then reads a plane from an offset.
 */
#include "cpu/conv/planes.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/conv/window.h"
#include "cpu/gemm/gemm.h"
#include "cpu/shared/scratch.h"

enum {
    STAGED_BYTES = 16 << 10,
    FETCHED_FROM_BYTES = 16 << 20, /* Smaller images are likely to be in the last cache. */
    LEAST_PIXELS = 48,
    MOST_COLS = 256,
    MOST_STRIDE = 2,
    MOST_TAPS = 32
};

typedef struct {
    const tn_convolution *c;
    const tn_gemm_kernels *gemm;
    int64_t size, channels;
    tn_cut cuts[2]; /* Of the output's rows and columns. */
    int64_t plane_bytes, staged_bytes;
    int64_t filter_bytes; /* A channel's weights, and after them its bias. */
    bool in_place;        /* Whether the kernel writes to y. */
    bool fetches;         /* Whether it asks for the next channel of x, as well as that of y. */
    void (*kernel)(const tn_plane_block *);
    tn_plane_block block; /* What all tiles have in common. */
    tn_scratch scratch;
} job;

/* The inputs beyond the last output's first, in a plane. */
static int64_t halo(const tn_convolution *c, int axis) {
    return (c->weight->sizes[3 + axis] - 1) / c->window.stride[axis];
}

bool tn_planes_pay(const tn_convolution *c) {
    const tn_tensor *w = c->weight, *y = c->y;
    if (w->sizes[1] != 1 || w->sizes[2] != 1 || tn_kind_of(c->compute) != TN_KIND_FLOAT ||
        c->x->strides[3] != 1 || y->strides[3] != 1)
        return false;
    for (int d = 0; d < 2; d++)
        if (c->window.dilation[d] != 1 || w->sizes[3 + d] > MOST_TAPS ||
            c->window.stride[d] > tn_min(MOST_STRIDE, w->sizes[3 + d]))
            return false;
    const int64_t lanes = TN_ISA_PICK(tn_planes)->vector_bytes / tn_itemsize(c->compute);
    const int64_t summed =
        tn_round_up(y->sizes[2], TN_PLANE_ROWS) * tn_round_up(y->sizes[3], lanes);
    const int64_t pixels = y->sizes[2] * y->sizes[3];
    return 4 * summed <= 7 * pixels &&
           pixels >= LEAST_PIXELS * c->window.stride[0] * c->window.stride[1];
}

static tn_matrix plane_of(const tn_tensor *t, int64_t image, int64_t row, int64_t col) {
    if (!t) return (tn_matrix){0};
    tn_matrix m = tn_matrix_at(tn_matrix_of(t, 2, 3), row, col);
    m.data += image * tn_byte_stride(t, 0);
    return m;
}

static tn_matrix at_channel(tn_matrix m, const tn_tensor *t, int64_t channel) {
    if (t) m.data += channel * tn_byte_stride(t, 1);
    return m;
}

/* The part of a plane that lies inside the image, for channel 0. */
typedef struct {
    tn_block to;
    tn_matrix from;
    int64_t rows, cols;
} part;

static int list_parts(part *parts, const job *j, int64_t image, const tn_range *outputs,
                      char *staged) {
    const tn_convolution *c = j->c;
    const int64_t *stride = c->window.stride;
    int count = 0;
    for (int64_t p = 0; p < stride[0] * stride[1]; p++) {
        const int64_t phase[] = {p / stride[1], p % stride[1]};
        tn_range inside[2];
        int64_t first[2];
        for (int d = 0; d < 2; d++) {
            const int64_t origin = outputs[d].first * stride[d] + phase[d] - c->window.padding[d];
            inside[d] =
                tn_inside(origin, stride[d], outputs[d].count + halo(c, d), c->x->sizes[2 + d]);
            first[d] = origin + inside[d].first * stride[d];
        }
        if (!inside[0].count || !inside[1].count) continue;
        const tn_block plane = {staged + p * j->plane_bytes, j->block.pitch, j->size};
        tn_matrix from = plane_of(c->x, image, first[0], first[1]);
        from.row_stride *= stride[0], from.col_stride *= stride[1];
        parts[count++] = (part){tn_block_at(plane, inside[0].first, inside[1].first), from,
                                inside[0].count, inside[1].count};
    }
    return count;
}

/* The channels [begin, end) over one rectangle. They all have the same padding. */
static void run_rectangle(const job *j, int64_t image, int64_t begin, int64_t end, char *staged) {
    const tn_convolution *c = j->c;
    tn_range outputs[2];
    for (int d = 1; d >= 0; d--)
        tn_cut_piece(&j->cuts[d], &image, &outputs[d].first, &outputs[d].count);
    /* What follows the padding starts a cache line, so that staging stores aligned vectors. */
    const int64_t padding = outputs[1].first ? 0 : c->window.padding[1] / c->window.stride[1];
    char *input = staged + (-padding * j->size & 63);
    part parts[MOST_STRIDE * MOST_STRIDE];
    const int part_count = list_parts(parts, j, image, outputs, input);
    memset(staged, 0, (size_t)j->staged_bytes);

    const tn_matrix y = plane_of(c->y, image, outputs[0].first, outputs[1].first);
    const tn_matrix residual = plane_of(c->residual, image, outputs[0].first, outputs[1].first);
    tn_gemm epilogue = {.scale = 1, .activation = c->activation, .compute = c->compute};
    tn_plane_block block = j->block;
    block.rows = outputs[0].count, block.cols = outputs[1].count;
    block.input = input;
    block.sums = (tn_block){staged + j->staged_bytes, block.cols * j->size, j->size};
    const bool flat = y.row_stride == block.cols * y.col_stride &&
                      residual.row_stride == block.cols * residual.col_stride;
    for (int64_t channel = begin; channel < end; channel++) {
        for (const part *p = parts; p < parts + part_count; p++)
            tn_gemm_stage(j->gemm, p->to, c->compute, at_channel(p->from, c->x, channel), p->rows,
                          p->cols);
        epilogue.c = at_channel(y, c->y, channel);
        epilogue.residual = at_channel(residual, c->residual, channel);
        if (j->in_place) block.sums = tn_block_of(epilogue.c);
        block.weights = j->block.weights + channel * j->filter_bytes;
        block.bias = block.weights + j->filter_bytes - j->size;
        const bool fetches = j->fetches && part_count;
        block.ahead[0] =
            fetches ? (uintptr_t)parts[0].from.data + (channel + 1) * tn_byte_stride(c->x, 1)
                    : (uintptr_t)input;
        block.ahead[1] = (uintptr_t)epilogue.c.data + tn_byte_stride(c->y, 1);
        j->kernel(&block);
        if (!j->in_place || c->residual || c->activation)
            tn_gemm_finish(&epilogue, block.sums, 0, 0, flat ? 1 : block.rows,
                           flat ? block.rows * block.cols : block.cols);
    }
}

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const int64_t each = j->channels;
    for (int64_t rectangle = begin / each; rectangle * each < end; rectangle++)
        run_rectangle(j, rectangle, tn_max(begin - rectangle * each, 0),
                      tn_min(end - rectangle * each, each), tn_scratch_of(&j->scratch, slot));
}

static void cut_tiles(job *j, int64_t lanes) {
    const tn_convolution *c = j->c;
    const int64_t planes = c->window.stride[0] * c->window.stride[1];
    j->cuts[1] = tn_cut_evenly(c->y->sizes[3], lanes, MOST_COLS);
    const int64_t cols = tn_max(tn_cut_start(&j->cuts[1], 1), lanes);
    j->block.pitch = tn_round_up(cols + halo(c, 1), lanes) * j->size;
    const int64_t most = STAGED_BYTES / (planes * j->block.pitch) - halo(c, 0);
    j->cuts[0] = tn_cut_evenly(c->y->sizes[2], TN_PLANE_ROWS, tn_max(most, 2 * TN_PLANE_ROWS));
    const int64_t rows = tn_round_up(tn_cut_start(&j->cuts[0], 1), TN_PLANE_ROWS) + halo(c, 0);
    j->plane_bytes =
        tn_round_up(rows * j->block.pitch, 64) + 64; /* Staging writes whole vectors. */
    j->staged_bytes = planes * j->plane_bytes + 64;
}

static void list_posts(job *j, tn_post *post) {
    const tn_convolution *c = j->c;
    const int64_t *stride = c->window.stride, *taps = c->weight->sizes + 3;
    j->block.posts = post;
    j->block.weight_step = stride[0] * taps[1] * j->size;
    for (int64_t phase = 0; phase < stride[0]; phase++) {
        const tn_cut down =
            tn_cut_evenly(tn_ceil_div(taps[0] - phase, stride[0]), 1, TN_LONGEST_POST);
        for (int64_t piece = 0; piece < down.pieces; piece++) {
            const int64_t top = tn_cut_start(&down, piece);
            for (int64_t v = 0; v < taps[1]; v++)
                *post++ = (tn_post){(phase * stride[1] + v % stride[1]) * j->plane_bytes +
                                        top * j->block.pitch + v / stride[1] * j->size,
                                    ((top * stride[0] + phase) * taps[1] + v) * j->size,
                                    tn_cut_start(&down, piece + 1) - top};
        }
    }
    j->block.post_count = post - j->block.posts;
}

static void lay_out_filters(job *j, char *table) {
    const tn_convolution *c = j->c;
    const tn_tensor *w = c->weight;
    const tn_block rows = {table, j->filter_bytes, j->size};
    j->block.weights = table;
    memset(table, 0, (size_t)(j->channels * j->filter_bytes));
    tn_block from = tn_block_of(tn_matrix_of(w, 0, 4));
    const bool flat = tn_byte_stride(w, 3) == w->sizes[4] * from.col_stride;
    const int64_t taps = w->sizes[3] * w->sizes[4], run = flat ? taps : w->sizes[4];
    for (int64_t tap = 0; tap < taps; tap += run)
        tn_cpu_convert(tn_block_at(rows, 0, tap), c->compute,
                       (tn_block){from.data + tap / run * tn_byte_stride(w, 3), from.row_stride,
                                  from.col_stride},
                       w->dtype, j->channels, run);
    if (c->bias)
        tn_cpu_convert(tn_block_at(rows, 0, taps), c->compute,
                       tn_block_of(tn_matrix_of(c->bias, 0, -1)), c->bias->dtype, j->channels, 1);
}

tn_status tn_planes_convolve(const tn_convolution *c) {
    const tn_plane_kernels *kernels = TN_ISA_PICK(tn_planes);
    const int64_t taps = c->weight->sizes[3] * c->weight->sizes[4];
    job j;
    j.c = c;
    j.gemm = tn_gemm_kernels_for(c->compute);
    j.size = tn_itemsize(c->compute);
    j.channels = c->weight->sizes[0];
    j.filter_bytes = (taps + 1) * j.size;
    j.in_place = tn_writes_as(c->y->dtype, c->compute);
    j.fetches = (c->x->count + c->y->count) * j.size >= FETCHED_FROM_BYTES;
    j.kernel = j.size == 4 ? kernels->single : kernels->double_;
    j.block = (tn_plane_block){.slides = c->weight->sizes[3] == 3 && c->weight->sizes[4] == 3 &&
                                         c->window.stride[0] == 1 && c->window.stride[1] == 1};
    cut_tiles(&j, kernels->vector_bytes / j.size);
    const int64_t tiles = c->y->sizes[0] * j.cuts[0].pieces * j.cuts[1].pieces * j.channels;
    const double each = (double)(taps + 8) * (double)j.size / 400;
    const int threads = (int)tn_min(tn_threads_for((double)c->y->count * each), tiles);
    const int64_t sums = tn_cut_start(&j.cuts[0], 1) * tn_cut_start(&j.cuts[1], 1) * j.size;
    const int64_t post_bytes = taps * (int64_t)sizeof(tn_post);

    tn_scratch table;
    TN_TRY(tn_scratch_begin(&table, post_bytes + j.channels * j.filter_bytes, 1));
    const tn_status status = tn_scratch_begin(&j.scratch, j.staged_bytes + sums, threads);
    if (status == TN_OK) {
        list_posts(&j, (tn_post *)tn_scratch_of(&table, 0));
        lay_out_filters(&j, tn_scratch_of(&table, 0) + post_bytes);
        tn_parallel_for(tiles, threads, run_tiles, &j);
        tn_scratch_end(&j.scratch);
    }
    tn_scratch_end(&table);
    return status;
}
