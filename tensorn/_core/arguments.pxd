from libc.stdint cimport int64_t

from tensorn._core.capi cimport TN_OK, tn_dtype, tn_status


cdef int raise_status(tn_status status) except -1


# Turns a failed call into its exception. The message is per thread: call this before any other.
cdef inline int check(tn_status status) except -1:
    return 0 if status == TN_OK else raise_status(status)


# A dtype object, a name, or a Python type. None gives `default`.
cdef tn_dtype dtype_code(object dtype, tn_dtype default) except? <tn_dtype>-2
cdef object dtype_object(tn_dtype code)

# An integer or a sequence of them, into an array of TN_MAX_DIMS. They return the length.
cdef int read_shape(int64_t* sizes, object shape, str op) except -1
cdef int read_axes(int* axes, object axis, str op) except -1
cdef int read_axis(object axis, str op) except? -1
cdef tuple shape_tuple(int ndim, const int64_t* sizes)

# The code of a NumPy dtype in either byte order, or TN_DTYPE_AUTO if tensorn lacks it.
cdef tn_dtype code_of_numpy(object dtype) except? <tn_dtype>-2
# The NumPy dtype that holds a code's elements: float32 for tf32.
cdef object numpy_dtype(tn_dtype code)
