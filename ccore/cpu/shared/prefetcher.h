/* What this CPU's own prefetcher is good at. No result depends on it. */
#ifndef TN_CPU_PREFETCHER_H
#define TN_CPU_PREFETCHER_H

#include <stdbool.h>

typedef struct {
    /* AMD's: a stream for each lane of a vector is too many, and halves the bandwidth. */
    bool follows_few_streams;
    /* From Zen 5 on: it stays ahead of a few streams alone, and help costs up to a third. */
    bool needs_no_help;
} tn_prefetcher_traits;

extern tn_prefetcher_traits tn_prefetcher;

#endif
