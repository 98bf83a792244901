/* Operations that carry state along one axis and keep the shape. `dst` is as in ops.h. */
#ifndef TENSORN_ROWS_H
#define TENSORN_ROWS_H

#include "tensorn/ops.h"

#endif
