/* The C tests' harness: a test is a function, and a failed check reports its line and goes on. */
#ifndef TN_TESTS_CHECK_H
#define TN_TESTS_CHECK_H

#include <stdio.h>
#include <string.h>

#include "tensorn/tensorn.h"

static int checks_failed, tests_passed, tests_failed;

static inline void check_that(int holds, const char *text, const char *file, int line) {
    if (holds) return;
    checks_failed++;
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, text, tn_last_error());
}

#define CHECK(condition) check_that(!!(condition), #condition, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK((call) == TN_OK)
#define CHECK_FAILS(call, status, words) CHECK((call) == (status) && strstr(tn_last_error(), words))
#define SIZES(...) ((const int64_t[]){__VA_ARGS__})

static inline void run_test(void (*test)(void)) {
    const int before = checks_failed;
    test();
    *(checks_failed == before ? &tests_passed : &tests_failed) += 1;
}

/* The exit status. */
static inline int report(void) {
    printf("%d passed, %d failed\n", tests_passed, tests_failed);
    return tests_failed != 0;
}

#endif
