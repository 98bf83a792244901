# cython: binding=False
"""Quantised blocks, which are uint8 tensors whose last axis has a row's bytes."""

from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState

from tensorn._core.arguments cimport dtype_code
from tensorn._core.capi cimport TN_FLOAT32, release_gil, restore_gil, tn_dtype, tn_status, tn_tensor
from tensorn._core.dispatch cimport (
    TAKES_OUT, Call, Primitive, apply, apply_items, define, finish, operand_at, parameter_at,
)
from tensorn._core.primitives.gemm cimport product_work, read_linear_options, tn_linear_options


cdef extern from "ops/quant/blocks.h" nogil:
    enum:
        TN_BLOCK_TYPE_COUNT
    ctypedef struct tn_block_type:
        const char* name
        int elements
        int nbytes "bytes"
    ctypedef struct tn_block_call:
        const tn_tensor* x
        const tn_tensor* blocks
        tn_linear_options options
        int type
        bint backward
    const tn_block_type* tn_block_type_of(int code)
    tn_status tn_dequantize(tn_tensor** dst, const tn_tensor* blocks, int type, tn_dtype dtype)
    tn_status tn_quantize(tn_tensor** out, const tn_tensor* x, int type)
    tn_status tn_block_linear(tn_tensor** dst, const tn_block_call* call)


cdef extern from "cpu/quant/quantize.h":
    bint tn_can_quantize(int code)


def can_quantize(int type):
    """Whether `quantize` writes a GGUF tensor type."""
    return tn_can_quantize(type)


def block_types():
    """By GGUF's type code: the name, and the elements and bytes of a block."""
    cdef const tn_block_type* block
    cdef dict types = {}
    for code in range(<int>TN_BLOCK_TYPE_COUNT):
        block = tn_block_type_of(code)
        if block != NULL:
            types[code] = block.name.decode("ascii").upper(), block.elements, block.nbytes
    return types


cdef object run_dequantize(Call* call):
    cdef int code = parameter_at(call, 0)
    cdef tn_dtype dtype = dtype_code(parameter_at(call, 1), TN_FLOAT32)
    cdef const tn_tensor* blocks = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(blocks.count)
    cdef tn_status status = tn_dequantize(&call.result, blocks, code, dtype)
    restore_gil(gil)
    return finish(call, status)


cdef object run_quantize(Call* call):
    cdef int code = parameter_at(call, 0)
    cdef const tn_tensor* x = operand_at(call, 0)
    cdef PyThreadState* gil = release_gil(16.0 * x.count)
    cdef tn_status status = tn_quantize(&call.result, x, code)
    restore_gil(gil)
    return finish(call, status)


cdef object run_linear(Call* call):
    cdef tn_block_call product
    product.x, product.blocks = operand_at(call, 0), operand_at(call, 1)
    product.type, product.backward = parameter_at(call, 2), parameter_at(call, 3)
    read_linear_options(&product.options, call)
    cdef PyThreadState* gil = release_gil(product_work(product.x, product.blocks))
    cdef tn_status status = tn_block_linear(&call.result, &product)
    restore_gil(gil)
    return finish(call, status)


cdef Primitive DEQUANTIZE = define("dequantize", run_dequantize, "blocks", "type dtype", TAKES_OUT)
cdef Primitive QUANTIZE = define("quantize", run_quantize, "x", "type")
cdef Primitive LINEAR = define(
    "block_linear", run_linear, "x blocks bias? residual?", "activation dtype type backward",
    TAKES_OUT,
)


def dequantize(blocks, type, dtype=None, out=None):
    """The elements of blocks of a GGUF tensor type; float32 by default."""
    return apply(DEQUANTIZE, (blocks,), (type, dtype), out)


def quantize(x, type):
    """The blocks of a GGUF tensor type that come nearest to a CPU tensor."""
    return apply(QUANTIZE, (x,), (type,), None)


def block_linear(x, blocks, bias, residual, activation, dtype, type, backward, out):
    """`linear` with blocks as its weight, or with `backward` x times their matrix."""
    cdef PyObject* operands[4]
    cdef PyObject* given[4]
    operands[:] = [<PyObject*>x, <PyObject*>blocks, <PyObject*>bias, <PyObject*>residual]
    given[:] = [<PyObject*>activation, <PyObject*>dtype, <PyObject*>type, <PyObject*>backward]
    return apply_items(LINEAR, operands, 4, given, out)
