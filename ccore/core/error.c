#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/common.h"

static _Thread_local char message[768];

const char *tn_last_error(void) { return message; }

void tn_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

const char *tn_shape_text(char *buffer, int ndim, const int64_t *sizes) {
    enum { LONGEST_ENTRY_AND_END = 32 };
    int length = sprintf(buffer, "(");
    for (int i = 0; i < ndim; i++) {
        if (length > TN_SHAPE_TEXT_BYTES - LONGEST_ENTRY_AND_END) {
            length += sprintf(buffer + length, ", ...");
            break;
        }
        length += sprintf(buffer + length, "%s%" PRId64, i ? ", " : "", sizes[i]);
    }
    sprintf(buffer + length, ndim == 1 ? ",)" : ")");
    return buffer;
}
