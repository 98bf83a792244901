"""Attention."""

from cpython.pystate cimport PyThreadState

from tensorn._core.arguments cimport read_real
from tensorn._core.capi cimport release_gil, restore_gil, tn_status, tn_tensor
from tensorn._core.dispatch cimport (
    TAKES_OUT, Call, Primitive, apply, define, finish, operand_at, parameter_at,
)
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


cdef object run_attention(Call* call):
    scale = parameter_at(call, 1)
    cdef tn_attention_options options = tn_attention_options(
        operand_at(call, 3),
        bool(parameter_at(call, 0)),
        scale is not None,
        0 if scale is None else read_real(scale, "attention", "scale"),
    )
    cdef const tn_tensor* q = operand_at(call, 0)
    cdef const tn_tensor* k = operand_at(call, 1)
    cdef const tn_tensor* v = operand_at(call, 2)
    cdef PyThreadState* gil = release_gil(product_work(q, k))
    cdef tn_status status = tn_attention(&call.result, q, k, v, &options)
    restore_gil(gil)
    return finish(call, status)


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
