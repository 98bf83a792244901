/* A device's matrix products. */
#ifndef TN_CORE_PRODUCT_BACKEND_H
#define TN_CORE_PRODUCT_BACKEND_H

#include "core/tensor.h"

#endif
