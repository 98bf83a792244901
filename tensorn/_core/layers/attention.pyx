"""Attention."""

from cpython.pystate cimport PyThreadState

from tensorn._core.arguments cimport check, read_real
from tensorn._core.capi cimport release_gil, restore_gil, tn_status, tn_tensor
from tensorn._core.dispatch cimport (
    OPEN_RESULT, TAKES_OUT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
)
from tensorn._core.handle cimport wrap_pair
from tensorn._core.primitives.gemm cimport product_work

import numpy as np


cdef extern from "tensorn/gemm.h" nogil:
    ctypedef struct tn_attention_options:
        const tn_tensor* mask
        bint causal
        bint has_scale
        double scale
    tn_status tn_attention(tn_tensor** dst, const tn_tensor* q, const tn_tensor* k,
                           const tn_tensor* v, const tn_attention_options* options)


cdef extern from "ops/attention/attention.h" nogil:
    ctypedef struct tn_attention_saved:
        const tn_tensor* out
        const tn_tensor* statistics
        const tn_tensor* gradient
    tn_status tn_attention_forward(tn_tensor** out, tn_tensor** statistics, const tn_tensor* q,
                                   const tn_tensor* k, const tn_tensor* v,
                                   const tn_attention_options* options)
    tn_status tn_attention_backward(tn_tensor** gradients, unsigned wanted, const tn_tensor* q,
                                    const tn_tensor* k, const tn_tensor* v,
                                    const tn_attention_options* options,
                                    const tn_attention_saved* saved)


cdef int read_options(tn_attention_options* options, Call* call, int mask) except -1:
    scale = parameter_at(call, 1)
    options[0] = tn_attention_options(
        operand_at(call, mask),
        bool(parameter_at(call, 0)),
        scale is not None,
        0 if scale is None else read_real(scale, "attention", "scale"),
    )
    return 0


cdef object run_attention(Call* call):
    cdef tn_attention_options options
    read_options(&options, call, 3)
    cdef const tn_tensor* q = operand_at(call, 0)
    cdef const tn_tensor* k = operand_at(call, 1)
    cdef const tn_tensor* v = operand_at(call, 2)
    cdef PyThreadState* gil = release_gil(product_work(q, k))
    cdef tn_status status = tn_attention(&call.result, q, k, v, &options)
    restore_gil(gil)
    return finish(call, status)


# Gives the result, and what the backward pass needs besides, which may be None.
cdef object run_forward(Call* call):
    cdef tn_attention_options options
    read_options(&options, call, 3)
    cdef const tn_tensor* q = operand_at(call, 0)
    cdef const tn_tensor* k = operand_at(call, 1)
    cdef const tn_tensor* v = operand_at(call, 2)
    cdef tn_tensor* made[2]
    cdef PyThreadState* gil = release_gil(product_work(q, k))
    cdef tn_status status = tn_attention_forward(&made[0], &made[1], q, k, v, &options)
    restore_gil(gil)
    check(status)
    return wrap_pair(made[0], made[1])


# Gives the gradients of q, k, v and the scores, or None for those that `wanted` has no bit for.
cdef object run_backward(Call* call):
    cdef tn_attention_options options
    read_options(&options, call, 5)
    cdef unsigned wanted = parameter_at(call, 2)
    cdef const tn_tensor* q = operand_at(call, 0)
    cdef const tn_tensor* k = operand_at(call, 1)
    cdef const tn_tensor* v = operand_at(call, 2)
    cdef tn_attention_saved saved = tn_attention_saved(
        operand_at(call, 3), operand_at(call, 6), operand_at(call, 4)
    )
    cdef tn_tensor* made[4]
    cdef PyThreadState* gil = release_gil(product_work(q, k))
    cdef tn_status status = tn_attention_backward(made, wanted, q, k, v, &options, &saved)
    restore_gil(gil)
    check(status)
    return wrap_pair(made[0], made[1]) + wrap_pair(made[2], made[3])


define("attention_forward", run_forward, "q k v mask?", "causal scale", OPEN_RESULT)
define(
    "attention_backward", run_backward, "q k v out g mask? statistics?", "causal scale wanted",
    OPEN_RESULT,
)
cdef Primitive ATTENTION = define(
    "attention", run_attention, "q k v mask?", "causal scale", TAKES_OUT
)


def attention(q, k, v, mask=None, *, causal=False, scale=None, out=None):
    """softmax(scale * q @ k.mT + mask) @ v, on (..., heads, length, width).

    Memory is linear in the lengths. `mask` is bool (True attends) or a float to add, and broadcasts
    to (..., heads, queries, keys). `causal` lines the last query up with the last key. `scale` is
    1 / sqrt(width) by default. With fewer key heads, each serves a run of query heads. A query that
    sees no key gives zeros.
    """
    if isinstance(mask, (int, float, np.generic)):
        raise TypeError(
            f"attention: the fourth argument is a mask, got {mask!r}; write causal= or scale="
        )
    return apply(ATTENTION, (q, k, v, mask), (causal, scale), out)
