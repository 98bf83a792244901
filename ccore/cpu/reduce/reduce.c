/* Folding a program's value over some axes.
 *
 * A tile spans one kept axis and one folded axis, and its rows run along whichever suits memory. A
 * group is the results that a tile's kept side covers. Where groups are too few to share out, the
 * folded range is cut into chunks, whose partial results are folded in order at the end. Tiles and
 * chunks depend on the shape and strides alone, so the bits do not depend on the threads. The
 * thread count decides only cuts that can change no result: of bools, and between whole rows.
 *
 * With one result and short rows, a tile is instead a stack of whole rows: it spans two folded
 * axes. */
#include <math.h>
#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"
#include "cpu/map/turning.h"
#include "cpu/reduce/job.h"
#include "cpu/shared/programs.h"
#include "cpu/shared/workspace.h"

enum { MOST_CHUNKS = TN_FOLD_HEIGHT, LEAST_ITEM_ELEMENTS = 16384, LONGEST_ROW = 8192 };
enum { TILE_BYTES = 16384, FETCHED_TILE_BYTES = 4096 };
enum { LONGEST_PACKED = 128 }; /* Shorter rows of a stack are copied together, and folded as one. */
enum { LEAST_FOR_SHORT_SUMS = 64 }; /* Fewer terms would gain nothing for the accuracy they lose. */

static tn_fold_kernel kernel_of(tn_fold fold, tn_dtype dtype, bool along) {
    tn_folder folder = TN_ISA_PICK(tn_folds)->of[dtype][fold];
    if (!(along ? folder.along : folder.across) && tn_is_complex(dtype))
        folder = tn_complex_folds[dtype - TN_COMPLEX64][fold];
    return along ? folder.along : folder.across;
}

static void set_identity(job *j) {
    const tn_dtype dtype = j->acc_dtype;
    const bool lowest = j->fold == TN_FOLD_MAX || j->fold == TN_FOLD_ARGMAX;
    if (j->fold >= TN_FOLD_MIN && tn_is_integer(dtype)) {
        const uint64_t bits = lowest ? (uint64_t)tn_integer_min(dtype) : tn_integer_max(dtype);
        tn_cpu_cast(j->identity, dtype, &bits, TN_UINT64, 1);
    } else if (j->fold <= TN_FOLD_SQUARES) {
        j->identity[0] = j->identity[1] = 0;
    } else {
        const double worst = lowest ? -INFINITY : INFINITY;
        const double parts[2] = {j->fold == TN_FOLD_PRODUCT ? 1 : worst,
                                 j->fold == TN_FOLD_PRODUCT ? 0 : worst};
        tn_cpu_cast(j->identity, tn_real_dtype(dtype), parts, TN_FLOAT64, 1 + tn_is_complex(dtype));
    }
}

static void store(const job *j, char *out, tn_accumulators acc, int64_t count) {
    const tn_block to = {
        out, 0, count == 1 ? tn_itemsize(j->out_dtype) : j->kept.strides[0][j->kept.operands - 1]};
    store_rows(j, to, acc, count, 1, count);
}

/* Each operand's address at a group's first result; returns how many results it has. */
static int64_t locate_group(char **data, const job *j, int64_t group) {
    const tn_iter *kept = &j->kept;
    const int64_t run = group ? group / j->groups_in_axis : 0;
    const int64_t first = (group - run * j->groups_in_axis) * j->width;
    tn_cursor outer;
    tn_cursor_seek(&outer, kept, 1, run);
    for (int k = 0; k < kept->operands; k++)
        data[k] = kept->data[k] + outer.offset[k] + first * kept->strides[0][k];
    return tn_min(j->width, kept->sizes[0] - first);
}

static tn_block tile_of(const job *j, char *data, int operand) {
    const int64_t kept = j->kept.strides[0][operand], folded = j->folded.strides[0][operand];
    if (j->cut) return (tn_block){data, j->folded.strides[1][operand], folded};
    return j->along ? (tn_block){data, kept, folded} : (tn_block){data, folded, kept};
}

TN_INLINE void fold_tile(const job *j, tn_accumulators acc, tn_block value, int64_t rows,
                         int64_t cols, int64_t position) {
    const tn_fold_kernel kernel = j->kernel;
    if (value.col_stride || cols == 1) {
        kernel(acc, value.data, value.row_stride, rows, cols, position);
        return;
    }
    /* The value is broadcast along the rows; the kernels want it written out. */
    enum { PIECE = 256 };
    _Alignas(64) char piece[PIECE * 16];
    const int64_t size = tn_itemsize(j->plan.steps[j->result].dtype);
    for (int64_t r = 0; r < rows; r++) {
        fill(piece, value.data + r * value.row_stride, tn_min(cols, PIECE), size);
        for (int64_t c = 0; c < cols; c += PIECE) {
            const int64_t at = j->along ? r : c;
            kernel(accumulators_from(j, acc, at), piece, 0, 1, tn_min(PIECE, cols - c),
                   position + (j->along ? c : r));
        }
    }
}

static TN_NOINLINE void fold_stack(const job *j, tn_accumulators acc, tn_block value, int64_t rows,
                                   int64_t cols, int64_t position) {
    if (value.row_stride == cols * value.col_stride) cols *= rows, rows = 1;
    for (int64_t r = 0; r < rows; r++, value.data += value.row_stride)
        fold_tile(j, acc, value, 1, cols, position + r * cols);
}

static bool all_decided(const job *j, const char *values, int64_t count) {
    if (!*(const char *)j->identity) return !memchr(values, 0, (size_t)count);
    while (count && !values[count - 1]) count--;
    return !count;
}

static void fold_chunk(job *j, tn_tile *tile, tn_accumulators acc, char *const *data, int64_t count,
                       int64_t chunk) {
    const tn_iter *folded = &j->folded;
    const int inputs = folded->operands - 1;
    int64_t begin = 0, end = j->tiles, at = 0, run = 0;
    if (j->chunks > 1) {
        begin = chunk * j->tiles / j->chunks, end = (chunk + 1) * j->tiles / j->chunks;
        run = begin / j->tiles_in_axis, at = begin % j->tiles_in_axis * j->depth;
    }
    const int64_t length = folded->sizes[j->cut], each = j->cut ? folded->sizes[0] : 1;
    int64_t position = (run * length + at) * each;
    tn_cursor outer;
    tn_cursor_seek(&outer, folded, j->cut + 1, run);
    start(j, acc, count, position);
    for (int64_t left = end - begin; left; left--) {
        if (j->stops_early && atomic_load_explicit(&j->decided, memory_order_relaxed)) break;
        const int64_t depth = tn_min(j->depth, length - at);
        const int64_t rows = j->along && !j->cut ? count : depth;
        const int64_t cols = j->cut ? each : j->along ? depth : count;
        for (int k = 0; k < inputs; k++)
            tile->inputs[k].data = data[k] + outer.offset[k] + at * folded->strides[j->cut][k];
        if ((at += depth) == length) at = 0, tn_cursor_next(&outer, folded);
        tn_tile_run(tile, rows, cols);
        if (j->cut)
            fold_stack(j, acc, *tile->values[j->result], rows, cols, position);
        else
            fold_tile(j, acc, *tile->values[j->result], rows, cols, position);
        position += depth * each;
        if (j->stops_early && all_decided(j, acc.values, count)) {
            if (j->one_group && !(chunk && finds_position(j->fold)))
                atomic_store_explicit(&j->decided, true, memory_order_relaxed);
            break;
        }
    }
    settle(j, acc, count);
}

/* Items are numbered in the order of memory. So where a chunk is some rows, which several groups
 * share, those groups come first. */
static void fold_items(void *context, int64_t begin, int64_t end, int slot) {
    job *j = context;
    workspace *own = &j->spaces[slot];
    const tn_accumulators acc = {own->values, own->extra};
    tn_block blocks[TN_MAX_OPERANDS];
    char *data[TN_MAX_OPERANDS];
    for (int k = 0; k + 1 < j->kept.operands; k++) blocks[k] = tile_of(j, NULL, k);
    tn_tile_begin(&own->tile, &j->plan, blocks, NULL);
    const int64_t across = j->along ? 1 : j->groups_in_axis;
    for (int64_t item = begin; item < end; item++) {
        int64_t group = item, chunk = 0;
        if (j->chunks > 1)
            group = item / (across * j->chunks) * across + item % across,
            chunk = item / across % j->chunks;
        const int64_t count = locate_group(data, j, group);
        fold_chunk(j, &own->tile, acc, data, count, chunk);
        if (j->chunks == 1) {
            store(j, data[j->kept.operands - 1], acc, count);
            continue;
        }
        char *partial = j->partials + (group * j->chunks + chunk) * j->partial_bytes;
        memcpy(partial, acc.values, (size_t)(count * tn_itemsize(j->acc_dtype)));
        if (finds_position(j->fold))
            memcpy(partial + j->partial_bytes - 8 * j->width, acc.extra, (size_t)count * 8);
    }
}

static void fold_group(const job *j, tn_accumulators acc, int64_t group) {
    const tn_fold_kernel kernel =
        kernel_of(j->fold == TN_FOLD_SQUARES ? TN_FOLD_SUM : j->fold, j->acc_dtype, false);
    char *data[TN_MAX_OPERANDS];
    const int64_t count = locate_group(data, j, group);
    const char *partials = j->partials + group * j->chunks * j->partial_bytes;
    start(j, acc, count, 0);
    kernel(acc, partials, j->partial_bytes, j->chunks, count, 0);
    settle(j, acc, count);
    int64_t *extra = acc.extra;
    for (int64_t i = 0; finds_position(j->fold) && i < count; i++) /* From chunk to position. */
        extra[i] = ((const int64_t *)(partials + (extra[i] + 1) * j->partial_bytes))[i - j->width];
    store(j, data[j->kept.operands - 1], acc, count);
}

static void fold_partials(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_accumulators acc = {j->spaces[slot].values, j->spaces[slot].extra};
    for (int64_t group = begin; group < end; group++) fold_group(j, acc, group);
}

/* One result from contiguous elements, or a few strided ones, needs no tiles. The job is one cache
 * line, which is all that another thread waits for; so is each partial result, with its rounding
 * error at the middle. */

enum { LINE = 64, GATHERED_BYTES = 8192 };

typedef struct {
    _Alignas(LINE) tn_fold_kernel kernel;
    const char *data;
    char *partials;
    int64_t count, chunk;
    int32_t size, block;
    double identity[2];
} flat_job;

static void fold_flat_chunks(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const flat_job *f = context;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        _Alignas(LINE) char values[LINE] = {0}, errors[LINE] = {0};
        memcpy(values, f->identity, sizeof f->identity);
        const int64_t last = tn_min((chunk + 1) * f->chunk, f->count);
        for (int64_t i = chunk * f->chunk; i < last; i += f->block)
            f->kernel((tn_accumulators){values, errors}, f->data + i * f->size, 0, 1,
                      tn_min(f->block, last - i), 0);
        memcpy(f->partials + chunk * LINE, values, LINE / 2);
        memcpy(f->partials + chunk * LINE + LINE / 2, errors, LINE / 2);
    }
}

static TN_NOINLINE bool try_flat(job *j, const tn_program *program) {
    const tn_step *step = &program->steps[j->result];
    const int64_t count = j->folded.sizes[0], size = tn_itemsize(step->dtype);
    if (step->kind != TN_STEP_INPUT || !j->along || finds_position(j->fold) || j->stops_early ||
        tn_iter_count(&j->kept, 0) != 1 || j->folded.ndim != 1)
        return false;
    _Alignas(LINE) char partials[MOST_CHUNKS * LINE], gathered[GATHERED_BYTES];
    tn_block x = {j->folded.data[step->args[0]], 0, j->folded.strides[0][step->args[0]]};
    if (x.col_stride != size) {
        if (count * size > GATHERED_BYTES) return false;
        tn_cpu_move((tn_block){gathered, 0, size}, x, 1, count, size);
        x.data = gathered;
    }
    const int64_t chunks = tn_min(tn_ceil_div(count, 2 * LEAST_ITEM_ELEMENTS) * 2, MOST_CHUNKS);
    flat_job f = {.kernel = j->kernel,
                  .data = x.data,
                  .partials = partials,
                  .count = count,
                  .chunk = count <= LEAST_ITEM_ELEMENTS
                               ? count
                               : tn_round_up(tn_ceil_div(count, chunks), 128),
                  .size = (int32_t)size,
                  .block = size >= 8 ? LONGEST_ROW : 16 * LONGEST_ROW};
    memcpy(f.identity, j->identity, sizeof f.identity);
    j->chunks = tn_ceil_div(count, f.chunk);
    const double each = j->keeps_up ? (double)size / 80
                                    : tn_access_cost(size) + (double)tn_itemsize(j->acc_dtype) / 96;
    tn_parallel_for(j->chunks, tn_threads_for_pass(count * size, (double)count * each),
                    fold_flat_chunks, &f);
    for (char *p = partials; p < partials + j->chunks * LINE; p += LINE)
        settle(j, (tn_accumulators){p, p + LINE / 2}, 1);
    j->partials = partials;
    j->partial_bytes = LINE;
    j->width = j->groups_in_axis = 1;
    _Alignas(LINE) char total[LINE], error[LINE];
    if (j->chunks > 1)
        fold_group(j, (tn_accumulators){total, error}, 0);
    else
        store(j, j->kept.data[j->kept.operands - 1], (tn_accumulators){partials, NULL}, 1);
    return true;
}

static void bring_longest_first(tn_iter *iter) {
    for (int d = 1; d < iter->ndim; d++)
        if (iter->sizes[d] > iter->sizes[0]) tn_iter_move_axis(iter, 0, d);
}

static int largest_input(const tn_program *program) {
    int lead = 0;
    for (int k = 1; k < program->input_count; k++)
        if (program->inputs[k]->count > program->inputs[lead]->count) lead = k;
    return lead;
}

static bool is_better_stacked(const job *j, const tn_program *program) {
    enum { LONGEST_STACKED = 1024, LONGEST_CROSSED = 8 };
    const tn_iter *folded = &j->folded;
    if (tn_iter_count(&j->kept, 0) > 1 || folded->ndim < 2 || folded->sizes[0] > LONGEST_STACKED ||
        folded->sizes[0] * folded->sizes[1] < 256)
        return false;
    if (program->input_count < 2) {
        if (!finds_position(j->fold)) return folded->sizes[0] < LONGEST_PACKED;
        return folded->sizes[0] < TN_SHORT_ROW ||
               folded->strides[0][0] != tn_itemsize(program->inputs[0]->dtype);
    }
    if (finds_position(j->fold)) return true;
    /* An input that does not run along very short rows is quicker to read down them. */
    for (int k = 0; folded->sizes[0] <= LONGEST_CROSSED && k < program->input_count; k++)
        if (folded->strides[1][k] &&
            folded->strides[0][k] != tn_itemsize(program->inputs[k]->dtype))
            return false;
    return true;
}

/* Rows run along the axis on which the largest input is faster, unless that one is short. Returns
 * whether they cross memory for that reason. */
static bool choose_direction(job *j, const tn_program *program, int lead) {
    j->cut = is_better_stacked(j, program);
    j->along = true;
    if (j->cut) return false;
    if (j->kept.sizes[0] * j->folded.sizes[0] < 64) {
        bring_longest_first(&j->kept);
        if (!finds_position(j->fold)) bring_longest_first(&j->folded);
    }
    const int64_t kept = tn_abs(j->kept.strides[0][lead]),
                  folded = tn_abs(j->folded.strides[0][lead]);
    j->along = !kept || (folded && folded <= kept);
    /* Positions in so few columns would wait for each other, row after row. */
    const bool is_narrow = j->kept.sizes[0] <= (tn_itemsize(j->acc_dtype) < 8 ? 24 : 12);
    const bool crosses =
        j->along ? j->folded.sizes[0] < tn_min(TN_SHORT_ROW, j->kept.sizes[0])
                 : finds_position(j->fold) && is_narrow && j->folded.sizes[0] > 4 * TN_SHORT_ROW;
    j->along ^= crosses;
    return crosses;
}

static bool is_any_or_all(const tn_program *program, int result, tn_fold fold, tn_dtype out_dtype) {
    const tn_step *step = &program->steps[result];
    return step->kind == TN_STEP_CAST && step->dtype == TN_UINT8 && out_dtype == TN_BOOL &&
           program->steps[step->args[0]].dtype == TN_BOOL && !finds_position(fold);
}

/* Whether integers that are cast for a sum are better summed as they are. A float64 sum, as of a
 * mean, must then be too short to wrap. A few rows or columns are quicker to cast. */
static bool sums_as_integers(const job *j, tn_dtype from, tn_dtype to) {
    if (tn_itemsize(from) == 8 || (!j->along && (j->kept.sizes[0] < 8 || j->folded.sizes[0] < 4)))
        return false;
    return to == TN_INT64 || (to == TN_FLOAT64 && tn_iter_count(&j->folded, 0) <= INT32_MAX);
}

/* A kernel takes the values before their last cast, if it can give the same result from them. */
static void choose_kernel(job *j, const tn_program *program) {
    const tn_step *step = &program->steps[j->result];
    j->kernel = kernel_of(j->fold, step->dtype, j->along);
    if (step->kind != TN_STEP_CAST) return;
    const tn_dtype from = program->steps[step->args[0]].dtype;
    if (j->fold == TN_FOLD_SUM && !tn_is_inexact(from)) {
        if (!sums_as_integers(j, from, step->dtype)) return;
        j->kernel = kernel_of(j->fold, from, j->along), j->result = step->args[0];
        j->acc_dtype = TN_INT64, j->keeps_errors = false;
    } else if (j->fold == TN_FOLD_SUM || (j->fold == TN_FOLD_PRODUCT && from == TN_FLOAT32) ||
               (j->fold == TN_FOLD_SQUARES && from == TN_COMPLEX64)) {
        const tn_dtype wide = tn_dtype_promote(from, TN_FLOAT64);
        const tn_fold_kernel kernel = kernel_of(j->fold, from, j->along);
        const bool exact = step->dtype == wide || (tn_is_narrow(from) && step->dtype == TN_FLOAT32);
        if (kernel && exact) j->kernel = kernel, j->result = step->args[0];
    } else if (is_any_or_all(program, j->result, j->fold, j->out_dtype)) {
        j->result = step->args[0];
        j->stops_early = true;
    } else if (from == TN_BOOL && step->dtype == TN_UINT8 && finds_position(j->fold) && j->along) {
        j->result = step->args[0];
        j->kernel = kernel_of(j->fold, TN_BOOL, true);
        j->stops_early = true;
    }
}

/* Only where the result is no wider than the values. A sum of squares is wider here, but it goes
 * into a norm that is not. */
static void shorten_sums(job *j, tn_dtype values) {
    const bool is_narrowed = values == TN_FLOAT32 && tn_is_narrow(j->out_dtype);
    if (j->fold > TN_FOLD_SQUARES ||
        (j->fold == TN_FOLD_SUM && j->out_dtype != values && !is_narrowed) ||
        tn_iter_count(&j->folded, 0) < LEAST_FOR_SHORT_SUMS)
        return;
    const tn_folder *folder = &TN_ISA_PICK(tn_folds)->short_sums[values][j->fold];
    const tn_fold_kernel kernel = j->along ? folder->along : folder->across;
    if (kernel) j->kernel = kernel, j->keeps_up = tn_itemsize(values) >= 4;
}

/* With no partial sums to join, only the kernels of float64 values have rounding errors to keep. */
static void spare_errors(job *j, tn_dtype values) {
    j->keeps_errors &= tn_real_dtype(values) == TN_FLOAT64;
}

static void count_tiles(job *j) {
    j->groups_in_axis = tn_ceil_div(j->kept.sizes[0], j->width);
    j->tiles_in_axis = tn_ceil_div(j->folded.sizes[j->cut], j->depth);
    j->tiles = j->tiles_in_axis * tn_iter_count(&j->folded, j->cut + 1);
}

static void choose_tiles(job *j, bool crosses) {
    const int64_t kept = j->kept.sizes[0], folded = j->folded.sizes[0];
    const int64_t widest = tn_min(TN_FOLD_WIDTH, VALUE_BYTES / tn_itemsize(j->acc_dtype));
    int64_t room = tn_min(j->plan.capacity, j->along ? LEAST_ITEM_ELEMENTS : INT32_MAX);
    if (j->plan.widest) room = tn_min(room, TILE_BYTES / j->plan.widest);
    if (j->along && j->plan.fetched) room = tn_min(room, FETCHED_TILE_BYTES / j->plan.widest);
    if (j->cut) {
        j->width = 1;
        j->depth = tn_even_piece(j->folded.sizes[1], tn_max(tn_min(room, LONGEST_ROW) / folded, 1));
    } else if (j->along) {
        /* A kernel that waits only for memory does best on long rows, and many at once. */
        const bool is_long = j->keeps_up && j->plan.capacity == INT32_MAX && !crosses;
        const int64_t deepest = crosses ? tn_max(room / kept, TN_SHORT_ROW) : room;
        j->depth = tn_even_piece(folded, is_long ? 4 * LONGEST_ROW : tn_min(LONGEST_ROW, deepest));
        const int64_t many = is_long ? tn_min(kept / 64, 16 * room / j->depth) : 0;
        j->width = tn_min(kept, tn_min(widest, tn_max(tn_max(room / j->depth, many), 1)));
    } else {
        const int64_t least_depth = tn_min(folded, crosses ? TN_SHORT_ROW : j->plan.widest ? 8 : 1);
        j->width = tn_even_piece(kept, tn_min(widest, tn_max(room / least_depth, TN_SHORT_ROW)));
        const int64_t deepest = finds_position(j->fold) ? 0 : LEAST_ITEM_ELEMENTS / j->width;
        j->depth = tn_min(folded, tn_min(tn_max(deepest & ~7, TN_FOLD_HEIGHT), room / j->width));
    }
    count_tiles(j);
}

/* A few chunks are made alike, and as many as threads can share. */
static void choose_chunks(job *j, int64_t groups, int64_t terms) {
    /* Shorter chunks pay where nothing else would give a second thread work. */
    const int64_t least_terms =
        groups == 1 && terms < 256 && terms * j->width >= 1 << 17 ? 64 : 128;
    const int64_t worthwhile =
        tn_min(terms / least_terms, terms / tn_ceil_div(LEAST_ITEM_ELEMENTS, j->width));
    const int64_t most = MOST_CHUNKS / groups;
    j->chunks = tn_max(1, tn_min(tn_min(most, j->tiles), worthwhile));
    if (j->chunks == 1) return;
    j->chunks = tn_shareable(j->chunks) <= most ? tn_shareable(j->chunks) : j->chunks & ~1;
    if (!j->along && j->tiles == j->tiles_in_axis && j->depth >= TN_FOLD_HEIGHT) {
        const int64_t depth = tn_ceil_div(terms, tn_round_up(j->tiles, j->chunks));
        j->depth = tn_min(j->depth, tn_round_up(depth, 8));
        count_tiles(j);
    }
    j->chunks = tn_min(j->chunks, j->tiles);
}

/* A row that is folded whole gives the same bits in any group, so these groups can suit the
 * threads. Returns how many there are. */
static int64_t even_out_groups(job *j, int threads) {
    const int64_t runs = tn_iter_count(&j->kept, 1);
    if (threads > 1 && j->along && runs < 4 * threads) {
        j->width = tn_ceil_div(j->kept.sizes[0], tn_round_up(j->groups_in_axis, threads));
        count_tiles(j);
    }
    return j->groups_in_axis * runs;
}

static void plan_steps(job *j, const tn_program *program, bool crosses) {
    const int inputs = program->input_count;
    tn_block layout[TN_MAX_OPERANDS];
    for (int k = 0; k < inputs; k++) layout[k] = tile_of(j, NULL, k);
    const int64_t rows = j->along && !j->cut ? j->kept.sizes[0] : j->folded.sizes[j->cut];
    const int64_t cols = (j->along ? &j->folded : &j->kept)->sizes[0];
    /* The kernels take a row at a time, so only a stack or a step before them gains from packing.
     */
    const bool packed = (j->cut || program->steps[j->result].kind != TN_STEP_INPUT) &&
                        (tn_tile_packs(layout, inputs, rows, cols) ||
                         (j->cut && inputs == 1 && cols < LONGEST_PACKED));
    tn_tile_prepare(&j->plan, program,
                    &(tn_tiling){.layout = layout,
                                 .rows = rows,
                                 .cols = cols,
                                 .packed = packed,
                                 .narrow = crosses,
                                 .onward = j->along,
                                 .count = 1,
                                 .results = &j->result});
}

/* Only where the kernel takes the input's own values, with no step before it. */
static TN_NOINLINE bool suits_slabs(job *j, const tn_program *program) {
    const int result = j->result;
    const tn_dtype acc_dtype = j->acc_dtype;
    const bool keeps_errors = j->keeps_errors;
    j->along = false;
    choose_kernel(j, program);
    const tn_step *step = &program->steps[j->result];
    if (step->kind != TN_STEP_INPUT) {
        j->result = result, j->stops_early = false;
        j->acc_dtype = acc_dtype, j->keeps_errors = keeps_errors;
        return false;
    }
    shorten_sums(j, step->dtype);
    spare_errors(j, step->dtype);
    return true;
}

static tn_status reduce(const tn_program *program, int result, tn_axes axes, tn_fold fold,
                        double divisor, tn_tensor *output) {
    const tn_tensor *operands[TN_MAX_OPERANDS];
    const int inputs = program->input_count;
    for (int k = 0; k <= inputs; k++) operands[k] = k < inputs ? program->inputs[k] : output;
    job j;
    tn_iter_init(&j.kept, program->ndim, program->sizes, ~axes, inputs + 1, operands);
    tn_iter_init(&j.folded, program->ndim, program->sizes, axes, inputs + 1, operands);
    tn_iter_sort(&j.kept);
    if (!finds_position(fold)) tn_iter_sort(&j.folded);
    tn_iter_merge(&j.kept, 1);
    tn_iter_merge(&j.folded, 1);

    const tn_dtype dtype = program->steps[result].dtype;
    j.result = result;
    j.fold = fold;
    j.stops_early = false;
    j.keeps_up = (fold == TN_FOLD_MIN || fold == TN_FOLD_MAX) && dtype == TN_FLOAT32;
    atomic_init(&j.decided, false);
    j.acc_dtype = fold == TN_FOLD_SQUARES || (fold == TN_FOLD_SUM && dtype == TN_FLOAT32)
                      ? TN_FLOAT64
                      : dtype;
    j.keeps_errors = fold <= TN_FOLD_SQUARES && tn_is_inexact(j.acc_dtype);
    j.out_dtype = output->dtype;
    j.divisor = divisor;
    set_identity(&j);

    if (tn_is_small_slabs(&j, program) && suits_slabs(&j, program))
        return tn_fold_slabs(&j, tn_itemsize(program->inputs[0]->dtype));
    const int lead = largest_input(program);
    const bool crosses = choose_direction(&j, program, lead);
    if (tn_is_better_stored(&j, program, lead, crosses) &&
        !is_any_or_all(program, result, fold, output->dtype))
        return tn_reduce_stored(&j, program, lead, axes, output);
    choose_kernel(&j, program);
    shorten_sums(&j, program->steps[j.result].dtype);
    if (try_flat(&j, program)) return TN_OK;
    plan_steps(&j, program, crosses);
    if (j.cut && j.plan.capacity < j.folded.sizes[0]) j.cut = 0, plan_steps(&j, program, crosses);
    choose_tiles(&j, crosses);

    const int64_t groups = j.groups_in_axis * tn_iter_count(&j.kept, 1),
                  terms = tn_iter_count(&j.folded, 0);
    choose_chunks(&j, groups, terms);
    const int64_t count = output->count * terms;
    const double each = j.plan.cost + (double)tn_itemsize(dtype) / 96;
    const int threads = tn_threads_for_pass(tn_pass_bytes(program, count, 1), (double)count * each);
    TN_TRY(tn_workspace((void **)&j.spaces, (size_t)threads * sizeof *j.spaces));
    j.one_group = groups == 1 && j.chunks > 1; /* Or even_out_groups may yet make several. */
    if (j.stops_early && !j.one_group)         /* Each chunk reads a tile at least. */
        j.chunks = tn_min(j.chunks, tn_ceil_div(2 * threads, groups));
    /* Most are decided at once, and need no threads. */
    if (j.chunks > 1 && j.stops_early && j.one_group) {
        const int64_t chunks = j.chunks, tiles = j.tiles;
        j.chunks = j.tiles = 1;
        fold_items(&j, 0, 1, 0);
        if (j.decided) return TN_OK;
        j.chunks = chunks, j.tiles = tiles;
    }
    if (j.chunks == 1) {
        spare_errors(&j, program->steps[j.result].dtype);
        tn_parallel_for(even_out_groups(&j, threads), threads, fold_items, &j);
        return TN_OK;
    }

    tn_storage *scratch;
    j.partial_bytes =
        tn_round_up(j.width * (tn_itemsize(j.acc_dtype) + 8 * finds_position(fold)), 64);
    TN_TRY(tn_storage_new(&scratch, (size_t)(groups * j.chunks * j.partial_bytes), NULL));
    j.partials = scratch->data;
    tn_parallel_for(groups * j.chunks, threads, fold_items, &j);
    const int finishers = tn_threads_for((double)(output->count * j.chunks) / 4);
    tn_parallel_for(groups, (int)tn_min(finishers, threads), fold_partials, &j);
    tn_storage_release(scratch);
    return TN_OK;
}

static TN_NOINLINE tn_status reduce_several(const tn_program *program, int result, tn_axes axes,
                                            tn_fold fold, double divisor, tn_tensor *output) {
    const tn_tensor *lead = program->inputs[largest_input(program)];
    const unsigned crossing = tn_inputs_to_turn(program, lead);
    /* Tiles that run across the results span both axes, and can transpose. */
    if (!crossing || !tn_has_axis(axes, tn_fastest_axis(program, lead)))
        return reduce(program, result, axes, fold, divisor, output);
    tn_turned_program turned;
    if (output->count == 1 && is_any_or_all(program, result, fold, output->dtype)) {
        /* A corner often decides `any` or `all`, and then nothing is copied. */
        turned.program = *program;
        for (int d = 0; d < program->ndim; d++)
            turned.program.sizes[d] = tn_min(program->sizes[d], 32);
        TN_TRY(reduce(&turned.program, result, axes, fold, divisor, output));
        if (*output->data == (fold == TN_FOLD_MAX)) return TN_OK;
    }
    tn_status status = tn_turned_begin(&turned, program, crossing, lead);
    if (status == TN_OK) status = reduce(&turned.program, result, axes, fold, divisor, output);
    tn_turned_end(&turned);
    return status;
}

/* Whether tiles would be narrow, because the results do not lie as the input's kept axes do. */
static bool crosses_results(const tn_program *program, tn_axes axes, const tn_tensor *output) {
    enum { LEAST_RESULTS = 1024, WIDE_TILE = 128 };
    if (output->count < LEAST_RESULTS || program->input_count != 1) return false;
    const int axis = tn_fastest_axis(program, program->inputs[0]);
    return !tn_has_axis(axes, axis) && program->sizes[axis] < WIDE_TILE &&
           axis != tn_fastest_axis(program, output);
}

tn_status tn_cpu_reduce(const tn_program *program, int result, tn_axes axes, tn_fold fold,
                        double divisor, tn_tensor *output) {
    if (program->input_count > 1)
        return reduce_several(program, result, axes, fold, divisor, output);
    if (!crosses_results(program, axes, output))
        return reduce(program, result, axes, fold, divisor, output);
    tn_tensor *turned;
    TN_TRY(tn_new_in_order(&turned, output, program->inputs[0]));
    tn_status status = reduce(program, result, axes, fold, divisor, turned);
    if (status == TN_OK) status = tn_turn_into(output, turned);
    tn_tensor_release(turned);
    return status;
}
