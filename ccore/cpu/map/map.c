/* Running a program over whole tensors: choosing the tiles, and sharing them among threads. */
#include "core/parallel.h"
#include "cpu/map/gapped.h"
#include "cpu/map/tile.h"
#include "cpu/map/turning.h"
#include "cpu/shared/prefetcher.h"
#include "cpu/shared/programs.h"
#include "cpu/shared/workspace.h"

/* Of one value in a tile: several fit in the first-level cache, and each call outlasts its cost. */
enum { VALUE_BYTES = 4096, TRANSPOSE_BYTES = 16384 };
enum { MOST_WOVEN = 64, WOVEN_BYTES = 16384 };

typedef struct {
    tn_iter iter; /* The outputs, then the inputs. Tiles are cut from axes 0 and 1. */
    tn_tile_plan plan;
    int outputs;
    const int *results;
    tn_tile *tiles; /* By slot. */
    bool streams;
    int64_t height, width; /* A tile's size. */
    /* Tiles follow each other in lines, along axis `onward`. Threads share the lines by the grain,
     * which is finer than a tile, and each cuts tiles from its own share. */
    int onward;
    int64_t grain, grains_in_line, lines_in_slab;
    /* Short axes from 2 on may lie within the rows in memory. This many tiles along them are done
     * in turn, before the next ones down, so that each cache line is visited once. */
    int64_t woven;
} job;

/* The ends of a ragged row go through the cache, and hold up the streamed stores between them. */
static bool streams_by_rows(tn_block to, int64_t row_bytes) {
    enum { LEAST_RAGGED = 512 };
    return row_bytes >= LEAST_RAGGED ||
           ((uintptr_t)to.data | (uintptr_t)(to.row_stride | row_bytes)) % 64 == 0;
}

static void write_out(const job *j, tn_block to, tn_block from, int64_t rows, int64_t cols,
                      int64_t size) {
    const tn_move_kernels *kernels = TN_ISA_PICK(tn_move);
    const bool is_one_run = to.row_stride == cols * size && from.row_stride == cols * size;
    if (!j->streams || from.col_stride != size || !(is_one_run || streams_by_rows(to, cols * size)))
        tn_cpu_move(to, from, rows, cols, size);
    else if (is_one_run)
        kernels->stream(to.data, from.data, rows * cols * size);
    else
        for (int64_t r = 0; r < rows; r++)
            kernels->stream(to.data + r * to.row_stride, from.data + r * from.row_stride,
                            cols * size);
}

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_iter *iter = &j->iter;
    const int64_t *col_strides = iter->strides[0], *row_strides = iter->strides[1];
    int64_t col = 0, row = 0, slab = 0;
    if (begin) {
        const int64_t line = begin / j->grains_in_line, at = begin % j->grains_in_line * j->grain;
        col = j->onward ? 0 : at, row = j->onward ? at : line % j->lines_in_slab * j->height;
        slab = line / j->lines_in_slab;
    }
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 2, slab * j->woven);
    tn_block blocks[TN_MAX_OPERANDS];
    tn_tile *tile = &j->tiles[slot];
    tn_tile_begin(tile, &j->plan, blocks + j->outputs, blocks);

    const int64_t padding = j->grains_in_line * j->grain - iter->sizes[j->onward];
    for (int64_t left = (end - begin) * j->grain, turn = 0; left;) {
        int64_t rows = tn_min(j->height, iter->sizes[1] - row);
        int64_t cols = tn_min(j->width, iter->sizes[0] - col);
        const int64_t length =
            j->onward ? (rows = tn_min(rows, left)) : (cols = tn_min(cols, left));
        for (int k = 0; k < iter->operands; k++)
            blocks[k] = (tn_block){iter->data[k] + outer.offset[k] + row * row_strides[k] +
                                       col * col_strides[k],
                                   row_strides[k], col_strides[k]};
        if (++turn < j->woven) {
            tn_cursor_next(&outer, iter);
        } else {
            turn = 0;
            if ((col += cols) == iter->sizes[0]) col = 0, row += rows;
            left -= length + ((j->onward ? row == iter->sizes[1] : !col) ? padding : 0);
            if (row == iter->sizes[1])
                row = 0, slab++, tn_cursor_next(&outer, iter);
            else if (j->woven > 1)
                tn_cursor_seek(&outer, iter, 2, slab * j->woven);
        }
        tn_tile_run(tile, rows, cols);
        for (int k = 0; k < j->outputs; k++) {
            const tn_block *value = tile->values[j->results[k]];
            if (value->data == blocks[k].data) continue;
            write_out(j, blocks[k], *value, rows, cols,
                      tn_itemsize(j->plan.steps[j->results[k]].dtype));
        }
    }
    if (j->streams) TN_ISA_PICK(tn_move)->stream_fence();
}

/* Picks axis 1. If an operand runs faster along some other axis than along axis 0, it is that axis,
 * and the tiles are transposes; this returns true. A far longer axis beats one of tiny tiles, and
 * the axes that it passes are woven in. */
static bool choose_rows(tn_iter *iter, int64_t *woven) {
    int fastest = 0;
    for (int k = 0; k < iter->operands && !fastest; k++)
        for (int d = 1; d < iter->ndim; d++)
            if (iter->strides[d][k] &&
                tn_abs(iter->strides[d][k]) < tn_abs(iter->strides[fastest][k]))
                fastest = d;
    if (fastest) tn_iter_move_axis(iter, 1, fastest);
    const int64_t tiny = !fastest ? 64 : iter->sizes[1] < 8 ? 32 : 0;
    *woven = 1;
    for (int d = 2; d < iter->ndim && iter->sizes[0] * iter->sizes[1] < tiny; d++) {
        if (iter->sizes[d] <= 8 * iter->sizes[1]) continue;
        tn_iter_move_axis(iter, 1, d);
        const int64_t passed = tn_iter_count(iter, 2) / tn_iter_count(iter, d + 1);
        *woven = passed <= MOST_WOVEN ? passed : 1;
    }
    return fastest;
}

/* Turns round the axes that the first output runs back along, so that it is written in place. */
static void run_forwards(tn_iter *iter) {
    for (int d = 0; d < iter->ndim; d++) {
        if (iter->strides[d][0] >= 0) continue;
        for (int k = 0; k < iter->operands; k++) {
            iter->data[k] += (iter->sizes[d] - 1) * iter->strides[d][k];
            iter->strides[d][k] = -iter->strides[d][k];
        }
    }
}

/* For each element of the first output, with the gaps that share its cache lines. Whatever fills
 * those gaps, as the other pieces of a join do, is then shared among the threads alike. */
static int64_t bytes_touched(const tn_iter *iter, int64_t itemsize) {
    const int64_t cols = iter->sizes[0], step = tn_min(iter->strides[0][0], 64);
    if (iter->sizes[1] == 1 || cols >= 64) return tn_max(step, itemsize);
    return tn_max(tn_min(iter->strides[1][0], cols * step + 128) / cols, itemsize);
}

/* Plans the steps and sizes the tiles. Returns the number of threads. */
static int cut_tiles(job *j, const tn_program *program, const tn_tiling *t, const tn_tensor *output,
                     int64_t footprint) {
    const int64_t itemsize = tn_itemsize(output->dtype);
    tn_tile_prepare(&j->plan, program, t);
    const int threads = tn_threads_for_pass(
        tn_pass_bytes(program, output->count, bytes_touched(&j->iter, itemsize)),
        (double)output->count * (j->plan.cost + tn_access_cost(itemsize)));
    int64_t room = j->plan.capacity;
    if (threads > 1) room = tn_min(room, tn_max(output->count / (8 * threads), 256));
    if (t->packed) room = tn_min(room, 2 * VALUE_BYTES / itemsize);
    if (t->narrow)
        room = tn_min(room, TRANSPOSE_BYTES / itemsize);
    else if (j->plan.widest || (j->streams && !j->plan.chained))
        room = tn_min(room, VALUE_BYTES / (j->plan.widest ? j->plan.widest : itemsize));
    /* With nothing fetched ahead, reading and streaming overlap only in short turns. */
    if (j->streams && !j->plan.chained && !t->narrow && tn_prefetcher.fetching == TN_FETCH_NONE)
        room = tn_min(room, VALUE_BYTES / 2 / itemsize);
    if (j->woven > 1) room = tn_min(room, tn_max(WOVEN_BYTES / itemsize / j->woven, 64 * t->cols));
    /* From memory, long runs of the widest values pay better than square tiles. */
    const int64_t widest = tn_max(itemsize, j->plan.widest);
    const int64_t square = footprint >= TN_MEMORY_BYTES ? tn_max(64 / widest, 16) : 64;
    const int64_t least_height =
        t->narrow && !t->packed ? tn_min(t->rows, tn_min(square, room / 16)) : 1;
    j->width = tn_even_piece(t->cols, tn_max(room / tn_max(least_height, 1), 1));
    j->height = tn_even_piece(t->rows, room / j->width);
    return threads;
}

/* Returns how many grains there are in all. */
static int64_t cut_grains(job *j, int threads) {
    enum { LEAST_PER_THREAD = 32 };
    const tn_iter *iter = &j->iter;
    j->onward = j->width == iter->sizes[0] && j->height > 1;
    j->lines_in_slab = j->onward ? 1 : tn_ceil_div(iter->sizes[1], j->height);
    const int64_t lines = j->lines_in_slab * (tn_iter_count(iter, 2) / j->woven);
    const int64_t length = iter->sizes[j->onward];
    j->grain = TN_LONGEST_TURN;
    while (threads > 1 && j->grain > 1 && j->grain * LEAST_PER_THREAD * threads > lines * length)
        j->grain /= 2;
    j->grains_in_line = tn_ceil_div(length, j->grain);
    return lines * j->grains_in_line;
}

/* Whether a chain would often do a part of a turn. Among streamed stores that costs a microsecond,
 * so such results are better buffered. */
static bool is_ragged(const job *j) {
    const int64_t run = j->plan.packed ? j->width * j->height : j->width;
    const int64_t cols = j->iter.sizes[0], row_stride = j->iter.strides[1][0];
    if (run >= TN_LONG_RUN && cols >= TN_LONG_RUN) return false;
    if (run % TN_LONGEST_TURN || (uintptr_t)j->iter.data[0] % 64) return true;
    return !j->plan.packed && cols < TN_LONG_RUN && (cols % TN_LONGEST_TURN || row_stride % 64);
}

static int count_steps(const tn_program *program) {
    int steps = 0;
    for (int i = 0; i < program->step_count; i++) steps += tn_step_arity(&program->steps[i]) > 0;
    return steps;
}

/* A result that would push itself out of the cache goes round it, which also saves reading each
 * line before it is written. Up to Zen 3 such stores are slow. Unless the pass transposes, or
 * copies a piece of a join, they pay only from twice the size, and not for one operation on ragged
 * rows. */
static bool pays_to_stream(const tn_program *program, const tn_tensor *output, int64_t footprint,
                           int64_t cols, bool transposes) {
    if (footprint < TN_MEMORY_BYTES) return false;
    const int steps = count_steps(program);
    if (tn_prefetcher.fetching != TN_FETCH_NONE || transposes || (!steps && !output->contiguous))
        return true;
    return footprint >= 2 * TN_MEMORY_BYTES &&
           (steps > 1 || cols >= TN_LONG_RUN || cols * tn_itemsize(output->dtype) % 64 == 0);
}

/* Whether a lone operation is quicker in a block loop than with its operands copied into packs. */
static bool goes_by_blocks(const tn_program *program, int result, const tn_block *layout,
                           int64_t cols) {
    const tn_step *step = &program->steps[result];
    const int64_t size = tn_itemsize(step->dtype);
    if (cols * size < 32 || step->kind != TN_STEP_OP || !tn_cpu_block_loop(step->op, step->dtype) ||
        tn_step_arity(&program->steps[step->args[0]]) ||
        tn_step_arity(&program->steps[step->args[1]]))
        return false;
    bool copies = false;
    for (const tn_block *b = layout; b <= layout + program->input_count; b++) {
        if (b->col_stride && b->col_stride != size) return false;
        copies |= b->row_stride && b->row_stride != cols * b->col_stride;
    }
    return copies;
}

static TN_NOINLINE tn_status map_in_tiles(const tn_program *program, int count,
                                          tn_tensor *const *outputs, const int *results) {
    const tn_tensor *operands[TN_MAX_OPERANDS];
    const int total_operands = count + program->input_count;
    for (int k = 0; k < total_operands; k++)
        operands[k] = k < count ? outputs[k] : program->inputs[k - count];
    job j;
    tn_iter *iter = &j.iter;
    tn_iter_init(iter, program->ndim, program->sizes, TN_ALL_AXES, total_operands, operands);
    run_forwards(iter);
    tn_iter_sort(iter);
    tn_iter_merge(iter, 2);
    const bool transposes = choose_rows(iter, &j.woven);
    if (count == 1 && !transposes &&
        tn_try_gapped(iter, program, results[0],
                      bytes_touched(iter, tn_itemsize(outputs[0]->dtype))))
        return TN_OK;
    const int64_t cols = iter->sizes[0], rows = iter->sizes[1];

    tn_block layout[TN_MAX_OPERANDS];
    int64_t footprint = 0;
    for (int k = 0; k < total_operands; k++) {
        if (cols == 1) iter->strides[0][k] = k < count ? tn_itemsize(operands[k]->dtype) : 0;
        layout[k] = (tn_block){NULL, iter->strides[1][k], iter->strides[0][k]};
        footprint += operands[k]->count * tn_itemsize(operands[k]->dtype);
    }
    const bool packed = tn_tile_packs(layout, total_operands, rows, cols) &&
                        !(count == 1 && goes_by_blocks(program, results[0], layout, cols));
    unsigned in_place = 0;
    bool overwrites = false; /* Only a lone output may be an input. */
    j.streams = pays_to_stream(program, outputs[0], footprint, cols, transposes);
    for (int k = 0; k < total_operands; k++) {
        if (k >= count)
            overwrites |= operands[k]->data == outputs[0]->data;
        else if (tn_tile_takes(layout[k], tn_itemsize(operands[k]->dtype), cols, packed))
            in_place |= 1u << k;
        else
            j.streams = false;
    }
    j.streams &= !overwrites;
    j.outputs = count;
    j.results = results;
    tn_tiling tiling = {.layout = layout + count,
                        .rows = rows,
                        .cols = cols,
                        .packed = packed,
                        .narrow = transposes,
                        .onward = true,
                        .count = count,
                        .results = results,
                        .in_place = in_place,
                        .overwrites = overwrites,
                        .streams = j.streams};
    int threads = cut_tiles(&j, program, &tiling, outputs[0], footprint);
    if (j.streams && j.plan.chained && is_ragged(&j)) {
        /* Buffering pays only for huge results, and not for those that are rounded. */
        j.streams = footprint >= 2 * TN_MEMORY_BYTES && !tn_is_narrow(outputs[0]->dtype);
        tiling.in_place = j.streams ? 0 : in_place, tiling.streams = false;
        threads = cut_tiles(&j, program, &tiling, outputs[0], footprint);
    }
    TN_TRY(tn_workspace((void **)&j.tiles, (size_t)threads * sizeof *j.tiles));
    tn_parallel_for(cut_grains(&j, threads), threads, run_tiles, &j);
    return TN_OK;
}

/* Each copy must spare a few steps their narrow tiles. */
static unsigned inputs_to_turn(const tn_program *program, const tn_tensor *output) {
    enum { STEPS_FOR_A_COPY = 3 };
    const int steps = count_steps(program);
    const unsigned inputs = steps < STEPS_FOR_A_COPY ? 0 : tn_inputs_to_turn(program, output);
    return steps < STEPS_FOR_A_COPY * __builtin_popcount(inputs) ? 0 : inputs;
}

static TN_NOINLINE tn_status map_turned(const tn_program *program, unsigned inputs, int count,
                                        tn_tensor *const *outputs, const int *results) {
    tn_turned_program turned;
    tn_status status = tn_turned_begin(&turned, program, inputs, outputs[0]);
    if (status == TN_OK) status = map_in_tiles(&turned.program, count, outputs, results);
    tn_turned_end(&turned);
    return status;
}

static TN_NOINLINE tn_status copy_by_planes(tn_tensor *output, const tn_tensor *input,
                                            const int *order) {
    tn_tensor *planes;
    TN_TRY(tn_tensor_new_beside(&planes, input, input->dtype, input->ndim, input->sizes, order));
    tn_status status = tn_turn_into(planes, input);
    if (status == TN_OK) status = tn_turn_into(output, planes);
    tn_tensor_release(planes);
    return status;
}

tn_status tn_cpu_map(const tn_program *program, int count, tn_tensor *const *outputs,
                     const int *results) {
    tn_status status;
    if (tn_cpu_map_flat(&status, program, count, outputs, results)) return status;
    int order[TN_MAX_DIMS];
    if (program->step_count == 1 && program->input_count == 1 && count == 1 &&
        tn_goes_by_planes(order, outputs[0], program->inputs[0]))
        return copy_by_planes(outputs[0], program->inputs[0], order);
    const unsigned crossing = inputs_to_turn(program, outputs[0]);
    return crossing ? map_turned(program, crossing, count, outputs, results)
                    : map_in_tiles(program, count, outputs, results);
}

const struct tn_program_backend tn_cpu_programs = {.map = tn_cpu_map,
                                                   .reduce = tn_cpu_reduce,
                                                   .flat = tn_cpu_flat,
                                                   .flat_narrow = tn_cpu_flat_narrow,
                                                   .small = tn_cpu_small,
                                                   .small_copy = tn_cpu_small_copy,
                                                   .small_fold = tn_cpu_small_fold,
                                                   .variance = tn_cpu_variance,
                                                   .interleave = tn_cpu_interleave};
