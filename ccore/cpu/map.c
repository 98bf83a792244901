/* Running a program over whole tensors: choosing the tiles, and sharing them among threads. */
#include "core/parallel.h"
#include "cpu/programs.h"
#include "cpu/tile.h"

/* A result this large would push itself out of the cache, so its stores go round it, which also
 * saves reading each line before it is written. */
enum { STREAM_FROM_BYTES = 24 << 20, STREAM_TILE_BYTES = 2048 };

typedef struct {
    tn_iter iter; /* The outputs, then the inputs. Tiles are cut from axes 0 and 1. */
    tn_tile_plan plan;
    int outputs;
    const int *results;
    bool streams;
    int64_t height, width, down, across; /* A tile's size, and how many there are each way. */
} job;

static void run_tiles(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *j = context;
    const tn_iter *iter = &j->iter;
    const tn_move_kernels *kernels = TN_ISA_PICK(tn_move);
    _Alignas(64) char arena[TN_ARENA_BYTES];
    tn_block blocks[TN_MAX_OPERANDS], values[TN_MAX_STEPS];
    int64_t col = 0, row = 0;
    if (begin) col = begin % j->across * j->width, row = begin / j->across % j->down * j->height;
    tn_cursor outer;
    tn_cursor_seek(&outer, iter, 2, begin ? begin / j->across / j->down : 0);

    for (int64_t tile = begin; tile < end; tile++) {
        const int64_t rows = tn_min(j->height, iter->sizes[1] - row);
        const int64_t cols = tn_min(j->width, iter->sizes[0] - col);
        for (int k = 0; k < iter->operands; k++) {
            const int64_t row_stride = iter->strides[1][k], col_stride = iter->strides[0][k];
            blocks[k] =
                (tn_block){iter->data[k] + outer.offset[k] + row * row_stride + col * col_stride,
                           row_stride, col_stride};
        }
        tn_tile_run(values, &j->plan, arena, blocks + j->outputs, blocks, rows, cols);
        for (int k = 0; k < j->outputs; k++) {
            const tn_block to = blocks[k], from = values[j->results[k]];
            const int64_t size = tn_itemsize(j->plan.program->steps[j->results[k]].dtype);
            if (from.data == to.data) continue;
            if (!j->streams || from.col_stride != size)
                tn_cpu_move(to, from, rows, cols, size);
            else if (to.row_stride == cols * size && from.row_stride == cols * size)
                kernels->stream(to.data, from.data, rows * cols * size);
            else
                for (int64_t r = 0; r < rows; r++)
                    kernels->stream(to.data + r * to.row_stride, from.data + r * from.row_stride,
                                    cols * size);
        }
        if ((col += j->width) < iter->sizes[0]) continue;
        col = 0;
        if ((row += j->height) < iter->sizes[1]) continue;
        row = 0;
        tn_cursor_next(&outer, iter);
    }
    if (j->streams) kernels->stream_fence();
}

/* Picks axis 1. If an operand runs faster along some other axis than along axis 0, it is that axis,
 * and the tiles are transposes; this returns true. */
static bool choose_rows(tn_iter *iter) {
    for (int k = 0; k < iter->operands; k++) {
        int fastest = 0;
        for (int d = 1; d < iter->ndim; d++)
            if (iter->strides[d][k] &&
                tn_abs(iter->strides[d][k]) < tn_abs(iter->strides[fastest][k]))
                fastest = d;
        if (!fastest) continue;
        tn_iter_move_axis(iter, 1, fastest);
        return true;
    }
    for (int d = 2; d < iter->ndim && iter->sizes[0] * iter->sizes[1] < 64; d++)
        if (iter->sizes[d] > 8 * iter->sizes[1]) tn_iter_move_axis(iter, 1, d);
    return false;
}

tn_status tn_cpu_map(const tn_program *program, int count, tn_tensor *const *outputs,
                     const int *results) {
    const tn_tensor *operands[TN_MAX_OPERANDS];
    const int total_operands = count + program->input_count;
    for (int k = 0; k < total_operands; k++)
        operands[k] = k < count ? outputs[k] : program->inputs[k - count];
    job j;
    tn_iter *iter = &j.iter;
    tn_iter_init(iter, program->ndim, program->sizes, TN_ALL_AXES, total_operands, operands);
    tn_iter_sort(iter);
    tn_iter_merge(iter, 2);
    const bool transposes = choose_rows(iter);
    const int64_t cols = iter->sizes[0], rows = iter->sizes[1], elements = outputs[0]->count;
    const int64_t itemsize = tn_itemsize(outputs[0]->dtype);

    tn_block layout[TN_MAX_OPERANDS];
    unsigned in_place = 0;
    j.streams = elements * itemsize >= STREAM_FROM_BYTES;
    for (int k = 0; k < total_operands; k++) {
        if (cols == 1) iter->strides[0][k] = k < count ? tn_itemsize(operands[k]->dtype) : 0;
        layout[k] = (tn_block){NULL, iter->strides[1][k], iter->strides[0][k]};
        if (k >= count)
            j.streams &= operands[k]->data != outputs[0]->data;
        else if (tn_tile_takes(layout[k], tn_itemsize(operands[k]->dtype), cols,
                               tn_tile_packs(rows, cols)))
            in_place |= 1u << k;
        else
            j.streams = false;
    }
    tn_tile_prepare(&j.plan, program, layout + count, rows, cols, count, results,
                    j.streams ? 0 : in_place);
    j.outputs = count;
    j.results = results;

    const int threads = tn_threads_for((double)elements * (j.plan.cost + (double)itemsize / 128));
    int64_t room = j.plan.capacity;
    if (threads > 1) room = tn_min(room, tn_max(elements / (8 * threads), 256));
    if (j.streams && !transposes) room = tn_min(room, STREAM_TILE_BYTES / itemsize);
    if (transposes) room = tn_min(room, 16384 / itemsize);
    const int64_t least_height =
        transposes && !j.plan.packed ? tn_min(rows, tn_min(64, room / 16)) : 1;
    j.width = tn_even_piece(cols, room / least_height);
    j.height = tn_even_piece(rows, room / j.width);
    j.across = tn_ceil_div(cols, j.width);
    j.down = tn_ceil_div(rows, j.height);
    tn_parallel_for(j.across * j.down * tn_iter_count(iter, 2), threads, run_tiles, &j);
    return TN_OK;
}

static void run_small(tn_op op, tn_dtype dtype, void *out, const void *const *in, int64_t n,
                      unsigned uniform) {
    tn_cpu_loop(op, dtype)(out, in, n, uniform);
}

const struct tn_program_backend tn_cpu_programs = {tn_cpu_map, tn_cpu_reduce, run_small};
