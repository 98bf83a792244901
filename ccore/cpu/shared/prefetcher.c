#include "cpu/shared/prefetcher.h"

#include <limits.h>
#include <stdbool.h>

tn_prefetcher_traits tn_prefetcher = {.too_many_streams = INT_MAX};

#ifdef __x86_64__
#include <cpuid.h>

__attribute__((constructor)) static void identify(void) {
    enum { ZEN_5_FAMILY = 26 };
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(0, &eax, &ebx, &ecx, &edx) || ebx != signature_AMD_ebx) return;
    __cpuid(1, eax, ebx, ecx, edx);
    const bool from_zen_5 = (eax >> 8 & 15) + (eax >> 20 & 255) >= ZEN_5_FAMILY;
    tn_prefetcher.too_many_streams = from_zen_5 ? 8 : 16;
    const bool from_zen_4 = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_AVX512F;
    tn_prefetcher.fetching = from_zen_5 ? TN_FETCH_ALL : from_zen_4 ? TN_FETCH_SOME : TN_FETCH_NONE;
}
#endif
