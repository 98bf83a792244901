/* How calls fail. A call that can fail returns tn_status. On failure it leaves its outputs and
 * operands untouched and sets this thread's message. The library never prints, aborts or exits. */
#ifndef TENSORN_STATUS_H
#define TENSORN_STATUS_H

#ifdef __cplusplus
#define TN_API extern "C" __attribute__((visibility("default")))
#else
#define TN_API extern __attribute__((visibility("default")))
#endif

typedef enum {
    TN_OK = 0,
    TN_ERR_VALUE,    /* A shape, a size or a destination that does not fit. */
    TN_ERR_TYPE,     /* The operation does not exist for the dtype. */
    TN_ERR_INDEX,    /* An index out of range. */
    TN_ERR_NOMEM,    /* Memory ran out. */
    TN_ERR_AXIS,     /* An axis out of range. */
    TN_ERR_OVERFLOW, /* An integer scalar that the dtype cannot hold. */
    TN_ERR_DEVICE    /* A device or library that is missing or has failed. */
} tn_status;

/* Borrowed; valid until this thread's next failure. */
TN_API const char *tn_last_error(void);

#endif
