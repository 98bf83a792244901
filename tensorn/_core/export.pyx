"""Lending a tensor's memory: to NumPy, as a buffer, through DLPack and the CUDA array interface."""

from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_F_CONTIGUOUS, PyBUF_ND,
    PyBUF_STRIDES, PyBUF_WRITABLE,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free

from tensorn._core.arguments cimport check, numpy_dtype
from tensorn._core.capi cimport (
    TN_UNKNOWN_STREAM, tn_cuda_export, tn_itemsize, tn_tensor, tn_tensor_release, tn_tensor_retain,
)
from tensorn._core.dispatch cimport announce_loan, cloned, moved, stream_number
from tensorn._core.dlpack cimport (
    DL_CPU, DL_CUDA, DL_IS_COPIED, DL_READ_ONLY, DLManagedTensor, DLManagedTensorVersioned,
    DLTensor, dl_code,
)
from tensorn._core.handle cimport (
    Handle, as_array, byte_strides, host, is_on_host, readable, wrap, writable,
)

import operator

# By tn_dtype; the struct module has no letters for the rest.
cdef tuple BUFFER_FORMATS = (
    b"?", b"b", b"h", b"i", b"l", b"B", b"H", b"I", b"L", b"f", b"d", b"Zf", b"Zd", b"e",
    None, None, None, b"f",
)


# Lends a tensor's memory to another library: for good, unless the caller later ends the loan.
cdef tn_tensor* exposed(Handle t) except NULL:
    writable(t)
    announce_loan(t)
    t.ptr.storage.loans += t.ptr.storage.loans < 1 << 31
    return t.ptr


cdef object to_numpy(Handle tensor):
    if not is_on_host(tensor.ptr):
        raise TypeError(f'NumPy cannot read a tensor on {tensor.device}; call to("cpu") first')
    cdef Handle loan = wrap(tn_tensor_retain(readable(tensor)))
    exposed(tensor)
    loan.is_loan = True
    return as_array(loan)


cdef bint is_column_major(const tn_tensor* t) noexcept:
    cdef int64_t stride = 1
    cdef int i
    for i in range(t.ndim):
        if t.count and t.sizes[i] > 1 and t.strides[i] != stride:
            return False
        stride *= t.sizes[i]
    return True


cdef inline bint asks(int flags, int request) noexcept:
    return flags & request == request


cdef int export_buffer(Handle tensor, Py_buffer* buffer, int flags) except -1:
    if not is_on_host(tensor.ptr):
        raise BufferError(f'a tensor on {tensor.device} has no buffer; call to("cpu") first')
    cdef tn_tensor* t = writable(tensor)
    cdef bytes format = BUFFER_FORMATS[t.dtype]
    if format is None:  # NumPy then asks __array__, rather than read integers.
        raise BufferError(f"the buffer protocol has no format for {tensor.dtype}; use numpy()")
    if asks(flags, PyBUF_WRITABLE) and not t.writable:
        raise BufferError("the tensor is read-only")
    if (
        not is_column_major(t) if asks(flags, PyBUF_F_CONTIGUOUS)
        else not (t.contiguous or is_column_major(t)) if asks(flags, PyBUF_ANY_CONTIGUOUS)
        else not t.contiguous
        and (asks(flags, PyBUF_C_CONTIGUOUS) or not asks(flags, PyBUF_STRIDES))
    ):
        raise BufferError("the tensor is not contiguous in the order asked for")
    cdef int64_t* strides = <int64_t*>PyMem_Malloc(t.ndim * sizeof(int64_t))
    if strides == NULL:
        raise MemoryError()
    try:
        exposed(tensor)
    except BaseException:
        PyMem_Free(strides)
        raise
    byte_strides(strides, t)
    buffer.obj = tensor
    buffer.buf = t.data
    buffer.itemsize = tn_itemsize(t.dtype)
    buffer.len = t.count * buffer.itemsize
    buffer.readonly = not t.writable
    buffer.format = <char*>format if asks(flags, PyBUF_FORMAT) else NULL
    buffer.ndim = t.ndim if asks(flags, PyBUF_ND) else 1
    buffer.shape = <Py_ssize_t*>t.sizes if t.ndim and asks(flags, PyBUF_ND) else NULL
    buffer.strides = <Py_ssize_t*>strides if t.ndim and asks(flags, PyBUF_STRIDES) else NULL
    buffer.suboffsets = NULL
    buffer.internal = strides
    return 0


# Its address does not say when it is done with, so the loan is for good.
cdef dict array_interface(Handle tensor):
    if not is_on_host(tensor.ptr) or BUFFER_FORMATS[tensor.ptr.dtype] is None or tensor.tapes:
        raise AttributeError("no __array_interface__ on a GPU, under grad, or in bfloat16 or fp8")
    exposed(tensor)
    return as_array(tensor).__array_interface__


cdef dict cuda_array_interface(Handle tensor):
    if is_on_host(tensor.ptr):
        raise AttributeError("a CPU tensor has no __cuda_array_interface__")
    cdef tn_tensor* t = exposed(tensor)
    check(tn_cuda_export(t.storage, TN_UNKNOWN_STREAM))
    return {
        "version": 3,
        "shape": tensor.shape,
        "typestr": numpy_dtype(t.dtype).str if BUFFER_FORMATS[t.dtype] else f"<V{tensor.itemsize}",
        "data": (<uintptr_t>t.data if t.count else 0, not t.writable),
        "strides": None if t.contiguous else tensor.strides,
        "stream": stream_number(t.storage.device.index),
    }


cdef void delete_plain(DLManagedTensor* managed) noexcept nogil:
    tn_tensor_release(<tn_tensor*>managed.context)
    free(managed)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    tn_tensor_release(<tn_tensor*>managed.context)
    free(managed)


# A consumer renames the capsule, and then calls the deleter itself.
cdef void delete_unused_capsule(object capsule) noexcept:
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_plain(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_versioned(
            <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        )


cdef tuple dlpack_device(const tn_tensor* t):
    return DL_CPU if is_on_host(t) else DL_CUDA, t.storage.device.index


cdef void* consumer_stream(object stream) except NULL:
    number = 1 if stream is None else operator.index(stream)
    if number < 1 and number != -1:
        raise ValueError(f"__dlpack__: {number} is no CUDA stream; the default stream is 1")
    return TN_UNKNOWN_STREAM if number == -1 else <void*><uintptr_t>number


cdef object export_dlpack(Handle tensor, object stream, object max_version, object dl_device,
                          object copy):
    cdef bint versioned = max_version is not None and max_version[0] >= 1
    cdef bint copies = bool(copy), may_copy = copy is None or copies
    cdef bint moves = dl_device is not None and tuple(dl_device) != dlpack_device(tensor.ptr)
    if moves and not (may_copy and tuple(dl_device) == (DL_CPU, 0)):
        raise BufferError(f"__dlpack__: cannot export from {tensor.device} to device {dl_device}")
    if stream is not None and (moves or is_on_host(tensor.ptr)):
        raise ValueError(f"__dlpack__: a CPU tensor takes no stream, got {stream!r}")
    cdef tn_tensor* t = exposed(tensor)
    cdef int i
    for i in range(t.ndim):
        if t.strides[i] < 0:  # They abort PyTorch.
            if not may_copy:
                raise BufferError("__dlpack__: a tensor with negative strides needs a copy")
            copies = True
    if moves or copies:
        tensor = moved(tensor, host()) if moves else cloned(tensor)
        t, copies = tensor.ptr, True
    if not (versioned or t.writable):
        raise BufferError("__dlpack__: a read-only tensor needs DLPack 1.0 or later, or copy=True")

    if not is_on_host(t):
        check(tn_cuda_export(t.storage, consumer_stream(stream)))
    kind, index = dlpack_device(t)
    cdef DLTensor described = DLTensor(
        t.data, kind, index, t.ndim, dl_code(t.dtype), 8 * tn_itemsize(t.dtype), 1,
        &t.sizes[0], &t.strides[0], 0,
    )
    cdef void* managed = calloc(1, sizeof(DLManagedTensorVersioned))
    if managed == NULL:
        raise MemoryError()
    if versioned:
        (<DLManagedTensorVersioned*>managed)[0] = DLManagedTensorVersioned(
            1, 1, t, delete_versioned,
            (0 if t.writable else DL_READ_ONLY) | (DL_IS_COPIED if copies else 0), described,
        )
    else:
        (<DLManagedTensor*>managed)[0] = DLManagedTensor(described, t, delete_plain)
    try:
        if versioned:
            capsule = PyCapsule_New(managed, "dltensor_versioned", delete_unused_capsule)
        else:
            capsule = PyCapsule_New(managed, "dltensor", delete_unused_capsule)
    except MemoryError:
        free(managed)
        raise
    tn_tensor_retain(t)
    return capsule
