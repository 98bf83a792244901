#define TN_GRID const
#include "cpu/quant/block_grids.h"
