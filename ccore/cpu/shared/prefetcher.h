/* What this CPU's own prefetcher is good at. No result depends on it. */
#ifndef TN_CPU_PREFETCHER_H
#define TN_CPU_PREFETCHER_H

#include <stdbool.h>

typedef struct {
    /* So many streams at once, or more, lower the bandwidth. Fewer are faster than one. */
    int too_many_streams;
    /* From Zen 5 on: asking for some lines of a stream halves its speed. Asking for all helps. */
    bool wants_every_line;
} tn_prefetcher_traits;

extern tn_prefetcher_traits tn_prefetcher;

#endif
