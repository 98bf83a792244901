/* Splits quantised blocks among threads, and widens their float16 factors a batch at a time. */
#include "cpu/quant/dequantize.h"

#include <string.h>

#include "core/parallel.h"
#include "cpu/map/cast.h"

enum { BATCH = 64, STAGED = 1024 };

void tn_widen_blocks(char *y, tn_dtype dtype, const tn_block_type *type, const char *blocks,
                     int64_t count) {
    const int64_t batch = dtype == TN_FLOAT32 ? BATCH : STAGED / type->elements;
    while (count > 0) {
        const int64_t now = tn_min(batch, count);
        uint16_t halves[2 * BATCH];
        float factors[2 * BATCH], staged[STAGED];
        for (int64_t i = 0; i < now; i++) {
            memcpy(&halves[2 * i], blocks + i * type->bytes + type->scale_at, 2);
            memcpy(&halves[2 * i + 1], blocks + i * type->bytes + type->bias_at, 2);
        }
        tn_cpu_cast(factors, TN_FLOAT32, halves, TN_FLOAT16, 2 * now);
        TN_ISA_PICK(tn_block_kernels)
            ->decode[type->code](dtype == TN_FLOAT32 ? (float *)y : staged, (const uint8_t *)blocks,
                                 factors, now);
        if (dtype != TN_FLOAT32) tn_cpu_cast(y, dtype, staged, TN_FLOAT32, now * type->elements);
        y += now * type->elements * tn_itemsize(dtype);
        blocks += now * type->bytes;
        count -= now;
    }
}

typedef struct {
    tn_tensor *y;
    const tn_block_type *type;
    const char *blocks;
} job;

static void decode_range(void *context, int64_t begin, int64_t end, int slot) {
    (void)slot;
    const job *work = context;
    const tn_dtype dtype = work->y->dtype;
    tn_widen_blocks(work->y->data + begin * work->type->elements * tn_itemsize(dtype), dtype,
                    work->type, work->blocks + begin * work->type->bytes, end - begin);
}

tn_status tn_cpu_dequantize(tn_tensor *y, const tn_block_type *type, const tn_tensor *blocks) {
    job work = {y, type, blocks->data};
    tn_parallel_for(y->count / type->elements, tn_threads_for(0.2 * (double)y->count), decode_range,
                    &work);
    return TN_OK;
}
