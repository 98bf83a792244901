#include "cpu/shared/isa.h"

#include <stdlib.h>
#include <strings.h>

#include "tensorn/device.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

static const char *const names[] = {"baseline", "avx2", "avx512"};

tn_isa tn_isa_level;
bool tn_has_byte_dots;

static tn_isa best_supported(void) {
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    __builtin_cpu_init();
    if (!(f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
          __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")))
        return TN_ISA_BASELINE;
    if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")))
        return TN_ISA_AVX2;
    return TN_ISA_AVX512;
#else
    return TN_ISA_BASELINE;
#endif
}

static bool supports_byte_dots(void) {
#ifdef __x86_64__
    enum { AVX_VNNI = 1 << 4, AVX512_VNNI = 1 << 11 };
    unsigned eax, ebx, ecx, edx;
    if (tn_isa_level == TN_ISA_AVX512)
        return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & AVX512_VNNI);
    return tn_isa_level == TN_ISA_AVX2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
           (eax & AVX_VNNI);
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    return true;
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

__attribute__((constructor)) static void choose_isa(void) {
    const char *cap = getenv("TENSORN_ISA");
    tn_isa_level = best_supported();
    for (tn_isa isa = TN_ISA_BASELINE; cap && isa < tn_isa_level; isa++)
        if (strcasecmp(cap, names[isa]) == 0) tn_isa_level = isa;
    const char *dots = getenv("TENSORN_BYTE_DOTS");
    tn_has_byte_dots = supports_byte_dots() && !(dots && strcasecmp(dots, "0") == 0);
}

const char *tn_isa_name(void) { return names[tn_isa_level]; }
