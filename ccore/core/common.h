/* What every file of the library uses: attributes, failing, and small arithmetic. */
#ifndef TN_CORE_COMMON_H
#define TN_CORE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensorn/status.h"

/* Exported for the Python package alone. Such a function may change in any release. */
#define TN_PACKAGE_API TN_API

#define TN_INLINE static inline __attribute__((always_inline))
#define TN_NOINLINE __attribute__((noinline))
#define TN_LIKELY(x) __builtin_expect(!!(x), 1)
#define TN_UNLIKELY(x) __builtin_expect(!!(x), 0)
/* In a loop of a few turns, stops the compiler from putting a slower memcpy or memset there. */
#define TN_KEEP_LOOP() __asm__("")
#define TN_JOIN_(a, b) a##b
#define TN_JOIN(a, b) TN_JOIN_(a, b)

/* Returns from the calling function if a call fails. */
#define TN_TRY(call)                                       \
    do {                                                   \
        const tn_status status_ = (call);                  \
        if (TN_UNLIKELY(status_ != TN_OK)) return status_; \
    } while (0)

TN_PACKAGE_API void tn_set_error(const char *format, ...)
    __attribute__((cold, format(printf, 1, 2)));

/* Sets this thread's message and gives `status`. A message starts with the operation's name. */
#define tn_fail(status, ...) (tn_set_error(__VA_ARGS__), (status))

/* A shape as Python prints it, for a message. It lives until the end of the enclosing block. */
enum { TN_SHAPE_TEXT_BYTES = 200 };
TN_PACKAGE_API const char *tn_shape_text(char *buffer, int ndim, const int64_t *sizes);
#define TN_SIZES_TEXT(ndim, sizes) tn_shape_text((char[TN_SHAPE_TEXT_BYTES]){0}, ndim, sizes)
#define TN_SHAPE_TEXT(t) TN_SIZES_TEXT((t)->ndim, (t)->sizes)

static inline int64_t tn_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tn_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tn_abs(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t tn_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t tn_round_up(int64_t a, int64_t b) { return tn_ceil_div(a, b) * b; }

#endif
