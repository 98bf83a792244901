#include "cpu/signal/signal_kernels.h"

const struct tn_signal_backend tn_cpu_signals = {tn_cpu_resample, tn_cpu_spectra};
