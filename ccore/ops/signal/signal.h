/* Resampling, and the spectra of frames. */
#ifndef TN_OPS_SIGNAL_H
#define TN_OPS_SIGNAL_H

#include "core/backend/signal_backend.h"

/* x is (batch, channels, ...), with a stretch for each of one to three further axes. The result has
 * its channels side by side if x has. */
TN_PACKAGE_API tn_status tn_resample(tn_tensor **out, const tn_tensor *x, int count,
                                     const tn_stretch *axes, bool transposed, tn_dtype dtype);

/* Whether the functions below take frames of this length on t's device. */
TN_PACKAGE_API bool tn_has_spectra(const tn_tensor *t, int64_t length);

/* Writes the task's y, which is apart from x. */
TN_PACKAGE_API tn_status tn_transform_frames(const tn_spectra *task);

/* TN_RFFT and its transpose, with spectra as (signals, frequencies, frames). Each gives a new
 * tensor. The window may be NULL. */
TN_PACKAGE_API tn_status tn_frames_to_spectra(tn_tensor **out, const tn_tensor *frames,
                                              const tn_tensor *window);
TN_PACKAGE_API tn_status tn_spectra_to_frames(tn_tensor **out, const tn_tensor *spectra,
                                              int64_t length);

#endif
