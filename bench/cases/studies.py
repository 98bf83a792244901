"""Measurements that are not the time of one call on an idle machine. Each gives a table."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from bench.cases import CASES as ALL_CASES
from bench.cases.programs import programs
from bench.cases.training import training_memory
from bench.harness.case import OURS, Case, operands, row
from bench.harness.ceilings import cpu_count
from bench.harness.table import Table, duration
from bench.harness.timing import best_in_turns
from bench.harness.worker import Worker
from bench.language.study import language

CASES = (
    row("add 16,384", operands(a=2**14, b=2**14), "a + b"),
    row("add 65,536", operands(a=2**16, b=2**16), "a + b"),
    row("exp 10^6", operands(a=10**6), "xp.exp(a)"),
    row("sum 10^7", operands(a=10**7), "a.sum()"),
    row("matmul 512", operands(a=(512, 512), b=(512, 512)), "a @ b"),
)


SCALED = (
    row("sort 10^6", operands(a=10**6), "xp.sort(a)", torch="a.sort().values"),
    row("long product", operands(a=(40_000, 256), b=(40_000, 256)), "a.T @ b"),
    row(
        "one query, 32,768 keys",
        operands(q=(1, 1, 1, 128), k=(1, 1, 2**15, 128), v=(1, 1, 2**15, 128)),
        "xp.attention(q, k, v)",
        torch="xp.nn.functional.scaled_dot_product_attention(q, k, v)",
    ),
)
SCALED_ROWS = (
    *("classic/add", "large/softmax", "dense/matmul large", "dense/conv 3x3"),
    *("dense/causal attention", "solvers/solve 1000", "training/transformer"),
)


def thread_counts() -> list[int]:
    return sorted({min(2**power, cpu_count()) for power in range(8)})


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def sharing() -> Table:
    """Mean times beside other work, and how many times slower than alone that is."""
    conditions = ("alone", "beside a busy process", "after NumPy's matmul")
    table = [["sharing", "library", *conditions]]
    with closing(Worker(OURS)) as ours, closing(Worker("torch")) as theirs:
        for case in CASES[1:]:
            for worker in ours, theirs:
                worker.call("prepare", case)
                alone = min(worker.call("mean", 0.1) for _ in range(2))
                with busy_process():
                    crowded = worker.call("mean", 0.6)
                mixed = worker.call("mean", 0.5, "matmul")
                slowed = (f"{duration(t)} ({t / alone:.1f}x)" for t in (crowded, mixed))
                table.append([case.name, worker.library, duration(alone), *slowed])
    return table


def threads() -> Table:
    """Our time for each number of threads: in a loop, and for one call after a pause."""
    counts = thread_counts()
    table = [["threads", *(f"{n}, {how}" for how in ("hot", "after a pause") for n in counts)]]

    def times(worker: Worker, case: Case) -> list[float]:
        worker.call("prepare", case)
        hot, cold = [], []
        for count in counts:
            worker.call("execute", f"xp.set_num_threads({count})")
            hot.append(worker.call("measure", 0.03))
            cold.append(worker.call("mean", 0.2, "pause"))
        return hot + cold

    with closing(Worker(OURS)) as worker:
        for case in CASES:
            rounds = zip(*(times(worker, case) for _ in range(3)), strict=True)
            table.append([case.name, *(duration(min(each)) for each in rounds)])
    return table


def scaling() -> Table:
    """Times from one thread to all, beside PyTorch's, and how many times faster than on one."""
    counts = thread_counts()
    table = [["scaling", "library", *map(str, counts)]]

    def time_on(worker: Worker, count: int) -> float:
        worker.call("execute", f"xp.set_num_threads({count})")
        return float(worker.call("measure", 0.03))

    with closing(Worker(OURS)) as ours, closing(Worker("torch")) as theirs:
        for case in (*SCALED, *(case for case in ALL_CASES if case.key in SCALED_ROWS)):
            timers: dict[str, Callable[[], float]] = {}
            for worker in ours, theirs:
                worker.call("prepare", case)
                timers |= {f"{worker.library} {n}": partial(time_on, worker, n) for n in counts}
            best = best_in_turns(timers, 3)
            for library in ours.library, theirs.library:
                one, *more = (best[f"{library} {count}"] for count in counts)
                shared = (f"{duration(each)} ({one / each:.1f}x)" for each in more)
                table.append([case.key.lstrip("/"), library, duration(one), *shared])
    return table


def startup() -> Table:
    """From starting a process to its first MiniLM embedding: the best of two, from a warm disk."""
    table = [["startup", "time", "peak memory"]]
    for library in (OURS, "torch", "onnxruntime"):
        command = [sys.executable, "-m", "bench.cases.first_embedding", library]
        runs = []
        for _ in range(2):
            began = time.time()
            done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
            if done.returncode == 0:
                ended, kibibytes = map(float, done.stdout.split()[-2:])
                runs.append((ended - began, kibibytes / 1024))
        if runs:
            table.append([library, duration(min(runs)[0]), f"{min(runs)[1]:.0f} MiB"])
        else:
            table.append([library, "failed", done.stderr.decode().strip().rpartition("\n")[2][:60]])
    return table


STUDIES: dict[str, Callable[[], Table]] = {
    f.__name__: f for f in (sharing, threads, scaling, startup, training_memory, language, programs)
}
