"""Rotary embeddings, dropout, group norm and cross-entropy; and the rows family's gradients."""

from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t, uint64_t

from tensorn._core.arguments cimport check, read_axis, read_choice, read_real
from tensorn._core.capi cimport (
    release_gil, restore_gil, tn_status, tn_tensor, tn_tensor_release,
)
from tensorn._core.dispatch cimport (
    OPEN_RESULT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
)
from tensorn._core.handle cimport Handle, as_result, wrap_pair

import operator

import numpy as np

from tensorn._core.layers.random import source_of


cdef extern from "ops/rows/layers.h" nogil:
    ctypedef bint flag "bool"
    ctypedef enum tn_loss_reduction:
        pass
    ctypedef struct tn_labelling:
        const tn_tensor* labels
        int64_t ignored
        double smoothing
        tn_loss_reduction reduction
    tn_status tn_rope(tn_tensor** out, const tn_tensor* src, const tn_tensor* positions,
                      const tn_tensor* frequencies, double base, bint interleaved, bint backwards)
    tn_status tn_dropout(tn_tensor** out, const tn_tensor* src, double p, uint64_t key,
                         uint64_t stream)
    tn_status tn_softmax_gradient(tn_tensor** out, const tn_tensor* y, const tn_tensor* g, int axis,
                                  bint log)
    tn_status tn_group_norm(tn_tensor** out, const tn_tensor* src, int64_t groups,
                            const tn_tensor* weight, const tn_tensor* bias, double eps)
    tn_status tn_norm_gradients(tn_tensor** out, const flag* wanted, const tn_tensor* src,
                                const tn_tensor* g, const tn_tensor* weight, int64_t groups,
                                bint centred, double eps)
    tn_status tn_cross_entropy(tn_tensor** out, tn_tensor** notes, const tn_tensor* logits,
                               tn_labelling how)
    tn_status tn_cross_entropy_gradient(tn_tensor** out, const tn_tensor* notes,
                                        const tn_tensor* logits, const tn_tensor* g,
                                        tn_labelling how)


cdef int64_t read_integer(object value, str op, str name) except? -1:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}") from None
    except OverflowError:
        raise ValueError(f"{op}: {name} is {value}, which does not fit 64 bits") from None


cdef object run_rope(Call* call):
    cdef double base = read_real(parameter_at(call, 0), "rope", "base")
    cdef bint interleaved = parameter_at(call, 1), backwards = parameter_at(call, 2)
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_rope(
        &call.result, src, operand_at(call, 1), operand_at(call, 2), base, interleaved, backwards
    )
    restore_gil(gil)
    return finish(call, status)


cdef object run_dropout(Call* call):
    cdef double p = read_real(parameter_at(call, 0), "dropout", "p")
    cdef uint64_t key = parameter_at(call, 1), stream = parameter_at(call, 2)
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_dropout(&call.result, src, p, key, stream)
    restore_gil(gil)
    return finish(call, status)


cdef object run_softmax_gradient(Call* call):
    cdef int axis = read_axis(parameter_at(call, 0), "softmax")
    cdef bint log = parameter_at(call, 1)
    cdef const tn_tensor* y = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(y.count)
    cdef tn_status status = tn_softmax_gradient(&call.result, y, operand_at(call, 1), axis, log)
    restore_gil(gil)
    return finish(call, status)


cdef object run_group_norm(Call* call):
    cdef double eps = read_real(parameter_at(call, 0), "group_norm", "eps")
    cdef int64_t groups = read_integer(parameter_at(call, 1), "group_norm", "num_groups")
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_group_norm(
        &call.result, src, groups, operand_at(call, 1), operand_at(call, 2), eps
    )
    restore_gil(gil)
    return finish(call, status)


cdef object run_norm_gradients(Call* call):
    cdef double eps = parameter_at(call, 0)
    cdef int64_t groups = parameter_at(call, 1)
    cdef bint centred = parameter_at(call, 2)
    cdef flag wanted[3]
    cdef tn_tensor* results[3]
    wanted[0], wanted[1], wanted[2] = parameter_at(call, 3)
    cdef const tn_tensor* src = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(src.count)
    cdef tn_status status = tn_norm_gradients(
        results, wanted, src, operand_at(call, 1), operand_at(call, 2), groups, centred, eps
    )
    restore_gil(gil)
    check(status)
    try:
        of_parameters = wrap_pair(results[1], results[2])
    except BaseException:
        tn_tensor_release(results[0])
        raise
    return (wrap_pair(results[0], NULL)[0], *of_parameters)


cdef int read_labelling(tn_labelling* how, const Call* call) except -1:
    how.labels = operand_at(call, 1)
    how.ignored = read_integer(parameter_at(call, 0), "cross_entropy", "ignore_index")
    how.smoothing = read_real(parameter_at(call, 1), "cross_entropy", "label_smoothing")
    how.reduction = <tn_loss_reduction>read_choice(
        parameter_at(call, 2), ("none", "mean", "sum"), "cross_entropy", "reduction"
    )
    return 0


# Gives the loss, and notes for the gradient's kernel.
cdef object run_cross_entropy(Call* call):
    cdef tn_labelling how
    read_labelling(&how, call)
    cdef const tn_tensor* logits = operand_at(call, 0)
    cdef tn_tensor* notes = NULL
    cdef PyThreadState* gil = release_gil(logits.count)
    cdef tn_status status = tn_cross_entropy(&call.result, &notes, logits, how)
    restore_gil(gil)
    check(status)
    cdef tuple results = wrap_pair(call.result, notes)
    as_result(<Handle>results[0])
    return results


cdef object run_cross_entropy_gradient(Call* call):
    cdef tn_labelling how
    read_labelling(&how, call)
    cdef const tn_tensor* logits = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(logits.count)
    cdef tn_status status = tn_cross_entropy_gradient(
        &call.result, operand_at(call, 2), logits, operand_at(call, 3), how
    )
    restore_gil(gil)
    return finish(call, status)


cdef str LABELLING = "ignore_index label_smoothing reduction"
cdef Primitive ROPE = define(
    "rope", run_rope, "x positions frequencies?", "base interleaved backwards"
)
cdef Primitive DROPOUT = define("dropout", run_dropout, "x", "p key stream")
cdef Primitive GROUP_NORM = define(
    "group_norm", run_group_norm, "x weight? bias?", "eps num_groups"
)
cdef Primitive CROSS_ENTROPY = define(
    "cross_entropy", run_cross_entropy, "logits labels", LABELLING, OPEN_RESULT
)
SOFTMAX_GRADIENT = define("softmax_gradient", run_softmax_gradient, "y g", "axis log")
NORM_GRADIENTS = define(
    "norm_gradients", run_norm_gradients, "x g weight?", "eps groups centred wanted", OPEN_RESULT
)
CROSS_ENTROPY_GRADIENT = define(
    "cross_entropy_gradient", run_cross_entropy_gradient, "logits labels notes g", LABELLING
)


def rope(x, positions, *, base=10000.0, interleaved=False, frequencies=None):
    """The rotary embedding of (..., length, width). `positions` broadcasts to (..., length).

    Pair i of a row turns by its position times `base ** (-2 * i / width)`, or times
    `frequencies[i]`. With n frequencies, the pair is elements i and n + i, or if `interleaved`, 2i
    and 2i + 1; those from 2n on stay as they are. Angles are computed in float64.
    """
    return apply(ROPE, (x, positions, frequencies), (base, interleaved, False), None)


# Philox's key, and the high half of its counter.
cdef tuple key_of(object rng):
    source = source_of(rng)
    if source is not None:
        return source.new_key()
    if isinstance(rng, np.integer):
        rng = int(rng)
    if type(rng) is int and 0 <= rng and not rng >> 128:
        return rng & 0xFFFFFFFFFFFFFFFF, rng >> 64
    try:
        return tuple(np.random.default_rng(rng).bit_generator.random_raw(2).tolist())
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"dropout: rng must be a seed of 0 or more, or a generator, not {rng!r:.60}"
        ) from None


def dropout(x, p=0.5, *, rng=None):
    """x with each element set to 0 with probability p, and the others divided by 1 - p.

    `rng` is a generator, ours or NumPy's, which gives a new mask on each call, or a seed, which
    gives the same one. The mask is the same on any device and with any number of threads.
    """
    return apply(DROPOUT, (x,), (p, *key_of(rng)), None)


def group_norm(x, num_groups, weight=None, bias=None, eps=1e-5):
    """Normalises each sample of (samples, channels, ...) within each group of its channels.

    `weight` and `bias` have an element for each channel. The result has the float dtype of x.
    """
    return apply(GROUP_NORM, (x, weight, bias), (eps, num_groups), None)


def cross_entropy(logits, labels, *, ignore_index=-100, label_smoothing=0.0, reduction="mean"):
    """The negative log-softmax of (..., classes) at the integer labels, which have shape (...).

    `reduction` is "mean", "sum" or "none". A row whose label is `ignore_index` has a loss of 0, and
    does not count in the mean; the mean of no rows is 0. With `label_smoothing`, that share of the
    target is spread evenly over the classes.
    """
    parameters = (ignore_index, label_smoothing, reduction)
    return apply(CROSS_ENTROPY, (logits, labels), parameters, None)[0]
