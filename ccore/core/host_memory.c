/* Where the CPU's pools get their blocks. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/storage.h"

/* Large blocks are mapped on huge-page boundaries: one fault then does the work of 512. */
enum { HUGE_PAGE = 2 << 20 };

/* Middling ones start a page. malloc would put each a little further into its page than the last,
 * and a loop whose stores are just ahead of its loads in that way can take twice as long. */
enum { PAGE = 4096, PAGED_FROM = 8 * PAGE };

/* Those from this size on share huge pages: they are cut in turn from a longer run, and each is
 * unmapped by itself. A model's weights are then read about a tenth faster. */
enum { SHARING_FROM = 256 << 10, RUN = 16 * HUGE_PAGE };

/* Where the next is cut. A run ends on a multiple of its length. */
static atomic_uintptr_t run_next;

static bool shares_huge_pages(size_t nbytes) {
#ifdef MADV_HUGEPAGE
    return nbytes >= SHARING_FROM && nbytes % (size_t)sysconf(_SC_PAGESIZE) == 0;
#else
    (void)nbytes;
    return false;
#endif
}

static char *map_aligned(size_t nbytes, size_t alignment) {
    char *mapped =
        mmap(NULL, nbytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    const size_t before = -(uintptr_t)mapped % alignment;
    if (before) munmap(mapped, before);
    munmap(mapped + before + nbytes, alignment - before);
#ifdef MADV_HUGEPAGE
    madvise(mapped + before, nbytes, MADV_HUGEPAGE);
#endif
    return mapped + before;
}

/* Linux keeps a huge page whole while any of it is mapped. This advice makes it split the page. */
static void unmap_shared(void *data, size_t nbytes) {
#ifdef MADV_FREE
    madvise(data, nbytes, MADV_FREE);
#endif
    munmap(data, nbytes);
}

static void *cut_from_run(size_t nbytes) {
    uintptr_t at = atomic_load(&run_next);
    while (-at % RUN >= nbytes)
        if (atomic_compare_exchange_weak(&run_next, &at, at + nbytes)) return (void *)at;
    char *run = map_aligned(RUN, RUN);
    if (!run) return map_aligned(nbytes, (size_t)sysconf(_SC_PAGESIZE));
    at = atomic_exchange(&run_next, (uintptr_t)run + nbytes);
    if (at % RUN) unmap_shared((void *)at, -at % RUN);
    return run;
}

static void *host_allocate(tn_device device, size_t nbytes) {
    (void)device;
    if (nbytes >= HUGE_PAGE) return map_aligned(nbytes, HUGE_PAGE);
    if (shares_huge_pages(nbytes)) return cut_from_run(nbytes);
    return aligned_alloc(nbytes >= PAGED_FROM && nbytes % PAGE == 0 ? PAGE : 64, nbytes);
}

static void host_free(tn_storage *block) {
    if (block->capacity >= HUGE_PAGE)
        munmap(block->data, block->capacity);
    else if (shares_huge_pages(block->capacity))
        unmap_shared(block->data, block->capacity);
    else
        free(block->data);
}

const tn_allocator tn_host_allocator = {host_allocate, host_free, HUGE_PAGE, NULL, NULL, NULL};
