#!/usr/bin/env bash
# Other compilers and CPUs, from x86-64 Linux. Arguments choose among:
#   clang           the C tests, with and without OpenMP
#   aarch64         the C tests, cross-compiled and emulated
#   aarch64-python  likewise the Python tests, with Debian 12's Python; it needs root, and PYTHON
#                   must be 3.11 too. PYTEST_ADDOPTS can choose a sample.
#   old-cpu         the package on an emulated CPU without AVX
# On Debian it needs clang, libomp-dev, gcc-aarch64-linux-gnu, qemu-user and mmdebstrap.
. "$(dirname "$0")/common.sh"

for check in ${*:-clang aarch64 aarch64-python old-cpu}; do
    case $check in
    clang)
        options=(-C ccore test CC=clang BUILD=../build/clang WERROR=1)
        rm -f build/clang/core/{parallel,team}.o # The files that use OpenMP.
        step "C tests: Clang without OpenMP, as on macOS"
        build "${options[@]}" OPENMP=0
        step "C tests: Clang with OpenMP"
        build "${options[@]}" OPENMP=1 -W core/parallel.c -W core/team.c
        ;;
    aarch64)
        step "C tests: aarch64"
        build -C ccore test CC=aarch64-linux-gnu-gcc BUILD=../build/aarch64 WERROR=1 \
            RUN="qemu-aarch64 -L /usr/aarch64-linux-gnu"
        ;;
    aarch64-python)
        step "Python tests: aarch64"
        system=$ROOT/build/arm64-system tree=$ROOT/build/arm64-tree
        [ -d "$system" ] || mmdebstrap --quiet --variant=extract --arch=arm64 \
            --include=python3,libpython3-dev,libgomp1,libstdc++6 bookworm "$system"
        "$PYTHON" -m pip install --quiet --disable-pip-version-check --upgrade --only-binary :all: \
            --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --group test \
            --target "$system/usr/lib/python3/dist-packages" \
            $(declared 't["project"]["dependencies"]')
        # Python takes this script for its own executable, so the tests can start more of it.
        printf '#!/bin/sh\nexec qemu-aarch64 -L "%s" -0 "$0" "%s" "$@"\n' \
            "$system" "$system/usr/bin/python3.11" >"$system/usr/bin/emulated"
        chmod +x "$system/usr/bin/emulated"
        copy_tree "$tree"
        (
            cd "$tree"
            CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
                CFLAGS="-I$system/usr/include/python3.11 -idirafter $system/usr/include" \
                SETUPTOOLS_EXT_SUFFIX=.cpython-311-aarch64-linux-gnu.so \
                "$PYTHON" setup.py --quiet build_ext --inplace
            # Vectors of 256 bits, as a Graviton 3 has. With QEMU's 512, OpenBLAS's generic kernels
            # get syrk wrong, for NumPy too. The A64FX, which has 512, has kernels of its own.
            tests=(env PYTHONPATH="$tree" "$system/usr/bin/emulated" -m pytest --quiet -n "$JOBS")
            QEMU_CPU=max,sve256=on,sme=off "${tests[@]}" -m "not once"
            step "OpenBLAS's products: aarch64 with the matrix extension"
            QEMU_CPU=max,sve256=on "${tests[@]}" tests/gemm/test_backends.py -k "overwrite or split"
        )
        ;;
    old-cpu)
        step "The package, built in place, on a CPU without AVX"
        unset OPENBLAS_CORETYPE # It may name kernels that this CPU cannot run.
        emulated=(qemu-x86_64 -cpu Nehalem "$(command -v "$PYTHON")")
        "${emulated[@]}" -c 'import tensorn; tensorn.show_config()' | grep 'set: baseline'
        "${emulated[@]}" checks/installed.py
        ;;
    *)
        echo "There is no check called $check." >&2
        exit 2
        ;;
    esac
done
