/* The one way that the library uses threads. */
#ifndef TN_CORE_PARALLEL_H
#define TN_CORE_PARALLEL_H

#include "core/common.h"
#include "tensorn/device.h"

TN_PACKAGE_API bool tn_has_openmp(void);

/* How many threads pay for work that takes one thread about this long. 1 inside a parallel body.
 * The loops that follow remember the figure: where the threads are asleep, or are losing their
 * cores to other work, the calling thread does all the shares of a short one. */
TN_PACKAGE_API int tn_threads_for(double nanoseconds);

/* Likewise for a pass from end to end over operands, the largest of which has so many bytes. Moving
 * them between the cores' caches costs more than most passes do. So the size decides, and all the
 * passes over a tensor share it alike, unless the work pays for the moving too. */
int tn_threads_for_pass(int64_t nbytes, double nanoseconds);

/* A count of pieces, from this one up, that the usual numbers of threads share evenly. It is for
 * cuts that decide a result's bits, and so must not follow the thread count. */
static inline int64_t tn_shareable(int64_t pieces) {
    return pieces <= 2 ? pieces : tn_round_up(pieces, 4);
}

/* Into how many shares the columns of `slabs` matrices are cut, for threads that each write down
 * some of them. With under a kilobyte of a row each, they would fetch one another's lines. */
static inline int64_t tn_column_shares(int threads, int64_t slabs, int64_t row_bytes) {
    return tn_min(tn_ceil_div(threads, slabs), tn_max(row_bytes / 1024, 1));
}

/* Does items [begin, end). `slot`, under the thread count asked for, is this thread's alone for the
 * whole loop: use it to index scratch memory. A body cannot fail, so allocate before the loop. */
typedef void (*tn_parallel_body)(void *context, int64_t begin, int64_t end, int slot);

/* Gives each thread a nearly even share of [0, count). The same share goes to the same thread on
 * every call, so it finds its data in its own cache. A long share comes in several calls, and a
 * thread that ends early helps with the others' last. With one thread this is a plain call. */
TN_PACKAGE_API void tn_parallel_for(int64_t count, int threads, tn_parallel_body body,
                                    void *context);

/* As tn_parallel_for, but threads take one item at a time: for long or uneven items. A lone
 * thread gets them all in one call. */
void tn_parallel_each(int64_t count, int threads, tn_parallel_body body, void *context);

#endif
