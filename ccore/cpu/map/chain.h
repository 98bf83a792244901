/* A chain runs some steps of a program together, a few vectors at a time. Floats pass from step to
 * step in registers, and loading, computing and storing overlap. A step that has no link of its own
 * calls its loop. The results have the bits that the loops give. */
#ifndef TN_CPU_CHAIN_H
#define TN_CPU_CHAIN_H

#include "core/program.h"
#include "cpu/map/links.h"
#include "cpu/map/move.h"

enum { TN_CHAIN_LINKS = 256, TN_CHAIN_PLACES = 64, TN_CHAIN_SCRATCH_BYTES = 16384 };

/* What a chain is told of each step, as a bit set. */
enum {
    TN_ROLE_LINKED = 1,  /* The chain computes it. Every step that uses it is linked too. */
    TN_ROLE_RESULT = 2,  /* It is to be stored, */
    TN_ROLE_STREAMS = 4, /* and round the cache. */
    TN_ROLE_UNIFORM = 8, /* It is the same along a row. */
    TN_ROLE_FETCHED = 16 /* It is read from far away. */
};

typedef struct {
    const tn_link_kernels *kernels;
    int calls;          /* The steps that call a loop or a cast. */
    int outer, scratch; /* How many places are a step's block, and how many follow them. */
    bool repeats;       /* Whether a row's last turn may go over elements that are done already. */
    int streamed;       /* A place whose stores go round the cache, or -1. */
    struct {
        uint8_t step, size; /* The size is 0 where the place holds one value. */
        bool written;
        uint16_t offset; /* Of its turn in the scratch memory. */
    } places[TN_CHAIN_PLACES];
    tn_link links[TN_CHAIN_LINKS];
} tn_chain;

/* Returns false if these steps cannot be a chain. */
bool tn_chain_prepare(tn_chain *chain, const tn_step *steps, int count, const uint8_t *roles);

/* `values` has, by step, the blocks of the chain's operands and results. */
void tn_chain_run(const tn_chain *chain, const tn_block *const *values, int64_t rows, int64_t cols,
                  char *scratch);

#endif
