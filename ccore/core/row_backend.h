/* A device's operations along one axis. */
#ifndef TN_CORE_ROW_BACKEND_H
#define TN_CORE_ROW_BACKEND_H

#include "core/tensor.h"

#endif
