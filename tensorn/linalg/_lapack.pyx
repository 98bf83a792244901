# cython: binding=False
"""LAPACKE's routines, applied to each matrix of a stack. Threads take different matrices, or
tiles of a large one.

These are the CPU's kernels of the primitives in _primitives.py.
"""

from cpython.object cimport PyObject
from libc.errno cimport ENOMEM, errno
from libc.limits cimport INT_MAX
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from tensorn._core.arguments cimport check, dtype_object
from tensorn._core.capi cimport (
    TN_COMPLEX128, TN_COMPLEX64, TN_DTYPE_COUNT_, TN_FLOAT32, TN_FLOAT64, TN_INT32, TN_REDUCE_PROD,
    tn_clone, tn_copy, tn_dtype, tn_is_complex, tn_itemsize, tn_reduce, tn_status, tn_tensor,
    tn_tensor_borrow, tn_tensor_refresh,
)
from tensorn._core.dispatch cimport as_destination, at_hand, is_unwatched
from tensorn._core.handle cimport Handle, as_result, readable, wrap
from tensorn._core.primitives.writes cimport new_tensor


cdef extern from "cpu/gemm/blas.h" nogil:
    void* tn_blas_symbol(const char* name)
    int tn_blas_enter(int threads)
    void tn_blas_leave(int threads)


cdef extern from "cpu/lapack/lapack.h" nogil:
    ctypedef struct tn_lapack:
        int threads
    bint tn_lapack_open(tn_lapack* lapack, tn_dtype dtype)
    int tn_lapack_getrf(const tn_lapack*, int n, char* a, int* pivots)
    int tn_lapack_gesv(const tn_lapack*, int n, int count, char* a, int* pivots, char* b)
    int tn_lapack_potrf(const tn_lapack*, bint upper, int n, char* a)
    int tn_lapack_geqrf(const tn_lapack*, int m, int n, char* a, char* tau)
    int tn_lapack_orgqr(const tn_lapack*, int m, int n, int k, char* a, char* tau)
    bint tn_lapack_can_reduce(const tn_lapack*, int m, int n, char* a)
    int tn_lapack_syevd(const tn_lapack*, bint vectors, int n, char* a, char* values)
    int tn_lapack_gesdd(const tn_lapack*, int m, int n, int width, char* a, char* values, char* u,
                        char* vt)
    enum: TN_MOST_STACKED
    ctypedef struct tn_small_matrices:
        tn_dtype dtype
        int n
        int64_t count, columns
        char* a
        char* b
        int* pivots
        int* infos
        bint upper
    void tn_lapack_stacked(const tn_small_matrices* stack, bint cholesky)


cdef extern from "cpu/lapack/tall.h" nogil:
    ctypedef struct tn_tall_plan:
        int64_t chunks, blocks, block_size
    tn_tall_plan tn_tall_cut(tn_dtype dtype, int64_t m, int n)
    tn_status tn_tall_condense(const tn_tall_plan*, tn_tensor* stack, char* reflectors,
                               const tn_tensor* tall)
    tn_status tn_tall_expand(const tn_tall_plan*, tn_tensor* tall, char* reflectors,
                             const tn_tensor* stack)


cdef extern from "core/parallel.h" nogil:
    ctypedef void (*tn_parallel_body)(void*, int64_t, int64_t, int) noexcept nogil
    int tn_threads_for(double nanoseconds)
    void tn_parallel_for(int64_t count, int threads, tn_parallel_body body, void* context)


cdef enum Routine:
    GETRF, GESV, POTRF, GEQRF, ORGQR, GESDD, SYEVD, GEEV_REAL, GEEV_COMPLEX

cdef enum:
    COLUMN_MAJOR = 102
    MOST_ARRAYS = 4
    LEAST_TILED = 192  # Rows and columns;
    LEAST_TALL = 10000  # or elements, with four times as many rows as columns.
    LEAST_SHARED = 32  # Rows, and right-hand sides, for which those are shared out.
    LEAST_DIVIDED = 100  # Rows, for which eigenvectors are found on several threads.
    LEAST_REFLECTORS = 32  # For which a QR gains from panels; three times that if complex.
    LEAST_STACKED = 8  # Matrices.
    MOST_REDUCED = 26000  # Beyond this, the size of the workspace is no 32-bit integer.

# By name: the form of the call, and how many arrays it takes.
cdef dict ROUTINES = {
    "getrf": (GETRF, 2), "gesv": (GESV, 3), "potrf": (POTRF, 1), "geqrf": (GEQRF, 2),
    "orgqr": (ORGQR, 2), "gesdd": (GESDD, 4), "syevd": (SYEVD, 2), "geev": (GEEV_REAL, 4),
}
cdef dict COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}
cdef dict PREFIXES = {TN_FLOAT32: "s", TN_FLOAT64: "d", TN_COMPLEX64: "c", TN_COMPLEX128: "z"}

ctypedef void* P
ctypedef int (*Factor)(int, int, int, P, int, P) noexcept nogil
ctypedef int (*Solve)(int, int, int, P, int, P, P, int) noexcept nogil
ctypedef int (*Cholesky)(int, char, int, P, int) noexcept nogil
ctypedef int (*Expand)(int, int, int, int, P, int, P) noexcept nogil
ctypedef int (*Singular)(int, char, int, int, P, int, P, P, int, P, int) noexcept nogil
ctypedef int (*Hermitian)(int, char, char, int, P, int, P) noexcept nogil
ctypedef int (*RealEigen)(int, char, char, int, P, int, P, P, P, int, P, int) noexcept nogil
ctypedef int (*ComplexEigen)(int, char, char, int, P, int, P, P, int, P, int) noexcept nogil
ctypedef void (*Switch)(int) noexcept nogil


cdef struct Batch:
    Routine routine
    void* function
    char job
    int m, n, k
    char* data[MOST_ARRAYS]
    int64_t steps[MOST_ARRAYS]
    int32_t* infos
    bint tiled
    tn_lapack lapack


cdef int call(const Batch* batch, P a, P b, P c, P d) noexcept nogil:
    cdef void* f = batch.function
    cdef int m = batch.m, n = batch.n, k = batch.k
    if batch.routine == GETRF or batch.routine == GEQRF:
        return (<Factor>f)(COLUMN_MAJOR, m, n, a, m, b)
    if batch.routine == GESV:
        return (<Solve>f)(COLUMN_MAJOR, n, k, a, n, b, c, n)
    if batch.routine == POTRF:
        return (<Cholesky>f)(COLUMN_MAJOR, batch.job, n, a, n)
    if batch.routine == ORGQR:
        return (<Expand>f)(COLUMN_MAJOR, m, n, k, a, m, b)
    if batch.routine == GESDD:
        return (<Singular>f)(COLUMN_MAJOR, batch.job, m, n, a, m, b, c, m, d, k)
    if batch.routine == SYEVD:
        return (<Hermitian>f)(COLUMN_MAJOR, batch.job, b"L", n, a, n, b)
    if batch.routine == GEEV_REAL:
        return (<RealEigen>f)(COLUMN_MAJOR, b"N", batch.job, n, a, n, b, c, NULL, 1, d, n)
    return (<ComplexEigen>f)(COLUMN_MAJOR, b"N", batch.job, n, a, n, b, NULL, 1, d, n)


cpdef bint suits_tiles(int64_t rows, int64_t columns) noexcept:
    """Whether a real matrix's singular values are found by tiles. It is never so if it is wide."""
    is_tall = rows // 4 >= columns > 1 and rows * columns >= LEAST_TALL
    return (is_tall or rows >= columns >= LEAST_TILED) and columns <= MOST_REDUCED


cdef bint is_tiled(const Batch* batch, tn_dtype dtype) except -1:
    cdef int m = batch.m, n = batch.n
    if batch.routine == SYEVD:
        return (LEAST_DIVIDED if batch.job == b"V" else LEAST_TILED) <= n <= MOST_REDUCED
    if batch.routine == GESDD:
        return suits_tiles(m, n)
    if batch.routine in (GEQRF, ORGQR) and not tn_is_complex(dtype):
        return min(m, n) >= LEAST_REFLECTORS and <int64_t>m * n >= LEAST_TALL
    if batch.routine in (GEQRF, ORGQR) and suits_tiles(m, n):
        return n >= 3 * LEAST_REFLECTORS
    if batch.routine == GESV and min(n, batch.k) >= LEAST_SHARED:
        return True
    return batch.routine < GEEV_REAL and min(m, n) >= LEAST_TILED


cdef int call_tiled(const Batch* batch, char* a, char* b, char* c, char* d) noexcept nogil:
    cdef const tn_lapack* lapack = &batch.lapack
    cdef int m = batch.m, n = batch.n, k = batch.k
    if batch.routine == GETRF:
        return tn_lapack_getrf(lapack, n, a, <int*>b)
    if batch.routine == GESV:
        return tn_lapack_gesv(lapack, n, k, a, <int*>b, c)
    if batch.routine == POTRF:
        return tn_lapack_potrf(lapack, batch.job == b"U", n, a)
    if batch.routine == GEQRF:
        return tn_lapack_geqrf(lapack, m, n, a, b)
    if batch.routine == ORGQR:
        return tn_lapack_orgqr(lapack, m, n, k, a, b)
    if not tn_lapack_can_reduce(lapack, m, n, a):
        return call(batch, a, b, c, d)
    if batch.routine == SYEVD:
        return tn_lapack_syevd(lapack, batch.job == b"V", n, a, b)
    k = m if batch.job == b"A" else n if batch.job == b"S" else 0
    return tn_lapack_gesdd(lapack, m, n, k, a, b, c, d)


cdef void call_each(void* context, int64_t begin, int64_t end, int slot) noexcept nogil:
    cdef const Batch* b = <const Batch*>context
    cdef int64_t i
    cdef char* at[MOST_ARRAYS]
    cdef int k
    for i in range(begin, end):
        for k in range(MOST_ARRAYS):
            at[k] = b.data[k] + i * b.steps[k]
        if b.tiled:
            b.infos[i] = call_tiled(b, at[0], at[1], at[2], at[3])
        else:
            b.infos[i] = call(b, at[0], at[1], at[2], at[3])


cdef bint run_stacked(Batch* batch, tn_dtype dtype, int64_t count) noexcept nogil:
    if not (
        batch.routine <= POTRF and dtype in (TN_FLOAT32, TN_FLOAT64) and count >= LEAST_STACKED
        and batch.m == batch.n <= TN_MOST_STACKED and (batch.k or batch.routine != GESV)
    ):
        return False
    cdef tn_small_matrices stack
    stack.dtype, stack.n, stack.count, stack.columns = dtype, batch.n, count, batch.k
    stack.a, stack.b, stack.upper = batch.data[0], NULL, batch.job == b"U"
    stack.pivots, stack.infos = <int*>batch.data[1], <int*>batch.infos
    if batch.routine == GESV:
        stack.b = batch.data[2]
    tn_lapack_stacked(&stack, batch.routine == POTRF)
    return True


cdef void* addresses[<int>GEEV_COMPLEX + 1][<int>TN_DTYPE_COUNT_]  # Those found so far.


cdef void* find(str op, str name) except NULL:
    cdef bytes symbol = f"scipy_LAPACKE_{name}".encode()
    cdef void* address = tn_blas_symbol(symbol)
    if address == NULL and errno == ENOMEM:
        raise MemoryError(f"{op}: there is no room to load LAPACK")
    if address == NULL:
        raise RuntimeError(
            f"{op}: needs LAPACKE_{name} from the package scipy-openblas32, which cannot be "
            "loaded; tensorn.show_config() says why"
        )
    return address


cdef int choose_routine(Batch* batch, str op, str name, tn_dtype dtype) except -1:
    prefix = PREFIXES[dtype]
    batch.routine = ROUTINES[name][0]
    if tn_is_complex(dtype) and batch.routine == GEEV_REAL:
        batch.routine = GEEV_COMPLEX
    cdef void** address = &addresses[<int>batch.routine][<int>dtype]
    if address[0] == NULL:
        (<Switch>find(op, "set_nancheck"))(0)  # NaN is to propagate, as it does in arithmetic.
        address[0] = find(op, prefix + (COMPLEX_NAMES.get(name, name) if prefix in "cz" else name))
    batch.function = address[0]
    return 0


def run(str op, str name, *arrays, str job="N", int64_t k=0):
    """Call a routine for each matrix, and return its `info` values as an int32 tensor.

    `arrays` are the routine's arrays in LAPACK's order, each stacked alike, contiguous and on the
    CPU. They must have the sizes that it needs. The first holds the matrices as (..., columns,
    rows), which is LAPACK's column-major order. `k` is the routine's third size, if it has one.
    """
    cdef Batch batch
    cdef Handle first = as_destination(arrays[0]), array
    cdef const tn_tensor* a = first.ptr
    cdef Handle infos = new_tensor(op, first.shape[:-2], dtype_object(TN_INT32), None, None, True)
    cdef int64_t count = infos.ptr.count, rows = a.sizes[a.ndim - 1], columns = a.sizes[a.ndim - 2]
    cdef int i, threads
    if a.count == 0:
        return infos
    if max(rows, columns, k) > INT_MAX or a.count // count > INT_MAX:
        raise ValueError(f"{op}: a matrix of {rows} by {columns} is too large for 32-bit LAPACK")
    cdef int needed = ROUTINES[name][1]
    if len(arrays) != needed:
        raise TypeError(f"{name} takes {needed} arrays, got {len(arrays)}")
    choose_routine(&batch, op, name, a.dtype)
    batch.job, batch.m, batch.n, batch.k = ord(job), rows, columns, k
    batch.infos = <int32_t*>infos.ptr.data
    batch.tiled = is_tiled(&batch, a.dtype) and tn_lapack_open(&batch.lapack, a.dtype)
    for i in range(MOST_ARRAYS):
        array = as_destination(arrays[min(i, needed - 1)])
        batch.data[i] = array.ptr.data
        batch.steps[i] = array.ptr.count // count * tn_itemsize(array.ptr.dtype)
    cdef bint done
    with nogil:
        done = run_stacked(&batch, a.dtype, count)
    if done:
        return infos
    with nogil:
        threads = tn_threads_for(count * 300.0 + <double>a.count * (10 + 0.1 * min(rows, columns)))
        if batch.tiled and 2 * count <= threads:
            threads = batch.lapack.threads = tn_blas_enter(threads)
            call_each(&batch, 0, count, 0)
        else:
            threads = tn_blas_enter(<int>min(threads, count))
            tn_parallel_for(count, threads, call_each, &batch)
        tn_blas_leave(threads)
    return infos


def condense(str op, Handle x not None, bint keeps, /):
    """Short matrices with the R of `x`, and if it `keeps` them, the reflectors for `expand`.

    `x` is a stack of real matrices on the CPU, at least twice as tall as they are wide.
    """
    cdef const tn_tensor* tall = readable(x)
    count, m, n = x.shape
    cdef tn_tall_plan plan = tn_tall_cut(tall.dtype, m, n)
    rows, blocks = n + plan.chunks * n, count * plan.chunks * plan.blocks if keeps else 0
    cdef Handle stack = new_tensor(op, (count, rows, n), x.dtype, x.device, None, False)
    cdef Handle kept = new_tensor(op, (blocks, plan.block_size), x.dtype, x.device, None, False)
    cdef tn_status status
    with nogil:
        status = tn_tall_condense(&plan, stack.ptr, kept.ptr.data if keeps else NULL, tall)
    check(status)
    return stack, kept


def expand(str op, Handle q not None, Handle reflectors not None, int64_t m, /):
    """The Q or U of matrices of `m` rows, from that of what `condense` made of them."""
    cdef const tn_tensor* stack = readable(q)
    count, _, n = q.shape
    cdef tn_tall_plan plan = tn_tall_cut(stack.dtype, m, n)
    cdef Handle tall = new_tensor(op, (count, m, n), q.dtype, q.device, None, False)
    cdef tn_status status
    with nogil:
        status = tn_tall_expand(&plan, tall.ptr, reflectors.ptr.data, stack)
    check(status)
    return tall


# Short ways for one small real matrix. As those in _core/shortcuts do, they spare the primitive,
# and give None for whatever is unusual or wrong. They make the call that `run` would.

cdef const tn_tensor* small_square(object value) noexcept:
    cdef const tn_tensor* t = at_hand(<PyObject*>value)
    if t == NULL or t.ndim != 2 or t.dtype not in (TN_FLOAT32, TN_FLOAT64) or not is_unwatched():
        return NULL
    return t if 0 < t.sizes[0] == t.sizes[1] < LEAST_SHARED else NULL


# A view of a buffer as a column-major vector or matrix like `t`.
cdef void view_columns(tn_tensor* view, double* buffer, const tn_tensor* t) noexcept:
    tn_tensor_borrow(view, t)
    view.data, view.writable = <char*>buffer, True
    view.strides[0], view.strides[1] = 1, t.sizes[0]
    tn_tensor_refresh(view)


cdef int call_alone(str op, str name, const tn_tensor* a, int k, P pivots, P b) except? -1:
    cdef Batch batch
    cdef int info
    choose_routine(&batch, op, name, a.dtype)
    batch.m, batch.n, batch.k = a.sizes[0], a.sizes[0], k
    with nogil:
        tn_blas_enter(1)
        info = call(&batch, a.data, pivots, b, NULL)
        tn_blas_leave(1)
    return info


def solve_small(str op, x1, x2, /):
    """`solve`, or with None for `x2` the inverse."""
    cdef double buffers[2][LEAST_SHARED * LEAST_SHARED]
    cdef int pivots[LEAST_SHARED]
    cdef int i
    cdef tn_tensor factors, solutions
    cdef const tn_tensor* a = small_square(x1)
    cdef const tn_tensor* b = a if x2 is None else at_hand(<PyObject*>x2)
    if a == NULL or b == NULL or not (b.dtype == a.dtype and 1 <= b.ndim <= 2):
        return None
    cdef int64_t n = a.sizes[0]
    if b.sizes[0] != n or not 0 < b.count < n * LEAST_SHARED:
        return None
    view_columns(&factors, buffers[0], a)
    view_columns(&solutions, buffers[1], b)
    check(tn_copy(&factors, a))
    if x2 is not None:
        check(tn_copy(&solutions, b))
    else:
        memset(solutions.data, 0, a.count * tn_itemsize(a.dtype))
        for i in range(0, a.count, n + 1):
            if a.dtype == TN_FLOAT32:
                (<float*>solutions.data)[i] = 1
            else:
                (<double*>solutions.data)[i] = 1
    if call_alone(op, "gesv", &factors, b.count // n, pivots, solutions.data):
        return None
    cdef tn_tensor* result
    check(tn_clone(&result, &solutions))
    return wrap(result)


def det_small(x, /):
    cdef double buffer[LEAST_SHARED * LEAST_SHARED]
    cdef int pivots[LEAST_SHARED]
    cdef int i
    cdef tn_tensor factors
    cdef const tn_tensor* a = small_square(x)
    if a == NULL:
        return None
    view_columns(&factors, buffer, a)
    check(tn_copy(&factors, a))
    if call_alone("det", "getrf", &factors, 0, pivots, NULL):
        return None
    cdef bint is_odd = False
    for i in range(a.sizes[0]):
        is_odd ^= pivots[i] != i + 1
    factors.ndim, factors.strides[0] = 1, a.sizes[0] + 1
    tn_tensor_refresh(&factors)
    cdef tn_tensor* product = NULL
    check(tn_reduce(&product, TN_REDUCE_PROD, &factors, NULL))
    result = as_result(wrap(product))
    cdef double value = float(result)
    if value == 0 or not isfinite(value):
        return None
    return -result if is_odd else result
