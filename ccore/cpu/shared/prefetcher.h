/* What this CPU's own prefetcher is good at. No result depends on it. */
#ifndef TN_CPU_PREFETCHER_H
#define TN_CPU_PREFETCHER_H

/* Which lines of a stream from memory are worth asking for. */
typedef enum {
    TN_FETCH_SOME, /* One in a few keeps the hardware ahead; all slow it by a quarter. */
    TN_FETCH_ALL,  /* From Zen 5 on: asking for some halves a stream's speed. */
    TN_FETCH_NONE  /* Up to Zen 3: likewise, and asking for all gains nothing overall. */
} tn_fetching;

typedef struct {
    /* So many streams at once, or more, lower the bandwidth. Fewer are faster than one. */
    int too_many_streams;
    tn_fetching fetching;
} tn_prefetcher_traits;

extern tn_prefetcher_traits tn_prefetcher;

#endif
