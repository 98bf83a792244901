/* The routes of attention. */
#ifndef TN_CUDA_ATTENTION_H
#define TN_CUDA_ATTENTION_H

#include "cuda/gemm/products.h"

/* All but the repeats. */
tn_attention_params tn_attention_params_of(const tn_attention_problem *problem);

typedef tn_status (*tn_attender)(const tn_attention_params *p, const void *plan);

/* Cuts the keys into about `parts` runs, each a multiple of `step`, and merges their results. */
tn_status tn_attend_in_runs(const tn_attention_params *p, int64_t parts, int64_t step,
                            tn_attender attend, const void *plan);

static inline tn_uses tn_attention_uses(tn_storage **storages, const tn_attention_params *p) {
    const tn_matrices *const all[] = {&p->out, &p->q, &p->k, &p->v, &p->mask};
    for (int i = 0; i < TN_BATCH_OPERANDS; i++) storages[i] = all[i]->storage;
    return (tn_uses){TN_BATCH_OPERANDS, storages};
}

bool tn_cores_can_attend(const tn_attention_params *p);
tn_status tn_attend_on_cores(const tn_attention_params *p);

#endif
