from tensorn._core.capi cimport tn_tensor
from tensorn._core.handle cimport Handle


cdef tn_tensor* exposed(Handle t) except NULL
cdef object to_numpy(Handle tensor)
cdef int export_buffer(Handle tensor, Py_buffer* buffer, int flags) except -1
cdef dict array_interface(Handle tensor)
cdef dict cuda_array_interface(Handle tensor)
cdef tuple dlpack_device(const tn_tensor* t)
cdef object export_dlpack(Handle tensor, object stream, object max_version, object dl_device,
                          object copy)
