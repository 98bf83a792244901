# What the checks share. PYTHON is an interpreter with the build and test groups installed.
set -euo pipefail
cd "$(dirname "$0")/.."
ROOT=$PWD
unset PYTHONDONTWRITEBYTECODE # The tests start many processes.
PYTHON=${PYTHON:-$([ -x .venv/bin/python ] && echo "$ROOT/.venv/bin/python" || echo python3)}
JOBS=${JOBS:-$(getconf _NPROCESSORS_ONLN)}

step() { printf '\n== %s\n' "$*"; }
build() { make -s -j"$JOBS" "$@"; }
declared() { # Prints an expression of pyproject.toml, which is t.
    "$PYTHON" -c "import tomllib; t = tomllib.load(open('$ROOT/pyproject.toml', 'rb')); print(*$1)"
}
avx512_objects() {
    (cd "$ROOT/ccore" && printf '../build/ccore/%s\n' cpu/*/kernels/*.c | sed 's/\.c$/.avx512.o/')
}

# The tracked and new files, with their times, so that a later build does only what has changed.
copy_tree() {
    mkdir -p "$1"
    find "$1" -path "$1/build" -prune -o -type f -exec rm {} +
    git ls-files -z --cached --others --exclude-standard |
        tar --create --null --files-from - --ignore-failed-read --format posix | tar -x -C "$1"
}
