from tensorn._core.capi cimport tn_dtype, tn_tensor
from tensorn._core.dispatch cimport Call


cdef extern from "tensorn/gemm.h" nogil:
    ctypedef enum tn_activation:
        TN_ACTIVATION_NONE
    ctypedef struct tn_linear_options:
        const tn_tensor* bias
        const tn_tensor* residual
        tn_activation activation
        tn_dtype dtype


cdef object plain_product(object a, object b, object out)

# None, or the name of one of the activations that a product can apply to its sums.
cdef tn_activation read_activation(object name, str op) except? <tn_activation>-1

# For a primitive that starts with the operands and the parameters of linear.
cdef int read_linear_options(tn_linear_options* options, const Call* call) except -1


# An upper bound on a product's work, in units of an elementwise operation's.
cdef inline double product_work(const tn_tensor* a, const tn_tensor* b) noexcept:
    if a.ndim == 0 or a.count == 0 or b.count == 0:
        return 1e9
    return <double>a.count * b.count / a.sizes[a.ndim - 1]
