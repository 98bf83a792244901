/* What transforms of one length work out beforehand. Small tables are kept for the next call. */
#ifndef TN_CPU_FOURIER_TABLES_H
#define TN_CPU_FOURIER_TABLES_H

#include "cpu/signal/signal_kernels.h"

/* Tables for the task, which are the caller's alone until it gives them back. */
tn_status tn_fourier_tables_take(tn_fourier_tables **out, const tn_spectra *task);
void tn_fourier_tables_give_back(tn_fourier_tables *tables);

#endif
