/* Calling BLAS and LAPACK in any dtype, and what the factorisations share. */
#ifndef TN_CPU_LAPACK_ROUTINES_H
#define TN_CPU_LAPACK_ROUTINES_H

#include "core/parallel.h"
#include "core/storage.h"
#include "cpu/lapack/lapack.h"
#include "cpu/shared/isa.h"

/* clang-format off */
typedef enum {
    GEMM, TRSM, HERK, LASWP, GETRF, GETRS, POTRF, GEQRT3, LARFB, LASET, GEMV,
    AXPY, LARFG, STEDC, BDSDC, IAMAX, DOT, ROT, /* From this line on, for real dtypes only. */
    LAED4 /* Always in float64. */
} tn_routine;
/* clang-format on */

/* Fortran takes every argument by address. */
void tn_lapack_call(const tn_lapack *lapack, tn_routine routine, const void *const *arguments,
                    int count);
#define CALL(lapack, routine, ...)                                 \
    tn_lapack_call(lapack, routine, (const void *[]){__VA_ARGS__}, \
                   (int)(sizeof((const void *[]){__VA_ARGS__}) / sizeof(void *)))
#define INT(x) (&(int){(int)(x)})
#define NUMBER(lapack, x)                                                             \
    (tn_real_dtype((lapack)->dtype) == TN_FLOAT32 ? (void *)(float[2]){(float)(x), 0} \
                                                  : (void *)(double[2]){(x), 0})

typedef struct {
    char *data;
    int stride; /* From one column to the next, in elements. */
} tn_columns;

static inline char *tn_entry(const tn_lapack *lapack, tn_columns a, int64_t row, int64_t column) {
    return a.data + (row + column * a.stride) * tn_itemsize(lapack->dtype);
}

static inline tn_columns tn_corner(const tn_lapack *lapack, tn_columns a, int row, int column) {
    return (tn_columns){tn_entry(lapack, a, row, column), a.stride};
}

static inline double tn_read_real(const tn_lapack *lapack, const char *x) {
    return lapack->dtype == TN_FLOAT32 ? *(const float *)x : *(const double *)x;
}

/* A block as two of Fortran's arguments. */
#define BLOCK(lapack, a, row, column) tn_entry(lapack, a, row, column), INT((a).stride)

static inline int tn_lapack_threads(const tn_lapack *lapack, double nanoseconds) {
    return (int)tn_min(tn_threads_for(nanoseconds), lapack->threads);
}

/* Room for this many elements, or NULL. */
static inline tn_storage *tn_lapack_room(const tn_lapack *lapack, int64_t count) {
    tn_storage *room;
    const size_t nbytes = (size_t)(count * tn_itemsize(lapack->dtype));
    return tn_storage_new(&room, nbytes, NULL) == TN_OK ? room : NULL;
}

/* k Householder reflectors of this length, as geqrf leaves them or, by rows, as gelqf does. */
typedef struct {
    tn_columns vectors;
    char *tau;
    int length, k;
    bool by_rows;
} tn_reflectors;

/* Multiplies `count` columns of c by their Q from the left or, by rows, as many rows from the
 * right. With `is_identity`, which is for columns, c is first set to the identity, and that saves
 * work. */
int tn_lapack_reflect(const tn_lapack *lapack, tn_reflectors reflectors, tn_columns c, int count,
                      bool is_identity);

/* The eigenvectors of a real symmetric tridiagonal matrix, as the dense n by n `vectors`. Its
 * eigenvalues replace the diagonal, ascending. `beside` is overwritten. Returns as stedc does. */
int tn_lapack_tridiagonal(const tn_lapack *lapack, int n, char *diagonal, char *beside,
                          char *vectors);

/* Matrices [first, first + count) of a stack, a vector of them at most. */
typedef void (*tn_stack_kernel)(const tn_small_matrices *stack, int64_t first, int count);

enum { TN_GROUP = 4 }; /* The reflectors that are applied to a column in one pass. */

/* Some rows of a tall matrix, column-major, which become the vectors of n reflectors. */
typedef struct {
    char *vectors;
    /* TN_GROUP numbers for each: its products with those before it in its group, then its factor.
     */
    char *couplings;
    int n, height, stride; /* Zeros fill the height up to a multiple of four vectors. */
    bool is_first;         /* Of its chunk. It then has n rows at least. */
} tn_row_block;

/* A cache line between the columns keeps them in different sets of the cache. */
static inline int tn_row_block_stride(int64_t itemsize, int64_t rows) {
    return (int)((tn_round_up(rows * itemsize, 4 * 64) + 64) / itemsize);
}

/* In elements. */
static inline int64_t tn_row_block_size(int64_t itemsize, int64_t rows, int64_t n) {
    return n * tn_row_block_stride(itemsize, rows) + tn_round_up(n * TN_GROUP, 16);
}

static inline tn_row_block tn_row_block_at(char *data, int64_t itemsize, int64_t rows, int n,
                                           bool is_first) {
    const int stride = tn_row_block_stride(itemsize, rows), height = stride - (int)(64 / itemsize);
    return (tn_row_block){data, data + itemsize * n * stride, n, height, stride, is_first};
}

typedef struct {
    /* What columns [first, end) of a symmetric matrix's lower triangle, and their mirror image,
     * add to its product with x. It writes y from `first` on. For float32, then float64. */
    void (*symmetric[2])(char *y, tn_columns a, const char *x, int n, int first, int end);
    tn_stack_kernel solve[2], cholesky[2];
    /* Folds a block into the dense n by n R of the blocks before it. */
    void (*factor_block[2])(const tn_row_block *block, char *triangle);
    /* Multiplies `count` columns of n rows, with zeros below them, by the block's Q. Its rows of
     * the product go to `columns`, which lie as it does; the rest replaces `top`. */
    void (*expand_block[2])(const tn_row_block *block, char *columns, char *top, int count);
    int floats; /* In a vector. */
} tn_lapack_kernels;
TN_ISA_DECLARE(tn_lapack_kernels, tn_lapacks);

#endif
