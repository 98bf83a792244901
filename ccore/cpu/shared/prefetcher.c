#include "cpu/shared/prefetcher.h"

tn_prefetcher_traits tn_prefetcher;

#ifdef __x86_64__
#include <cpuid.h>

__attribute__((constructor)) static void identify(void) {
    enum { ZEN_5_FAMILY = 26 };
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(0, &eax, &ebx, &ecx, &edx) || ebx != signature_AMD_ebx) return;
    __cpuid(1, eax, ebx, ecx, edx);
    tn_prefetcher.follows_few_streams = true;
    tn_prefetcher.wants_every_line = (eax >> 8 & 15) + (eax >> 20 & 255) >= ZEN_5_FAMILY;
}
#endif
