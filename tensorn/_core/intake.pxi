# Making tensors of arrays, numbers, lists and other libraries' objects.
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyTypeObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from tensorn._core.arguments cimport (
    check, code_of_numpy, dtype_code, dtype_object, number_code, numpy_dtype, read_plain_int,
)
from tensorn._core.capi cimport (
    TN_DTYPE_AUTO, TN_FLOAT32, TN_FLOAT64, TN_INT64, TN_MAX_DIMS, tn_alignment, tn_check_shape,
    tn_device, tn_device_equal, tn_dtype, tn_dtype_promote, tn_extent, tn_has_shape, tn_is_inexact,
    tn_is_narrow, tn_itemsize, tn_status, tn_storage, tn_storage_release, tn_tensor,
    tn_tensor_from_storage, tn_tensor_new, tn_tensor_release,
)
from tensorn._core.shortcuts.capi cimport tn_element, tn_element_load, tn_spare_element
from tensorn._core.handle cimport Handle, finish_array, is_on_gpu, is_taped, is_tensor, wrap
from tensorn._core.memory cimport borrow_memory, device_value

from tensorn._core.hooks import above


cdef extern from "numpy/arrayobject.h":
    bint PyArray_CheckAnyScalarExact(object value)
    cnp.dtype PyArray_DescrFromScalar(object value)
    PyTypeObject PyDoubleArrType_Type


# A view of memory that `owner` keeps alive. Strides are in elements.
cdef Handle view_of_memory(object owner, char* data, tn_dtype code, int ndim, const int64_t* sizes,
                           const int64_t* strides, bint can_write, int gpu=-1,
                           void* producer=NULL):
    cdef int64_t low = 0, high = 0, itemsize = tn_itemsize(code)
    cdef int i
    check(tn_check_shape("asarray", code, ndim, sizes))
    for i in range(ndim):
        if sizes[i] == 0:
            break
    else:
        if not tn_extent(&low, &high, ndim, sizes, strides, itemsize, itemsize):
            raise ValueError("asarray: the strides are too large to address")
    cdef tn_storage* storage = borrow_memory(owner, data + low, high - low, can_write, gpu,
                                             producer)
    cdef tn_tensor* t
    cdef tn_status status = tn_tensor_from_storage(&t, storage, code, ndim, sizes, strides, -low)
    tn_storage_release(storage)
    return borrowed(finish_array(status, t))


# Shares the array's memory, or returns None if its elements are not laid out as ours must be.
cdef Handle share_array(object given):
    cdef cnp.ndarray array = given
    cdef tn_dtype code = number_code(array.descr)
    cdef int i, ndim = cnp.PyArray_NDIM(array)
    cdef int64_t strides[TN_MAX_DIMS]
    cdef int64_t itemsize = tn_itemsize(code)
    cdef const int64_t* sizes = <const int64_t*>cnp.PyArray_DIMS(array)
    cdef char* data = cnp.PyArray_BYTES(array)
    check(tn_check_shape("asarray", code, ndim, sizes))
    if not cnp.PyArray_ISNOTSWAPPED(array) or <uintptr_t>data % tn_alignment(code):
        return None
    for i in range(ndim):
        if sizes[i] > 1 and cnp.PyArray_STRIDE(array, i) % itemsize:
            return None
        strides[i] = cnp.PyArray_STRIDE(array, i) // itemsize
    return view_of_memory(array, data, code, ndim, sizes, strides, cnp.PyArray_ISWRITEABLE(array))


# Refuses an array whose elements alone would mean something else than it does.
cdef int check_plain(object array) except -1:
    if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
        if np.ma.is_masked(array):
            raise TypeError(
                "a tensor has no mask, and this masked array has masked elements; pass its "
                "filled(value) or compressed(), or its data to ignore the mask"
            )
    elif type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise TypeError(
            f"{type(array).__name__} has arithmetic of its own, which a tensor would lose; pass "
            "numpy.asarray(x) for its bare elements"
        )
    return 0


cdef bint overrides_numpy(object value) except -1:
    if value is None or is_sequence(value) or cnp.PyArray_Check(value):
        return False
    if cnp.PyArray_IsAnyScalar(value) or getattr(value, "__array_ufunc__", None) is None:
        return False
    return not (hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"))


# Whether it is a column of pandas, which alone knows what its missing values may become.
cdef bint is_nullable(object value) except -1:
    return overrides_numpy(value) and hasattr(getattr(value, "dtype", None), "na_value")


# The dtype in which NumPy reads numbers for a tensor of this one, or None.
cdef inline object dtype_to_parse(tn_dtype code):
    if code == TN_DTYPE_AUTO:
        return None
    return numpy_dtype(TN_FLOAT64 if tn_is_narrow(code) else code)


# If a dtype is `wanted`, NumPy converts text and objects to it.
cdef Handle import_array(cnp.ndarray array, bint must_share, tn_dtype wanted):
    if not cnp.PyArray_CheckExact(array):
        check_plain(array)
    if wanted != TN_DTYPE_AUTO and not must_share and code_of_numpy(array.descr) == TN_DTYPE_AUTO:
        return import_values(np.asarray(array), wanted)
    cdef Handle result = share_array(array)
    if result is not None:
        return result
    if must_share:
        raise ValueError("asarray: a copy is needed: the array is misaligned or byte-swapped")
    result = share_array(np.array(array, dtype=numpy_dtype(code_of_numpy(array.descr)), order="C"))
    result.ptr.writable = cnp.PyArray_ISWRITEABLE(array)
    return result


cdef object with_arrays(object data):
    if isinstance(data, (list, tuple)):
        return [with_arrays(item) for item in data]
    return np.asarray(data) if is_tensor(data) else data


# The device of the first tensor in nested lists that NumPy may not read, or None.
cdef object joining_device(object data, int depth):
    if not isinstance(data, (list, tuple)):
        return data.device if is_on_gpu(data) or is_taped(data) else None
    if depth > TN_MAX_DIMS:
        raise ValueError(f"asarray: the lists are nested more than {TN_MAX_DIMS} deep")
    for item in data:
        device = joining_device(item, depth + 1)
        if device is not None:
            return device
    return None


cdef Handle stacked(object data, object dtype, object device, int depth):
    if is_tensor(data) or joining_device(data, depth) is None:
        return convert(data, dtype, device, None)
    return stack([stacked(item, dtype, device, depth + 1) for item in data])


# A Python float or one of NumPy's numbers, if it has the dtype already; otherwise None.
cdef Handle import_number(object data, tn_dtype code):
    cdef tn_dtype own = TN_DTYPE_AUTO
    if type(data) is float:
        own = TN_FLOAT64
    elif PyArray_CheckAnyScalarExact(data):
        own = code_of_numpy(PyArray_DescrFromScalar(data))
    if own == TN_DTYPE_AUTO or code != own and code != TN_DTYPE_AUTO:
        return None
    cdef tn_tensor* t = tn_spare_element(own)
    if t == NULL:
        return None
    if type(data) is float:
        (<double*>t.data)[0] = data
    else:
        cnp.PyArray_ScalarAsCtype(data, t.data)
    return wrap(t)


cdef inline bint is_sequence(object value) noexcept:
    return type(value) is list or type(value) is tuple


# The dtype of nested lists and tuples of this shape, if they hold only floats, integers of 64 bits,
# and row-major tensors that can be read at once; otherwise TN_DTYPE_AUTO.
cdef tn_dtype plain_dtype(object data, int ndim, const int64_t* sizes) noexcept:
    cdef const tn_tensor* t = at_hand(<PyObject*>data)
    cdef int64_t k
    if t != NULL:
        if not (t.contiguous and tn_has_shape(t, ndim, sizes) and is_unwatched()):
            return TN_DTYPE_AUTO
        return TN_DTYPE_AUTO if tn_is_narrow(t.dtype) else t.dtype
    if ndim == 0:
        return number_dtype(data)
    if not is_sequence(data) or PySequence_Fast_GET_SIZE(data) != sizes[0] or not sizes[0]:
        return TN_DTYPE_AUTO
    cdef PyObject** items = PySequence_Fast_ITEMS(data)
    cdef tn_dtype dtype = TN_DTYPE_AUTO, own
    for k in range(sizes[0]):
        if ndim == 1 and not is_tensor(<object>items[k]):
            own = number_dtype(<object>items[k])
        else:
            own = plain_dtype(<object>items[k], ndim - 1, sizes + 1)
        if own == TN_DTYPE_AUTO:
            return own
        dtype = own if dtype in (own, TN_DTYPE_AUTO) else tn_dtype_promote(dtype, own)
    return dtype


cdef inline bint is_double(object value) noexcept:
    return type(value) is float or (<PyObject*>value).ob_type == &PyDoubleArrType_Type


cdef inline tn_dtype number_dtype(object value) noexcept:
    cdef int64_t whole
    if is_double(value):
        return TN_FLOAT64
    return TN_INT64 if read_plain_int(&whole, value) else TN_DTYPE_AUTO


# Stores one of those, and returns where the next would go; or NULL for a cast that it does not do.
cdef inline char* store_leaf(char* to, tn_dtype dtype, object leaf) noexcept:
    cdef const tn_tensor* t = at_hand(<PyObject*>leaf)
    cdef tn_element e
    if t != NULL and t.dtype == dtype:
        memcpy(to, t.data, t.count * tn_itemsize(dtype))
        return to + t.count * tn_itemsize(dtype)
    if t != NULL:
        if t.count != 1 or not tn_element_load(&e, t.dtype, t.data):
            return NULL
    elif is_double(leaf):
        e.dtype, e.f = TN_FLOAT64, PyFloat_AS_DOUBLE(leaf)
    else:
        e.dtype, e.i = TN_INT64, 0
        read_plain_int(&e.i, leaf)
    cdef bint is_whole = not tn_is_inexact(e.dtype)
    if dtype == TN_FLOAT64:
        (<double*>to)[0] = <double>e.i if is_whole else e.f
    elif dtype == TN_FLOAT32:
        (<float*>to)[0] = <float>(<double>e.i if is_whole else e.f)
    elif dtype == TN_INT64 and is_whole:
        (<int64_t*>to)[0] = e.i
    else:
        return NULL
    return to + (4 if dtype == TN_FLOAT32 else 8)


cdef char* store_plain(char* to, tn_dtype dtype, object data) noexcept:
    cdef PyObject** items = PySequence_Fast_ITEMS(data)
    cdef Py_ssize_t k
    for k in range(PySequence_Fast_GET_SIZE(data)):
        if dtype == TN_FLOAT64 and type(<object>items[k]) is float:
            (<double*>to)[0] = PyFloat_AS_DOUBLE(<object>items[k])
            to += 8
        elif is_sequence(<object>items[k]):
            to = store_plain(to, dtype, <object>items[k])
        else:
            to = store_leaf(to, dtype, <object>items[k])
        if to == NULL:
            break
    return to


# Such lists, or one such integer, in their own dtype or as floats; otherwise None. No code can run
# between looking at them and storing them.
cdef Handle import_plain(object data, tn_dtype code):
    cdef int64_t sizes[TN_MAX_DIMS]
    cdef int k, ndim = 0
    cdef tn_tensor* t
    first = data
    while is_sequence(first) and len(first) and ndim < TN_MAX_DIMS:
        sizes[ndim], first = len(first), first[0]
        ndim += 1
    t = at_hand(<PyObject*>first)
    for k in range(0 if t == NULL else min(t.ndim, TN_MAX_DIMS - ndim)):
        sizes[ndim] = t.sizes[k]
        ndim += 1
    cdef tn_dtype own = plain_dtype(data, ndim, sizes)
    if own == TN_DTYPE_AUTO or code not in (TN_DTYPE_AUTO, own, TN_FLOAT64, TN_FLOAT32):
        return None
    check(tn_tensor_new(&t, own if code == TN_DTYPE_AUTO else code, ndim, sizes, NULL))
    cdef char* end = NULL
    if t.count and is_sequence(data):
        end = store_plain(t.data, t.dtype, data)
    elif t.count:
        end = store_leaf(t.data, t.dtype, data)
    if end != NULL:
        return wrap(t)
    tn_tensor_release(t)
    return None


# Numbers and nested lists, parsed by NumPy into a tensor of our own. Lists that hold tensors
# which are on a GPU, or being differentiated, are joined by primitives.
cdef Handle import_values(object data, tn_dtype code):
    cdef Handle found = import_number(data, code)
    if found is None:
        found = import_plain(data, code)
    if found is not None:
        return found
    cdef object dtype = dtype_to_parse(code)
    cdef cnp.ndarray array
    try:
        array = np.array(data)
    except TypeError:  # A tensor in the list is not lent, or ml_dtypes takes it for no number.
        device = joining_device(data, 0)
        if device is not None:
            return stacked(data, None if dtype is None else dtype_object(code), device, 0)
        data = with_arrays(data)
        array = np.array(data)
    if code_of_numpy(array.descr) == TN_DTYPE_AUTO and (dtype is None or data is None):
        for item in array.flat:
            is_number = isinstance(item, (int, float, complex, np.number, np.bool_, Handle))
            if not is_number or isinstance(item, np.timedelta64):  # NumPy calls that an integer.
                raise TypeError(f"asarray: elements must be numbers, got {type(item).__name__}")
        raise OverflowError("asarray: an integer is too large for 64 bits; give a float dtype")
    if dtype is not None and array.descr != dtype:
        with np.errstate(all="ignore"):  # From the values again, so that integers are checked.
            array = np.array(data, dtype=dtype)
    cdef Handle parsed = import_array(array, False, TN_DTYPE_AUTO)
    return row_major_copy(parsed.ptr, parsed.ptr.dtype if code == TN_DTYPE_AUTO else code)


# An object that has memory of its own, as a tensor; None for any other.
cdef Handle import_object(object data, bint must_share, tn_dtype wanted):
    if is_sequence(data) or is_weak_number(<PyObject*>data):
        return None
    if cnp.PyArray_Check(data):
        return import_array(data, must_share, wanted)
    if cnp.PyArray_IsAnyScalar(data) and not isinstance(data, bytes):
        return None
    if isinstance(data, (list, tuple, range, np.generic)):
        return None
    if hasattr(data, "__dlpack__"):
        return from_dlpack(data, copy=False if must_share else None)
    interface = getattr(data, "__cuda_array_interface__", None)
    if interface is not None:
        return import_cuda_array(data, interface)
    if PyObject_CheckBuffer(data):
        return import_array(np.asarray(memoryview(data)), must_share, wanted)
    if hasattr(data, "__array__") and not must_share:
        is_told = wanted != TN_DTYPE_AUTO and is_nullable(data)
        data = data.__array__(dtype_to_parse(wanted)) if is_told else data.__array__()
        if is_tensor(data):  # NumPy would refuse it.
            return data
    if hasattr(data, "__array__") or hasattr(data, "__array_interface__"):
        array = np.asarray(data, copy=False if must_share else None)
        return import_array(array, must_share, wanted)
    return None


cdef Handle convert(object obj, object dtype, object device, object copy):
    cdef tn_dtype code = dtype_code(dtype, TN_DTYPE_AUTO)
    cdef bint must_share = copy is not None and not copy
    cdef tn_device place = device_value(device)
    cdef Handle result = obj if is_tensor(obj) else import_object(obj, must_share, code)
    if result is None:
        if must_share:
            raise ValueError(f"asarray: a copy is needed to convert {type(obj).__name__}")
        result = import_values(obj, code)
        return result if device is None else moved(result, place)
    if code == TN_DTYPE_AUTO:
        code = result.ptr.dtype
    if device is not None and not tn_device_equal(place, result.ptr.storage.device):
        if must_share:
            raise ValueError(f"asarray: a copy is needed to move from {result.device} to {device}")
        result = as_tensor(moved_as(result, place, code, False, False))
        result.is_scalar = False
        return result
    if code == result.ptr.dtype and not copy:
        if result.is_scalar:
            result = aliased(result) if must_share else result.__copy__()
            result.is_scalar = False
        return result
    if must_share:
        raise ValueError(f"asarray: a copy is needed to cast {result.dtype} to {dtype}")
    return apply_one(COPY, result, dtype_object(code))


def asarray(obj, dtype=None, order=None, *, device=None, copy=None):
    """A tensor that shares memory with `obj` where it can.

    `copy=True` always copies, and `copy=False` raises ValueError rather than copy. As in NumPy, a
    scalar becomes a 0-d tensor of its own.
    """
    result = convert(obj, dtype, device, copy)
    if order is None:
        return result
    return above.in_order(result, order, "asarray", None if copy else copy)
