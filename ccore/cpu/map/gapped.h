/* A lone operation of which several operands have gaps, as the columns of a table do. A block loop
 * takes them where they lie, which spares each a pass through a buffer. */
#ifndef TN_CPU_GAPPED_H
#define TN_CPU_GAPPED_H

#include "core/iter.h"
#include "core/program.h"

/* `iter` has the one output, then the inputs. Each element of the output touches so many bytes.
 * Returns false, having done nothing, for any other program. */
bool tn_try_gapped(const tn_iter *iter, const tn_program *program, int result, int64_t touched);

#endif
