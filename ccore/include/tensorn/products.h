/* Matrix products and every layer that is built on them. */
#ifndef TENSORN_PRODUCTS_H
#define TENSORN_PRODUCTS_H

#include "tensorn/conv.h"
#include "tensorn/gemm.h"

#endif
