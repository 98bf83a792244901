#!/usr/bin/env bash
# Everything that needs a GPU, on a machine that needs no network.
#
#   checks/gpu.sh [STAGE...]    build, tests, peers, sanitizer, examples, bench, sweep, cpu; by default all
#
# PYTHON must already have the extras [cuda] and [examples], the build and test groups, PyTorch for
# CUDA, CuPy, transformers, peft, gguf, scikit-learn and tqdm. compute-sanitizer comes with NVIDIA's
# toolkit. Whisper has no stand-in, so it is tested only where its model is cached.
# Each stage is stopped after 8 minutes, and writes STAGE.txt in RESULTS, by default build/gpu.
# The stage bench times the groups that have a target or serve models, and sweep the others.
# The stage cpu times the host from one thread to all, since such machines have many cores.
# CASES is the tests' --cases, and BENCH has more arguments for the benchmark. Where the examples'
# models cannot be fetched, seeded weights of their shapes stand in.
. "$(dirname "$0")/common.sh"
RESULTS=${RESULTS:-$ROOT/build/gpu}
export PYTHONPATH=$ROOT${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
PYTEST=("$PYTHON" -m pytest --quiet --tb=short --device cuda)
WORKERS=(-n "$((JOBS < 16 ? JOBS : 16))") # Compiling kernels takes most of the time.

find_models() {
    local fetch="from _hub import fetch; from stand_in_models import MODELS
for repo in MODELS: fetch(repo, 'config.json')"
    [ -z "${TENSORN_STAND_IN_MODELS:-}" ] &&
        PYTHONPATH=examples:checks "$PYTHON" -c "$fetch" 2>/dev/null && return
    export TENSORN_STAND_IN_MODELS=1 HF_HUB_OFFLINE=1 HF_HUB_CACHE=$ROOT/build/stand-in-models
    echo "Seeded weights stand in for the models that $HF_HUB_CACHE lacks."
    "$PYTHON" checks/stand_in_models.py "$HF_HUB_CACHE"
}

stage_build() {
    "$PYTHON" setup.py --quiet build_ext --inplace
    "$PYTHON" -c "import tensorn as tn; tn.show_config(); tn.zeros(1, device='cuda')"
}

stage_tests() { OMP_NUM_THREADS=1 "${PYTEST[@]}" "${WORKERS[@]}" --cases "${CASES:-10}"; }

stage_peers() {
    "$PYTHON" -c "import cupy, torch; assert torch.cuda.is_available(), 'PyTorch sees no GPU'"
    find_models
    "${PYTEST[@]}" -n 4 tests/peers/test_{gpu,models,gradients,llama,whole_trainings}.py
}

stage_sanitizer() {
    local sample=(-m "not needs_gpu" --cases 2 -k "test_cores or test_launches or test_products or _plans")
    for tool in memcheck racecheck; do
        OMP_NUM_THREADS=1 compute-sanitizer --tool $tool --target-processes all --error-exitcode 1 \
            --report-api-errors no \
            "${PYTEST[@]}" "${WORKERS[@]}" "${sample[@]}" tests/cuda
    done
}

stage_examples() {
    find_models
    for model in minilm resnet18 gpt2; do "$PYTHON" examples/$model.py --device cuda; done
    "$PYTHON" examples/gpt2.py --device cuda --dtype bfloat16
    "$PYTHON" examples/overlap.py
    "$PYTHON" examples/digits.py --device cuda
    "$PYTHON" examples/llama.py --device cuda --tokens 40 "What is a tensor?"
    "$PYTHON" examples/lora.py --device cuda --steps 5 --output "$(mktemp -d)/adapter"
}

measure() {
    # shellcheck disable=SC2086
    "$PYTHON" -m bench --device cuda --json "$RESULTS/bench.json" ${BENCH:-} "$@"
}

stage_bench() {
    find_models
    measure classic tiny large dense low fused models cores decoding training
}

stage_sweep() { measure --quick sizes layouts dtypes indexing layers utilities solvers kernels media draws; }

stage_cpu() { "$PYTHON" -m bench --json "$RESULTS/cpu.json" scaling; }

if [ "${1:-}" = --within ]; then
    "stage_$2"
    exit
fi
[ $# -gt 0 ] || set -- build tests peers sanitizer examples bench sweep cpu
for stage; do
    declare -F "stage_$stage" >/dev/null || { echo "There is no stage $stage." >&2; exit 2; }
done
mkdir -p "$RESULTS"
failed=0
for stage; do
    step "$stage"
    began=$SECONDS verdict=passed
    timeout --kill-after 10 --signal INT 470 bash checks/gpu.sh --within "$stage" \
        >"$RESULTS/$stage.txt" 2>&1 || { verdict=FAILED; failed=1; }
    echo "$stage $verdict in $((SECONDS - began)) s" >>"$RESULTS/$stage.txt"
    tail -n 20 "$RESULTS/$stage.txt"
done
exit $failed
