"""The primitives behind sliding windows, `interpolate` and `stft`, and the kernel of `fft`."""

from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t

from tensorn._core.arguments cimport check, dtype_code
from tensorn._core.capi cimport (
    TN_COMPLEX64, TN_MAX_DIMS, release_gil, restore_gil, tn_check_shape, tn_dtype, tn_dtype_promote,
    tn_insert_axis, tn_real_dtype, tn_status, tn_tensor, tn_tensor_borrow, tn_tensor_new,
    tn_tensor_refresh,
)
from tensorn._core.dispatch cimport (
    VIEW, Call, Primitive, apply, as_destination, define, finish, operand_at, parameter_at,
)
from tensorn._core.handle cimport Handle, owned, readable, wrap


cdef extern from "ops/signal/signal.h" nogil:
    ctypedef struct tn_stretch:
        int64_t inputs, outputs
        double step
        int filter, aligned
    tn_status tn_resample(tn_tensor** out, const tn_tensor* x, int count, const tn_stretch* axes,
                          bint transposed, tn_dtype dtype)
    ctypedef enum tn_transform:
        TN_RFFT, TN_IRFFT
    ctypedef struct tn_spectra:
        const tn_tensor* x
        const tn_tensor* y
        tn_transform transform
        double scale
        const tn_tensor* window
        bint folds
    tn_status tn_transform_frames(const tn_spectra* task)
    bint tn_has_spectra(const tn_tensor* t, int64_t length)
    tn_status tn_frames_to_spectra(tn_tensor** out, const tn_tensor* frames,
                                   const tn_tensor* window)
    tn_status tn_spectra_to_frames(tn_tensor** out, const tn_tensor* spectra, int64_t length)


cdef object run_windows(Call* call):
    cdef const tn_tensor* x = operand_at(call, 0)
    cdef int axis = parameter_at(call, 0)
    cdef int64_t size = parameter_at(call, 1), step = parameter_at(call, 2)
    cdef tn_tensor view
    if x.ndim == TN_MAX_DIMS:
        raise ValueError(f"sliding_window_view: a tensor has at most {TN_MAX_DIMS} axes")
    if not (0 <= axis < x.ndim and 0 <= size <= x.sizes[axis] and step > 0):
        raise ValueError(f"sliding_window_view: no window of {size} fits along axis {axis}")
    tn_tensor_borrow(&view, x)
    tn_insert_axis(&view, x.ndim, size, x.strides[axis])
    view.sizes[axis] = (x.sizes[axis] - size) // step + 1
    view.strides[axis] *= step if view.sizes[axis] > 1 else 1
    view.writable = x.writable and parameter_at(call, 3)
    check(tn_check_shape("sliding_window_view", view.dtype, view.ndim, view.sizes))
    return owned(&view)


cdef object run_resample(Call* call):
    cdef const tn_tensor* x = operand_at(call, 0)
    cdef tuple stretches = parameter_at(call, 0)
    cdef bint transposed = parameter_at(call, 1)
    cdef tn_dtype dtype = dtype_code(parameter_at(call, 2), x.dtype)
    cdef tn_stretch axes[3]
    cdef int i, count = len(stretches)
    cdef double work = x.count
    for i in range(min(count, 3)):
        inputs, outputs, step, kind, aligned = stretches[i]
        axes[i] = tn_stretch(inputs, outputs, step, kind, aligned)
        work *= 1 + axes[i].outputs / max(<double>axes[i].inputs, 1.0)
    cdef PyThreadState* gil = release_gil(work)
    cdef tn_status status = tn_resample(&call.result, x, count, axes, transposed, dtype)
    restore_gil(gil)
    return finish(call, status)


cdef object run_spectra(Call* call):
    cdef const tn_tensor* frames = operand_at(call, 0)
    cdef const tn_tensor* window = operand_at(call, 1)
    cdef PyThreadState* gil = release_gil(frames.count)
    cdef tn_status status = tn_frames_to_spectra(&call.result, frames, window)
    restore_gil(gil)
    return finish(call, status)


cdef object run_spectra_transposed(Call* call):
    cdef const tn_tensor* x = operand_at(call, 0)
    cdef int64_t length = parameter_at(call, 0)
    cdef PyThreadState* gil = release_gil(2.0 * x.count)
    cdef tn_status status = tn_spectra_to_frames(&call.result, x, length)
    restore_gil(gil)
    return finish(call, status)


cdef Primitive WINDOWS = define("windows", run_windows, "x", "axis size step writable", VIEW)
cdef Primitive RESAMPLE = define("resample", run_resample, "x", "stretches transposed dtype")
cdef Primitive SPECTRA = define("spectra", run_spectra, "frames window?")
cdef Primitive TRANSPOSED = define("spectra_transposed", run_spectra_transposed, "x", "length")


def windows(x, axis, size, step, writable=False):
    """A view with a window at every `step` along an axis, and each one's elements along a last."""
    return apply(WINDOWS, (x,), (axis, size, step, writable), None)


def resample(x, stretches, transposed=False, dtype=None):
    """Each axis after the second times a matrix, which is given as the fields of a tn_stretch."""
    return apply(RESAMPLE, (x,), (stretches, transposed, dtype), None)


def has_spectra(Handle t not None, length):
    """Whether `spectra` takes frames of this length on the tensor's device."""
    return tn_has_spectra(readable(t), length)


cdef tn_transform named(str op) except *:
    return <tn_transform><int>("fft", "ifft", "rfft", "irfft").index(op)


def transform_frames(str op, y, Handle x not None, double scale):
    """Write the transforms of x's frames to y, as a tn_spectra says. This is no primitive."""
    cdef Handle target = as_destination(y)
    cdef tn_spectra task = tn_spectra(readable(x), target.ptr, named(op), scale, NULL, False)
    run_task(&task)


cdef int run_task(const tn_spectra* task) except -1:
    cdef PyThreadState* gil = release_gil(2.0 * task.x.count)
    cdef tn_status status = tn_transform_frames(task)
    restore_gil(gil)
    return check(status)


def transform_lines(str op, Handle x not None, int axis, int64_t outputs, double scale,
                    bint folds):
    """The transforms along an axis of a row-major tensor, which has the kernel's dtype and size."""
    cdef tn_transform code = named(op)
    cdef int i
    cdef tn_tensor frames[2]
    cdef tn_tensor* y
    cdef int64_t before = 1, after = 1
    tn_tensor_borrow(&frames[0], readable(x))
    if not (0 <= axis < frames[0].ndim and frames[0].contiguous):
        raise ValueError(f"{op}: the kernel needs an axis of a row-major tensor")
    cdef tn_dtype real = tn_real_dtype(x.ptr.dtype)
    frames[0].sizes[axis] = outputs
    check(tn_tensor_new(&y, real if code == TN_IRFFT else tn_dtype_promote(real, TN_COMPLEX64),
                        x.ptr.ndim, frames[0].sizes, NULL))
    cdef Handle result = wrap(y)
    for i in range(x.ptr.ndim):
        before *= x.ptr.sizes[i] if i < axis else 1
        after *= x.ptr.sizes[i] if i > axis else 1
    as_frames(&frames[0], x.ptr, before, x.ptr.sizes[axis], after)
    as_frames(&frames[1], y, before, y.sizes[axis], after)
    cdef tn_spectra task = tn_spectra(&frames[0], &frames[1], code, scale, NULL, folds)
    run_task(&task)
    return result


# A row-major tensor as (signals, frames, elements), with frames that are many and, if they can be,
# neighbours.
cdef void as_frames(tn_tensor* view, const tn_tensor* t, int64_t before, int64_t size,
                    int64_t after) noexcept:
    cdef int outer = after < min(before, 8)
    tn_tensor_borrow(view, t)
    view.ndim, view.sizes[2], view.strides[2] = 3, size, after
    view.sizes[outer], view.strides[outer] = before, size * after
    view.sizes[1 - outer], view.strides[1 - outer] = after, 1
    tn_tensor_refresh(view)


def spectra(frames, window=None):
    """`rfft(frames * window).mT`, of (signals, frames, length)."""
    return apply(SPECTRA, (frames, window), (), None)


def spectra_transposed(x, length):
    """`fft(x.mT, length).real`, which takes gradients back through `spectra`."""
    return apply(TRANSPOSED, (x,), (length,), None)
