/* The kernels of the reductions for complex dtypes, element by element. */
#include "cpu/reduce/folds.h"
#include "cpu/shared/complex_order.h"

typedef float _Complex c64;
typedef double _Complex c128;

static inline c128 product(c128 x, c128 y) {
    c128 z;
    __real__ z = __real__ x * __real__ y - __imag__ x * __imag__ y;
    __imag__ z = __real__ x * __imag__ y + __imag__ x * __real__ y;
    return z;
}

static inline double squared(c128 x) { return __real__ x * __real__ x + __imag__ x * __imag__ x; }
static inline bool below(c128 x, c128 best) {
    return best == best && (x != x || tn_complex_less(x, best));
}
static inline bool above(c128 x, c128 best) {
    return best == best && (x != x || tn_complex_less(best, x));
}

#define KERNEL(name, T, AT, K, AT_POSITION, update)                                            \
    static void name(tn_accumulators acc, const char *block, int64_t row_stride, int64_t rows, \
                     int64_t cols, int64_t position) {                                         \
        for (int64_t r = 0; r < rows; r++)                                                     \
            for (int64_t c = 0; c < cols; c++) {                                               \
                const T x = ((const T *)(block + r * row_stride))[c];                          \
                AT *value = (AT *)acc.values + K;                                              \
                int64_t *where = (int64_t *)acc.extra + K, here = position + AT_POSITION;      \
                (void)where, (void)here;                                                       \
                update;                                                                        \
            }                                                                                  \
    }
#define KERNELS(name, T, AT, update)          \
    KERNEL(name##_along, T, AT, r, c, update) \
    KERNEL(name##_across, T, AT, c, r, update)
#define KEEP_IF(beats) \
    if (beats(x, *value)) (*value = x, *where = here)

KERNEL(squares_across, c128, double, c, r, *value += squared(x))
KERNELS(product, c128, c128, *value = product(*value, x))
KERNELS(min_c64, c64, c64, KEEP_IF(below))
KERNELS(max_c64, c64, c64, KEEP_IF(above))
KERNELS(min_c128, c128, c128, KEEP_IF(below))
KERNELS(max_c128, c128, c128, KEEP_IF(above))

#define FOLDER(name) {name##_along, name##_across}

const tn_folder tn_complex_folds[2][TN_FOLD_COUNT] = {
    {[TN_FOLD_MIN] = FOLDER(min_c64), FOLDER(max_c64), FOLDER(min_c64), FOLDER(max_c64)},
    {[TN_FOLD_SQUARES] = {NULL, squares_across},
     FOLDER(product),
     FOLDER(min_c128),
     FOLDER(max_c128),
     FOLDER(min_c128),
     FOLDER(max_c128)},
};
