/* The CPU's convolution and pooling in the device table. */
#include "cpu/conv/window.h"

const struct tn_conv_backend tn_cpu_windows = {.convolve = tn_cpu_convolve, .pool = tn_cpu_pool};
