# libtensorn's short ways for single elements. They need the GIL.
from libc.stdint cimport int64_t

from tensorn._core.capi cimport tn_dtype, tn_op, tn_tensor


cdef extern from "ops/map/element.h":
    ctypedef struct tn_element:
        tn_dtype dtype
        bint weak
        int64_t i
        double f
    bint tn_element_load(tn_element* e, tn_dtype dtype, const void* data)
    void tn_element_copy(void* to, const void* source, tn_dtype dtype)
    tn_tensor* tn_element_op(tn_op op, const tn_element* x, const tn_element* y)
    tn_tensor* tn_spare_element(tn_dtype dtype)
    tn_tensor* tn_spare_view(const tn_tensor* view)
