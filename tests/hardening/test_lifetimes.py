"""Long runs, many threads, new processes, the end of the interpreter, and Ctrl-C."""

import gc
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import workload
from support import run_python

import tensorn as tn

pytestmark = pytest.mark.once


def test_repeated_calls_keep_no_memory_and_no_references():
    """checks/soak.py does the same a million times, and watches the whole process."""
    names = workload.operands()
    calls = workload.calls(workload.WORKING + workload.FAILING, names)

    def state_after(line, repeats):
        for _ in range(repeats):
            try:
                calls[line]()
                assert line in workload.WORKING
            except workload.ERRORS:
                assert line in workload.FAILING
        gc.collect()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        references = [sys.getrefcount(value) for value in names.values()]
        return sys.getallocatedblocks(), tn.default_pool("cpu").stats().in_use, references

    gc.freeze()
    try:
        for line in calls:
            (blocks, *before), (later_blocks, *after) = (
                state_after(line, 50),
                state_after(line, 200),
            )
            assert after == before, line
            assert later_blocks - blocks < 150, line
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(("side", "rounds"), [(6, 5), (150, 1)])
def test_many_threads_share_operands_and_the_pool(side, rounds):
    calls = workload.calls(workload.WORKING, workload.operands(side))
    expected = {line: workload.bits(call()) for line, call in calls.items()}
    gc.collect()
    pool, start, handed_over = tn.default_pool("cpu"), threading.Barrier(12), []
    in_use = pool.stats().in_use

    def wrong_results(seed):
        start.wait()
        for line in np.random.default_rng(seed).permutation([*calls] * rounds):
            handed_over.append((line, calls[line]()))  # Often another thread frees it.
            if seed == 0:
                pool.purge()
            line, result = handed_over.pop(0)
            if workload.bits(result) != expected[line]:
                yield line

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(start.parties) as threads:
            wrong = threads.map(list, map(wrong_results, range(start.parties)))
            assert [*itertools.chain(*wrong)] == []
    finally:
        sys.setswitchinterval(interval)
    gc.collect()
    assert pool.stats().in_use == in_use


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_compute_on_tensors_from_their_parent(method):
    code = f"""
        import multiprocessing, threading, warnings
        import tensorn as tn

        warnings.simplefilter("ignore", DeprecationWarning)
        a, finished = tn.ones((300, 300), dtype=tn.bfloat16), threading.Event()

        def keep_busy():
            while not finished.is_set():
                (a @ a + 1).sum()

        (a @ a).sum()
        if "{method}" == "fork":
            threading.Thread(target=keep_busy).start()
        try:
            with multiprocessing.get_context("{method}").Pool(1) as children:
                squares = children.starmap_async(tn.matmul, [(a, a)] * 2).get(60)
        finally:
            finished.set()
        print(*(square.mean().item() for square in squares))
    """
    assert run_python(code).split() == ["300.0"] * 2


def test_the_interpreter_ends_cleanly_with_tensors_alive(tmp_path):
    code = f"""
        import atexit, builtins, os, sys, threading
        import numpy as np
        import tensorn as tn

        tn.save(path := {str(tmp_path / "a.safetensors")!r}, tn.ones(1000))
        a = tn.ones((300, 300))
        cycle = [a[1:], a.numpy(), memoryview(a), a.__dlpack__(), np.from_dlpack(a), tn.load(path)]
        cycle += [tn.from_dlpack(np.ones(3)), tn.frombuffer(bytearray(8)), tn.open(path), cycle]
        cycle += [tn.from_pool((9,), tn.MemoryPool()), tn.asarray(np.ones(3)).__dlpack__()]
        builtins.kept = cycle

        class Late:
            def __del__(self, a=a, write=os.write):
                write(1, b"%d " % (a + a).sum().item())

        def forever(borrowed=np.ones((200, 200))):
            while True:
                tn.exp(tn.asarray(borrowed) @ tn.from_dlpack(borrowed))
                running.set()

        running = threading.Event()
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        running.wait()
        atexit.register(lambda: print(a.sum().item(), flush=True))
        sys.late = Late()
    """
    assert run_python(code).split() == ["90000.0", "180000"]


def test_ctrl_c_stops_an_einsum_between_its_steps():
    a = tn.eye(600, dtype=tn.int64)
    labels = "abcdefghijklmnopqrstuvwxy"
    spec, operands = ",".join(map("".join, itertools.pairwise(labels))), [a] * (len(labels) - 1)
    tn.einsum(spec, *operands)  # Now it is planned.
    out, pool = tn.zeros_like(a), tn.default_pool("cpu")
    gc.collect()
    before = pool.stats()

    # Ctrl-C's handler, on a timer: a runner may ignore SIGINT, and a thread may send it too late.
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            tn.einsum(spec, *operands, out=out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert not out.any()
    assert pool.stats().in_use == before.in_use
