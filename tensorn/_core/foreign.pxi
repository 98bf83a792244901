# Taking other libraries' memory through DLPack and the CUDA array interface.
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from libc.stdint cimport int64_t, uintptr_t

from tensorn._core.arguments cimport check, dtype_object, number_code, read_shape
from tensorn._core.capi cimport (
    TN_DEVICE_CPU, TN_DTYPE_AUTO, TN_MAX_DIMS, TN_TF32, TN_UINT8, TN_UNKNOWN_STREAM, tn_alignment,
    tn_check_shape, tn_device, tn_dtype, tn_itemsize, tn_stream, tn_stream_current,
    tn_stream_handle,
)
from tensorn._core.dlpack cimport (
    DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED, DL_READ_ONLY, DLManagedTensor,
    DLManagedTensorVersioned, DLTensor, dl_code,
)
from tensorn._core.handle cimport Handle, is_tensor
from tensorn._core.memory cimport device_value, gpu_index


# The current stream as DLPack and the CUDA array interface name it.
cdef uintptr_t stream_number(int device) except 0:
    cdef tn_stream* stream
    check(tn_stream_current(&stream, device))
    return <uintptr_t>tn_stream_handle(stream) or 1


cdef Handle import_cuda_array(object owner, object interface):
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int64_t strides[TN_MAX_DIMS]
    dtype = np.dtype(interface["typestr"])
    cdef tn_dtype code = number_code(dtype)
    cdef int i, ndim = read_shape(sizes, interface["shape"], "asarray")
    cdef int64_t dense = 1, itemsize = tn_itemsize(code)
    cdef uintptr_t data = interface["data"][0]
    check(tn_check_shape("asarray", code, ndim, sizes))
    if interface.get("mask") is not None or not dtype.isnative:
        raise ValueError("asarray: a masked or byte-swapped CUDA array is not supported")
    given = interface.get("strides")
    if given is not None and read_shape(strides, given, "asarray") != ndim:
        raise ValueError(f"asarray: strides {given} do not match shape {interface['shape']}")
    for i in reversed(range(ndim)):
        if given is not None and sizes[i] > 1 and strides[i] % itemsize:
            raise ValueError(f"asarray: CUDA array strides {given} are misaligned for {dtype}")
        strides[i] = dense if given is None else strides[i] // itemsize
        dense *= sizes[i]
    stream = interface.get("stream")
    return view_of_memory(
        owner, <char*>data, code, ndim, sizes, strides, not interface["data"][1],
        gpu_index(None), TN_UNKNOWN_STREAM if stream is None else <void*><uintptr_t>stream,
    )


@cython.final
@cython.internal
cdef class DLPackLoan:
    cdef DLManagedTensor* plain
    cdef DLManagedTensorVersioned* versioned

    def __dealloc__(self):
        if self.plain != NULL and self.plain.deleter != NULL:
            self.plain.deleter(self.plain)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


cdef Handle import_described(DLPackLoan loan, const DLTensor* d, bint can_write, bint must_share):
    cdef int code, i, gpu = -1
    cdef tn_dtype dtype
    if d.device_type in (DL_CUDA, DL_CUDA_MANAGED):
        gpu = gpu_index(f"cuda:{d.device_id}")
    elif d.device_type not in (DL_CPU, DL_CUDA_HOST):
        raise BufferError(f"from_dlpack: device type {d.device_type} is neither the CPU nor CUDA")
    for code in range(TN_TF32):
        dtype = <tn_dtype>code
        if dl_code(dtype) == d.code and 8 * tn_itemsize(dtype) == d.bits and d.lanes == 1:
            break
    else:
        raise BufferError(f"from_dlpack: no dtype has type code {d.code} and {d.bits} bits")
    check(tn_check_shape("from_dlpack", dtype, d.ndim, d.shape))
    cdef int64_t sizes[TN_MAX_DIMS + 1]
    cdef int64_t strides[TN_MAX_DIMS + 1]
    cdef int64_t dense = 1, itemsize = tn_itemsize(dtype)
    for i in reversed(range(d.ndim)):
        sizes[i] = d.shape[i]
        strides[i] = dense if d.strides == NULL else d.strides[i]
        dense *= sizes[i]
    cdef char* data = <char*>d.data + d.byte_offset
    if <uintptr_t>data % tn_alignment(dtype) == 0:
        return view_of_memory(loan, data, dtype, d.ndim, sizes, strides, can_write, gpu,
                              TN_UNKNOWN_STREAM)

    if must_share:
        raise BufferError("from_dlpack: a copy is needed: the data is misaligned")
    for i in range(d.ndim):
        strides[i] *= itemsize
    sizes[d.ndim], strides[d.ndim] = itemsize, 1
    raw = view_of_memory(loan, data, TN_UINT8, d.ndim + 1, sizes, strides, False, gpu,
                         TN_UNKNOWN_STREAM)
    return raw.clone().view(dtype_object(dtype))[..., 0]


# A producer on a GPU makes our stream wait for its own.
cdef dict stream_option(tuple place):
    if place[0] in (DL_CUDA, DL_CUDA_MANAGED):
        return {"stream": stream_number(gpu_index(f"cuda:{place[1]}"))}
    return {}


# The producer is asked to deliver to the device, and if it cannot, to export what it has, which we
# then move. We make any copy to a GPU from memory that we can read, since producers differ on the
# stream that theirs would be on.
cdef object capsule_for(object x, object device, object copy):
    cdef tuple wanted
    cdef tuple source = (DL_CPU, 0)
    if hasattr(x, "__dlpack_device__"):
        source = tuple(x.__dlpack_device__())
    cdef bint reachable = source[0] in (DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED)
    cdef tn_device target
    if device is not None:
        target = device_value(device)
        wanted = (DL_CPU if target.type == TN_DEVICE_CPU else DL_CUDA, target.index)
        if target.type == TN_DEVICE_CPU or wanted == source or not reachable:
            try:
                return x.__dlpack__(max_version=(1, 1), dl_device=wanted, copy=copy,
                                    **stream_option(wanted))
            except TypeError:
                pass
            except BufferError:
                if not reachable:
                    raise
    try:
        return x.__dlpack__(max_version=(1, 1), copy=copy, **stream_option(source))
    except TypeError:
        return x.__dlpack__(**stream_option(source))


def from_dlpack(x, /, *, device=None, copy=None):
    """A tensor that shares memory with any object that has `__dlpack__`."""
    if is_tensor(x):
        return asarray(x[...], device=device, copy=copy)
    if hasattr(x, "resolve_neg") and x.is_neg():  # PyTorch would export it with the wrong sign.
        raise BufferError("from_dlpack: the tensor has its negative bit set; use resolve_neg()")
    capsule = capsule_for(x, device, None if copy is None or copy else False)
    cdef DLPackLoan loan = DLPackLoan.__new__(DLPackLoan)
    cdef bint must_share = copy is not None and not copy
    cdef Handle result
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        loan.versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(
            capsule, "dltensor_versioned"
        )
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if loan.versioned.major != 1:
            raise BufferError(f"from_dlpack: DLPack {loan.versioned.major} is not supported")
        result = import_described(loan, &loan.versioned.tensor,
                                  not loan.versioned.flags & DL_READ_ONLY, must_share)
    elif PyCapsule_IsValid(capsule, "dltensor"):
        loan.plain = <DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
        result = import_described(loan, &loan.plain.tensor, True, must_share)
    else:
        raise BufferError("from_dlpack: __dlpack__ did not return an unused DLPack capsule")
    return asarray(result, device=device, copy=copy)
