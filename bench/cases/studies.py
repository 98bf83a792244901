"""Measurements that are not the time of one call on an idle machine. Each gives a table."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.cases.programs import programs
from bench.cases.training import training_memory
from bench.harness.case import OURS, Case, operands, row
from bench.harness.ceilings import cpu_count
from bench.harness.table import Table, duration
from bench.harness.worker import Worker
from bench.language.study import language

CASES = (
    row("add 16,384", operands(a=2**14, b=2**14), "a + b"),
    row("add 65,536", operands(a=2**16, b=2**16), "a + b"),
    row("exp 10^6", operands(a=10**6), "xp.exp(a)"),
    row("sum 10^7", operands(a=10**7), "a.sum()"),
    row("matmul 512", operands(a=(512, 512), b=(512, 512)), "a @ b"),
)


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
    counts = sorted({min(2**power, cpu_count()) for power in range(8)})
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
    f.__name__: f for f in (sharing, threads, startup, training_memory, language, programs)
}
