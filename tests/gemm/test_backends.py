"""Choosing a back end, and OpenBLAS as a guest: its sizes, threads, forks and absence."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from product_support import assert_sums
from support import assert_matches, described, pick, random_array, random_values, run_python

import tensorn as tn
from tensorn._core.primitives import gemm


def test_backend_is_restored_after_a_block():
    assert gemm.get_backend() == "auto"
    with pytest.raises(KeyError), tn.backend("native"):
        with tn.backend("openblas"):
            assert gemm.get_backend() == "openblas"
        assert gemm.get_backend() == "native"
        raise KeyError
    assert gemm.get_backend() == "auto"


def test_an_unknown_backend_changes_nothing():
    with pytest.raises(ValueError, match=r"'auto', 'native', 'openblas', not 'mkl'"):
        tn.set_backend("mkl")
    assert gemm.get_backend() == "auto"


def test_dense_float32_products_overwrite_what_was_there(rng, restore_threads):
    """These are what OpenBLAS has shortcuts for, on CPUs with Arm's matrix extension."""
    tn.set_num_threads(1)
    for backend, n in itertools.product(["auto", "openblas"], [8, 40, 131]):
        a, b = rng.standard_normal((2, n, n), "float32")
        for operands in (a, a.T), (a.T, a), (a, b):
            out = tn.full((n, n), np.nan, tn.float32)
            with tn.backend(backend), described(backend, *operands):
                assert_sums(tn.matmul(*operands, out=out), np.matmul, operands, "float32")


@pytest.mark.parametrize("limit", [1, 5, 40])
def test_sizes_and_strides_beyond_blas_are_split(rng, limit):
    before = gemm.set_blas_limit(limit)
    try:
        for _ in range(60):
            m, n, k = (pick(rng, [1, 3, limit, limit + 1, 2 * limit + 3]) for _ in range(3))
            dtype = pick(rng, ["float32", "float64", "complex64"])
            a, b = random_array(rng, (m, k), dtype), random_array(rng, (k, n), dtype)
            with tn.backend("openblas"), described(a, b):
                assert_sums(tn.matmul(a, b), np.matmul, (a, b), dtype)
                assert_sums(tn.gram(a), lambda x: x @ x.T, (a,), dtype)
    finally:
        gemm.set_blas_limit(before)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex128"])
def test_native_bits_do_not_depend_on_threads(rng, restore_threads, dtype):
    def values(*shape):
        return random_values(rng, shape, dtype)

    sizes = [(130, 200, 600), (1, 1003, 517), (1003, 1, 517), (11, 333, 700), (3, 5, 100_000)]
    calls = [(tn.gram, values(300, 70)), (tn.matmul, values(5, 70, 90), values(5, 90, 50))]
    for m, n, k in sizes:
        calls += [(tn.matmul, values(m, k), values(k, n)), (tn.linear, values(m, k), values(n, k))]
    calls += [(tn.matmul, values(30_011, k), values(k)) for k in (3, 21)]
    calls += [(tn.conv2d, values(1, 80, 20, 23), values(50, 80, 3, 3))]
    if dtype != "complex128":
        calls += [(tn.attention, *(values(3, 150, 40) for _ in "qkv"))]
    for function, *operands in calls:
        results = set()
        for threads in (1, 2, 3, 7):
            tn.set_num_threads(threads)
            with tn.backend("native"):
                results.add(function(*operands).numpy().tobytes())
        with described(function, *operands):
            assert len(results) == 1


def test_threads_that_share_the_parts_of_long_sums(rng, restore_threads):
    rows, cols = (rng.integers(-2, 3, (2, n, 1)).astype(np.float32) for n in (257, 260))
    a, b = (np.broadcast_to(x, (*x.shape[:2], 33_000)) for x in (rows, cols))
    tn.set_num_threads(5)
    assert np.array_equal(tn.matmul(a, b.mT), 33_000 * (rows * cols.mT))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_skinny_complex_bits_do_not_depend_on_threads(rng, restore_threads, dtype):
    for m, n, k in [(17, 2, 1000), (1, 1003, 517), (1003, 1, 517), (7, 333, 700), (13, 333, 90)]:
        a, b = random_values(rng, (m, k), dtype), random_values(rng, (n, k), dtype)
        results = set()
        for threads in (1, 2, 3, 7):
            tn.set_num_threads(threads)
            products = tn.linear(a, b), tn.matmul(a, b.T.copy()), tn.vdot(b, b), tn.vecdot(b, b)
            results.add(b"".join(each.tobytes() for each in products))
        assert len(results) == 1


@pytest.mark.parametrize("name", ["native", "openblas"])
def test_concurrent_callers_get_exact_products(rng, name):
    a = rng.integers(-4, 5, (300, 300)).astype(np.float32)
    t, want = tn.asarray(a), (a.astype(np.int32) @ a.astype(np.int32)).astype(np.float32)
    with tn.backend(name), ThreadPoolExecutor(8) as pool:
        for got in pool.map(lambda _: t @ t, range(32)):
            assert_matches(got, want)


@pytest.mark.once
@pytest.mark.parametrize("name", ["native", "openblas"])
def test_forking_while_another_thread_multiplies(name):
    code = f"""
        import os, signal, threading, warnings
        import tensorn as tn
        warnings.simplefilter("ignore", DeprecationWarning)
        tn.set_backend({name!r})
        tn.set_num_threads(2)
        a, done = tn.ones((300, 300)), threading.Event()
        def multiply():
            while not done.is_set():
                a @ a
        worker = threading.Thread(target=multiply)
        worker.start()
        statuses = set()
        for _ in range(10):
            a @ a
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int((a @ a)[7, 9]) - 300)
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        worker.join()
        print(statuses)
    """
    assert run_python(code) == "{0}"


@pytest.mark.once
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="a child inherits ASan's own locks held")
def test_forking_while_another_thread_starts_its_team():
    code = """
        import os, signal, threading, time, warnings
        import tensorn as tn
        warnings.simplefilter("ignore", DeprecationWarning)
        tn.set_num_threads(4)
        a, status = tn.ones((200, 200), tn.float32), 0
        for turn in range(300):
            worker = threading.Thread(target=lambda: a @ a)
            worker.start()
            time.sleep(turn * 1e-6)
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int((a @ a)[7, 9]) - 200)
            worker.join()
            if status := os.waitpid(child, 0)[1]:
                break
        print(status)
    """
    assert run_python(code) == "0"


@pytest.mark.once
def test_openblas_loads_on_first_use_and_starts_no_threads():
    code = """
        import os, sys
        import tensorn as tn
        if sys.platform != "linux":
            sys.exit(print(False, True, 0, False))
        def mapped():
            with open("/proc/self/maps") as maps:
                return "scipy_openblas32" in maps.read()
        before, threads = mapped(), len(os.listdir("/proc/self/task"))
        a = tn.ones((2, 600))
        tn.set_backend("openblas")
        assert (a @ a[0]).tolist() == [600, 600]
        started = len(os.listdir("/proc/self/task")) - threads
        print(before, mapped(), started, "scipy_openblas32" in sys.modules)
    """
    assert run_python(code) == "False True 0 False"


@pytest.mark.once
@pytest.mark.parametrize(
    ("library", "reason"),
    [(None, "was not found"), ("broken", "libscipy_openblas.so"), ("other", "lacks the symbol")],
)
def test_auto_goes_on_without_openblas(tmp_path, library, reason):
    folder = tmp_path / "scipy_openblas32" / "lib"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    if library == "broken":
        (folder / "libscipy_openblas.so").write_text("not a library")
    elif library == "other":
        (folder / "libscipy_openblas.so").symlink_to(gemm.__file__)
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import tensorn as tn
        a = tn.ones((130, 600))
        print((a @ a.T == 600).all().item())
        tn.show_config()
        try:
            tn.set_backend("openblas")
        except RuntimeError as error:
            print(error)
    """
    first, *config, last = run_python(code).splitlines()
    assert first == "True"
    assert any("unavailable" in line and reason in line for line in config)
    assert last.startswith("set_backend: OpenBLAS is unavailable") and reason in last
