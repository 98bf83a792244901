#!/usr/bin/env bash
# Runs the Python tests under ASan and UBSan, on a copy of the tree built with them. Cython's bounds
# checks are always on. Needs Linux and GCC. Arguments go to pytest.
. "$(dirname "$0")/common.sh"
WORK=$ROOT/build/sanitize

step "Building"
copy_tree "$WORK"
cd "$WORK"
if [ "$(uname -m)" = x86_64 ] && ! grep -q avx512vl /proc/cpuinfo; then
    build -C ccore $(avx512_objects) # They cannot run, and compile much faster plain.
fi
SANITIZE=1 "$PYTHON" setup.py --quiet build_ext --inplace

step "Python tests"
# ASan must find the C++ runtime when it starts. Python itself does not free everything.
export LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export PYTHONMALLOC=malloc PYTHONPATH=$WORK
"$PYTHON" -m pytest --quiet --capture=sys "$@"
