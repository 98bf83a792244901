/* Where the CPU's pools get their blocks. */
#include <stdlib.h>
#include <sys/mman.h>

#include "core/storage.h"

/* Large blocks are mapped on huge-page boundaries: one fault then does the work of 512. */
enum { HUGE_PAGE = 2 << 20 };

/* Middling ones start a page. malloc would put each a little further into its page than the last,
 * and a loop whose stores are just ahead of its loads in that way can take twice as long. */
enum { PAGE = 4096, PAGED_FROM = 8 * PAGE };

static void *host_allocate(tn_device device, size_t nbytes) {
    (void)device;
    if (nbytes < HUGE_PAGE)
        return aligned_alloc(nbytes >= PAGED_FROM && nbytes % PAGE == 0 ? PAGE : 64, nbytes);

    char *mapped =
        mmap(NULL, nbytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    const size_t before = -(uintptr_t)mapped % HUGE_PAGE;
    if (before) munmap(mapped, before);
    munmap(mapped + before + nbytes, HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
    madvise(mapped + before, nbytes, MADV_HUGEPAGE);
#endif
    return mapped + before;
}

static void host_free(tn_storage *block) {
    if (block->capacity < HUGE_PAGE)
        free(block->data);
    else
        munmap(block->data, block->capacity);
}

const tn_allocator tn_host_allocator = {host_allocate, host_free, HUGE_PAGE, NULL, NULL, NULL};
