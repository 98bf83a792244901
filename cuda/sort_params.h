// The parameters of the kernels of sort.cu and search.cu.
#pragma once
#include "teams_params.h"

enum {
    TN_SORT_STEPS = 9,    // Entries for each thread: odd, so that neighbours use different banks.
    TN_SORT_THREADS = 256 // The most in a block.
};

// How an element's bits become a key. A number is `sign` plus or minus its magnitude if `is_float`;
// magnitudes above `top` are NaN. Other keys stop at `top`, which is 1 for bool.
typedef struct {
    uint64_t sign, top;
    int is_float;
} tn_key_params;

// The sorted runs of a line. Each holds the first entries of `span` steps, and has room for `kept`.
typedef struct {
    void *entries;
    int64_t span, kept;
    int64_t total; // Entries in all runs of a line, of which the last may be short.
} tn_runs;

typedef struct {
    tn_teams teams;
    tn_key_params keys;
    const void *src;
    void *values;     // These two may be NULL.
    int64_t *indices; // They have `wanted` steps along the axis.
    int64_t length, inner, wanted;
    tn_runs from, to; // The last pass has no `to.entries`, and writes the results.
    int descending;
} tn_sort_params;

typedef struct {
    tn_key_params keys;
    int64_t *positions;
    const void *sorted, *wanted;
    int64_t length, count;
    int right;
} tn_search_params;
