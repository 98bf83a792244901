/* Using a pool's block again, and telling AddressSanitizer which of its bytes may be touched. */
#ifndef TN_CORE_POOL_H
#define TN_CORE_POOL_H

#include "core/storage.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define IF_ON_HOST(block, call) ((block)->allocator == &tn_host_allocator ? call : (void)0)
#else
#define IF_ON_HOST(block, call) ((void)0)
#endif

/* Forgets a block's last life. */
static inline void tn_storage_reset(tn_storage *block, size_t nbytes) {
    block->nbytes = nbytes;
    block->born_zero = block->looked_up = false;
    block->loans = 0;
    block->writes = 0;
}

#endif
