/* Matrix products. `dst` is as in ops.h. */
#ifndef TENSORN_PRODUCTS_H
#define TENSORN_PRODUCTS_H

#include "tensorn/ops.h"

#endif
