/* Condensing tall matrices. The rows below the first n are cut into chunks, and a thread takes a
 * chunk a block at a time, folding each block into the chunk's triangle while it is in the cache.
 */
#include "cpu/lapack/tall.h"

#include <string.h>

#include "cpu/lapack/routines.h"
#include "cpu/map/move.h"
#include "cpu/shared/scratch.h"

enum {
    COLUMN_BYTES = 2048, /* The seven columns that a kernel works on fit the first cache. */
    STRIP = 48           /* The columns of a product that are transposed together. */
};

tn_tall_plan tn_tall_cut(tn_dtype dtype, int64_t m, int n) {
    const int64_t size = tn_itemsize(dtype), rows = m - n, most = COLUMN_BYTES / size;
    tn_tall_plan plan = {.dtype = dtype, .m = m, .n = n, .chunks = 1};
    /* Each chunk is work for a thread, and adds n rows that have to be factored again. */
    while ((16 * plan.chunks * plan.chunks - 10) * n <= rows && 2 * plan.chunks * most <= rows)
        plan.chunks *= 2;
    plan.blocks = tn_min(tn_ceil_div(rows, plan.chunks * most), rows / plan.chunks / n);
    plan.height = (int)tn_ceil_div(rows, plan.chunks * plan.blocks);
    plan.block_size = tn_row_block_size(size, plan.height, n);
    return plan;
}

typedef struct {
    const tn_tall_plan *plan;
    const tn_tensor *tall, *stack;
    char *reflectors;
    tn_scratch scratch;
} job;

/* A matrix's rows from `first` on. */
static tn_block rows_of(const tn_tensor *t, int64_t matrix, int64_t first) {
    const int64_t size = tn_itemsize(t->dtype), *strides = t->strides;
    return (tn_block){t->data + (matrix * strides[0] + first * strides[1]) * size,
                      strides[1] * size, strides[2] * size};
}

static int64_t first_row(const tn_tall_plan *p, int64_t block) {
    const int64_t blocks = p->chunks * p->blocks, rows = p->m - p->n;
    return p->n + block * (rows / blocks) + tn_min(block, rows % blocks);
}

/* Block k of an item, which is one chunk of one matrix. */
typedef struct {
    tn_row_block block; /* Among the reflectors, or where those are not kept, at `own`. */
    tn_block in_tall;
    int64_t rows;
} part;

static part part_at(const job *j, int64_t item, int64_t k, char *own) {
    const tn_tall_plan *p = j->plan;
    const int64_t size = tn_itemsize(p->dtype), index = item % p->chunks * p->blocks + k;
    const int64_t first = first_row(p, index), offset = (item * p->blocks + k) * p->block_size;
    char *data = j->reflectors ? j->reflectors + offset * size : own;
    return (part){tn_row_block_at(data, size, p->height, p->n, !k),
                  rows_of(j->tall, item / p->chunks, first), first_row(p, index + 1) - first};
}

static void condense_chunks(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_tall_plan *p = j->plan;
    const int64_t n = p->n, size = tn_itemsize(p->dtype), bytes = p->block_size * size;
    char *own = tn_scratch_of(&j->scratch, slot), *triangle = own + bytes;
    for (int64_t item = begin; item < end; item++) {
        const int64_t matrix = item / p->chunks, chunk = item % p->chunks;
        for (int64_t k = 0; k < p->blocks; k++) {
            const part at = part_at(j, item, k, own);
            const tn_block to = {at.block.vectors, size, at.block.stride * size};
            tn_cpu_move(to, at.in_tall, at.rows, n, size);
            for (int64_t c = 0; c < n; c++)
                memset(to.data + c * to.col_stride + at.rows * size, 0,
                       (size_t)((at.block.height - at.rows) * size));
            TN_ISA_PICK(tn_lapacks)->factor_block[size == 8](&at.block, triangle);
        }
        tn_cpu_move(rows_of(j->stack, matrix, n + chunk * n), (tn_block){triangle, size, n * size},
                    n, n, size);
        if (!chunk)
            tn_cpu_move(rows_of(j->stack, matrix, 0), rows_of(j->tall, matrix, 0), n, n, size);
    }
}

static void expand_chunks(void *context, int64_t begin, int64_t end, int slot) {
    const job *j = context;
    const tn_tall_plan *p = j->plan;
    const int64_t n = p->n, size = tn_itemsize(p->dtype), bytes = p->block_size * size;
    char *strip = tn_scratch_of(&j->scratch, slot), *top = strip + bytes;
    for (int64_t item = begin; item < end; item++) {
        const int64_t matrix = item / p->chunks, chunk = item % p->chunks;
        tn_cpu_move((tn_block){top, size, n * size}, rows_of(j->stack, matrix, n + chunk * n), n, n,
                    size);
        for (int64_t k = p->blocks - 1; k >= 0; k--) {
            const part at = part_at(j, item, k, NULL);
            tn_block to = at.in_tall;
            for (int64_t c = 0; c < n; c += STRIP, to.data += STRIP * to.col_stride) {
                const int count = (int)tn_min(STRIP, n - c);
                TN_ISA_PICK(tn_lapacks)
                    ->expand_block[size == 8](&at.block, strip, top + c * n * size, count);
                tn_cpu_move(to, (tn_block){strip, size, at.block.stride * size}, at.rows, count,
                            size);
            }
        }
        if (!chunk)
            tn_cpu_move(rows_of(j->tall, matrix, 0), rows_of(j->stack, matrix, 0), n, n, size);
    }
}

static tn_status run_chunks(tn_parallel_body body, const tn_tall_plan *p, const tn_tensor *tall,
                            const tn_tensor *stack, char *reflectors) {
    const int64_t size = tn_itemsize(p->dtype), items = tall->sizes[0] * p->chunks;
    const double work = (double)tall->count * (double)(size * (p->n + 10)) / 200;
    const int threads = (int)tn_min(tn_threads_for(work), items);
    job j;
    j.plan = p, j.tall = tall, j.stack = stack, j.reflectors = reflectors;
    TN_TRY(tn_scratch_begin(&j.scratch, (p->block_size + p->n * p->n) * size, threads));
    tn_parallel_for(items, threads, body, &j);
    tn_scratch_end(&j.scratch);
    return TN_OK;
}

tn_status tn_tall_condense(const tn_tall_plan *plan, tn_tensor *stack, char *reflectors,
                           const tn_tensor *tall) {
    return run_chunks(condense_chunks, plan, tall, stack, reflectors);
}

tn_status tn_tall_expand(const tn_tall_plan *plan, tn_tensor *tall, char *reflectors,
                         const tn_tensor *stack) {
    return run_chunks(expand_chunks, plan, tall, stack, reflectors);
}
