#!/usr/bin/env bash
# Builds the packages of HEAD, and installs each into a clean environment outside the checkout.
# Needs Linux. Arguments choose among these; the first leaves dist/ for the next four.
#   wheel   the sdist, a wheel built from it, auditwheel, and the wheel in use
#   tests   the wheel's tests as cibuildwheel runs them, in a folder with only its test-sources
#   cuda    the wheel with [cuda]: NVRTC compiles its kernels, and the double runs them
#   peers   the wheel imported before and after PyTorch, SciPy and scikit-learn
#   oldest  the sdist, built and tested with the oldest dependencies that pyproject.toml allows
#   git     pip install git+file://, and the tests, on NEWEST (by default python3.14)
. "$(dirname "$0")/common.sh"
WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
unset PYTHONPATH
cd "$WORK"

environment() {
    rm -rf env
    "${1:-$PYTHON}" -m venv env
}
install() { env/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }
use() {
    env/bin/python "$ROOT/checks/installed.py" | tail -1 | grep "$WORK/env"
    env/bin/tensorn --version
    diff -r source/cuda env/lib/*/site-packages/tensorn/_kernels
}
run_tests() {
    install "$@" $(declared 't["dependency-groups"]["test"]')
    rm -rf source/tensorn
    (cd source && ../env/bin/pytest --quiet -n "$JOBS" --ignore tests/test_docs.py)
}

for check in ${*:-wheel tests cuda peers oldest git}; do
    step "$check"
    rm -rf source
    git clone --quiet "$ROOT" source
    case $check in
    wheel)
        environment
        install build auditwheel patchelf
        rm -rf "$ROOT/dist"
        time env/bin/python -m build --outdir built source >log 2>&1 || { cat log; exit 1; }
        PATH=$WORK/env/bin:$PATH auditwheel repair --wheel-dir "$ROOT/dist" built/*.whl 2>&1 | tail -1
        cp built/*.tar.gz "$ROOT/dist"
        wc -c "$ROOT"/dist/*
        [ "$(wc -c <"$ROOT"/dist/*.whl)" -lt 6000000 ]
        environment
        install "$ROOT"/dist/*.whl
        use
        ;;
    tests)
        environment
        settings='t["tool"]["cibuildwheel"]'
        install "$ROOT"/dist/*.whl \
            $(declared "[r for g in $settings['test-groups'] for r in t['dependency-groups'][g]]")
        rm -rf empty && mkdir empty
        (cd source && cp -r --parents $(declared "$settings['test-sources']") ../empty)
        command=$(declared "[$settings['test-command']]")
        (cd empty && PATH=$WORK/env/bin:$PATH sh -c "$command")
        ;;
    cuda)
        environment
        install "$(echo "$ROOT"/dist/*.whl)[cuda]" $(declared 't["dependency-groups"]["double"]')
        double() { TENSORN_DOUBLE_DIR=$WORK/double env/bin/python source/tests/double "$@"; }
        double -c pass # Once it is built, its headers go: the kernels must not need them.
        env/bin/python -m pip uninstall --quiet --yes nvidia-cuda-crt nvidia-cuda-cccl
        double "$ROOT/checks/installed.py" cuda | tail -1 | grep "$WORK/env"
        ;;
    peers)
        environment
        install "$ROOT"/dist/*.whl pytest mpmath scipy scikit-learn \
            $(declared '[r for r in t["dependency-groups"]["peers"] if r.startswith("torch")]')
        rm -rf source/tensorn
        (cd source && ../env/bin/pytest --quiet tests/peers/test_runtimes.py)
        ;;
    oldest)
        environment
        declared '(t["build-system"]["requires"] + t["project"]["dependencies"])' |
            tr ' ' '\n' | sed 's/>=/==/; s/,.*//' | sort -u | tee oldest.txt
        install -r oldest.txt
        install --no-build-isolation -c oldest.txt "$ROOT"/dist/*.tar.gz
        use
        # These are the old oracles' faults: ml_dtypes rounds twice, NumPy takes ** 0.5 for a
        # square root, its from_dlpack is read-only, and its round of integers does not copy.
        faulty='every_cast_equals or pow-pow or from_dlpack or (share and dlpack)'
        faulty+=' or (test_habits and round)'
        faulty+=' or test_each_option_is_taken' # It has options that were later removed.
        export PYTEST_ADDOPTS="-k 'not ($faulty)'"
        run_tests -c oldest.txt
        unset PYTEST_ADDOPTS
        ;;
    git)
        environment "${NEWEST:-python3.14}"
        install "git+file://$ROOT"
        use
        run_tests
        ;;
    *)
        echo "There is no check called $check." >&2
        exit 2
        ;;
    esac
done
