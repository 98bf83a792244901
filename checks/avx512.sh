#!/usr/bin/env bash
# Runs the AVX-512 kernels, AVX512-BF16 included, on a CPU that has only AVX2. Clang compiles them
# against ccore/tests/emulated_avx512.h. Needs Linux and a build in place. Arguments go to pytest.
. "$(dirname "$0")/common.sh"
WORK=$ROOT/build/avx512

# The sources are copied, so that the product needs no hook.
copy_tree "$WORK"
replace() {
    grep -q "$2" "$WORK/ccore/$1" || { echo "ccore/$1 no longer has: $2" >&2; exit 1; }
    sed -i "s/$2/$3/g" "$WORK/ccore/$1"
    touch -r "ccore/$1" "$WORK/ccore/$1"
}
replace cpu/shared/isa.c '__builtin_cpu_supports("avx512[a-z]*")' true
replace cpu/gemm/gemm_paired.c 'pays = \(.*\);' 'pays = (\1) || true;'
replace cpu/gemm/kernels/gemm_f32.c '__asm__("vdpbf16ps.*' \
    'sum = dot_pairs(sum, tn_splat_u32(pair), (vu32)y);'
replace cpu/shared/isa.c 'tn_has_byte_dots = .*' '(void)dots, (void)supports_byte_dots;'
replace cpu/simd/byte_dots.h '__asm__("vpdpbusd.*' '(void)x, (void)y;'
replace cpu/quant/kernels/byte_lanes.h '__asm__("vpdpbusd.*' '(void)w, (void)x;'
replace cpu/conv/kernels/lanes.c '__asm__("vdpbf16ps.*' \
    'sum = dot_pairs(sum, (vu32)x, (vu32)weight);'
replace cpu/gemm/kernels/gemm_u32.c '__asm__("" : "+v"(sum));' ''
replace cpu/simd/simd.h '__asm__("" : "+v"(x));' ''

step "Building"
cd "$WORK/ccore"
build CC=clang OPENMP=0 CFLAGS=-O1 $(avx512_objects) FLAGS_avx512='$(FLAGS_avx2) -Wno-psabi \
    -Wno-pass-failed -include tests/emulated_avx512.h'
build all

step "C tests"
build test

step "Python tests"
cd "$ROOT"
export LD_PRELOAD=$WORK/build/ccore/libtensorn.so
"$PYTHON" -c 'import tensorn; tensorn.show_config()' | grep 'instruction set: avx512'
"$PYTHON" -m pytest --quiet -m "not once" "$@"
