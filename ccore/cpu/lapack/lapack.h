/* The factorisations of one large matrix, on our threads.
 *
 * OpenBLAS stays on one thread, and is called for panels and tiles. Those are cut by the shape
 * alone, so no bit depends on the number of threads. Its own threads will not do: it starts them
 * unchecked even when it is given a callback, and they spin beside ours.
 *
 * Matrices are column-major and dense, and hold what they do for LAPACK's routine of the same name.
 * Each function returns that routine's `info`. Call them inside the gate of cpu/gemm/blas.h. */
#ifndef TN_CPU_LAPACK_H
#define TN_CPU_LAPACK_H

#include "core/dtype.h"

enum { TN_LAPACK_ROUTINES = 19, TN_LAPACK_NO_MEMORY = -1010 };

typedef struct {
    tn_dtype dtype;
    int threads; /* The most that may call OpenBLAS. */
    void *routines[TN_LAPACK_ROUTINES];
} tn_lapack;

/* Finds the routines for a dtype, outside the gate. False if one is missing. */
TN_PACKAGE_API bool tn_lapack_open(tn_lapack *lapack, tn_dtype dtype);

/* These two take a square matrix. */
TN_PACKAGE_API int tn_lapack_getrf(const tn_lapack *lapack, int n, char *a, int *pivots);
TN_PACKAGE_API int tn_lapack_gesv(const tn_lapack *lapack, int n, int count, char *a, int *pivots,
                                  char *b);
TN_PACKAGE_API int tn_lapack_potrf(const tn_lapack *lapack, bool upper, int n, char *a);
TN_PACKAGE_API int tn_lapack_geqrf(const tn_lapack *lapack, int m, int n, char *a, char *tau);
TN_PACKAGE_API int tn_lapack_orgqr(const tn_lapack *lapack, int m, int n, int k, char *a,
                                   char *tau);

/* Whether the next two take this matrix: it is real, and needs no scaling. */
TN_PACKAGE_API bool tn_lapack_can_reduce(const tn_lapack *lapack, int m, int n, char *a);
/* Reads the lower triangle. */
TN_PACKAGE_API int tn_lapack_syevd(const tn_lapack *lapack, bool vectors, int n, char *a,
                                   char *values);
/* For m >= n. u has `width` columns: m, n, or 0 if no vectors are wanted. */
TN_PACKAGE_API int tn_lapack_gesdd(const tn_lapack *lapack, int m, int n, int width, char *a,
                                   char *values, char *u, char *vt);

enum { TN_MOST_STACKED = 16 };

/* `count` real square matrices of up to TN_MOST_STACKED rows, end to end. */
typedef struct {
    tn_dtype dtype;
    int n;
    int64_t count, columns; /* Of b. */
    char *a, *b;
    int *pivots, *infos;
    bool upper;
} tn_small_matrices;

/* Each matrix's potrf; or its gesv, which gives only b; or, without b, its getrf, which gives only
 * the pivots and U's diagonal. These are our own kernels, and need no gate. */
TN_PACKAGE_API void tn_lapack_stacked(const tn_small_matrices *stack, bool cholesky);

#endif
