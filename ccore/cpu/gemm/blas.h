/* OpenBLAS: loading it, choosing it, and the gate in front of it. It runs single-threaded, on tiles
 * that our own threads hand it. */
#ifndef TN_CPU_BLAS_H
#define TN_CPU_BLAS_H

#include "core/backend/product_backend.h"

/* CBLAS with 32-bit sizes, for one dtype. Real routines take scalars by value, and complex ones by
 * address. */
#define TN_BLAS_ROUTINES(Scalar)                                                                   \
    void (*gemm)(int, int, int, int, int, int, Scalar, const void *, int, const void *, int,       \
                 Scalar, void *, int);                                                             \
    void (*gemv)(int, int, int, int, Scalar, const void *, int, const void *, int, Scalar, void *, \
                 int);                                                                             \
    void (*syrk)(int, int, int, int, int, Scalar, const void *, int, Scalar, void *, int)

typedef struct {
    struct {
        TN_BLAS_ROUTINES(float);
        float (*dot)(int, const void *, int, const void *, int);
        void (*axpy)(int, float, const void *, int, void *, int);
    } s;
    struct {
        TN_BLAS_ROUTINES(double);
        double (*dot)(int, const void *, int, const void *, int);
        void (*axpy)(int, double, const void *, int, void *, int);
    } d;
    struct {
        TN_BLAS_ROUTINES(const void *);
        void (*dot)(int, const void *, int, const void *, int, void *);
    } c, z;
    const char *(*get_config)(void);
    int (*get_num_threads)(void);
    void (*set_num_threads)(int);
} tn_blas;

/* The library if this product should use it, else NULL. */
const tn_blas *tn_blas_for(const tn_gemm *gemm);

/* Waits until up to `threads` threads may call the library, and returns how many may. Pass that
 * number to tn_blas_leave. */
TN_PACKAGE_API int tn_blas_enter(int threads);
TN_PACKAGE_API void tn_blas_leave(int threads);

/* Loads the library and finds any other routine of it; NULL if either is missing, with ENOMEM in
 * errno if there is no room for it. Call this before entering the gate, and the routine inside it.
 */
TN_PACKAGE_API void *tn_blas_symbol(const char *name);

/* Loads the library, and describes its version and build or why it is unavailable. */
TN_PACKAGE_API bool tn_blas_describe(char *text, size_t capacity);

/* The largest size or stride that OpenBLAS is given; larger problems are cut or copied. Tests lower
 * it, while no product runs, to reach those paths with small operands. */
TN_PACKAGE_API int tn_blas_limit;

#endif
