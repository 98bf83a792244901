#include "core/backend/quant_backend.h"

const struct tn_quant_backend tn_cuda_blocks = {NULL, NULL};
