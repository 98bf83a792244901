/* The whole C interface. Names that end in an underscore are private. */
#ifndef TENSORN_H
#define TENSORN_H

#include "tensorn/apply.h"
#include "tensorn/ops.h"
#include "tensorn/products.h"
#include "tensorn/rows.h"

#endif
