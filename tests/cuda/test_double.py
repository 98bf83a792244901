"""The double itself: it must compute as a GPU does, and catch what a GPU may let pass."""

import ctypes
from functools import cache

import double
import ml_dtypes
import numpy as np
import pytest
import scipy.special
from cuda.bindings import driver, nvrtc

pytestmark = pytest.mark.needs_double


class DriverError(Exception):
    pass


def call(function, *arguments):
    status, *results = function(*arguments)
    if status:
        raise DriverError(driver.cuGetErrorString(status)[1].decode())
    return results[0] if results else None


@pytest.fixture(autouse=True)
def context():
    call(driver.cuInit, 0)
    call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, 0))
    yield
    call(driver.cuCtxPopCurrent)


@cache
def kernel(body, element="float"):
    """A kernel over the array `x`, in which `i` is the thread's index."""
    source = f"""extern "C" __global__ void run({element} *x) {{
        const int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"""
    program = call(nvrtc.nvrtcCreateProgram, source.encode(), b"test.cu", 0, [], [])
    call(nvrtc.nvrtcCompileProgram, program, 1, [b"-arch=sm_90"])
    image = b" " * call(nvrtc.nvrtcGetCUBINSize, program)
    call(nvrtc.nvrtcGetCUBIN, program, image)
    return call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, image), b"run")


def upload(x):
    address = call(driver.cuMemAlloc, x.nbytes)
    call(driver.cuMemcpyAsync, address, x.ctypes.data, x.nbytes, 0)
    call(driver.cuStreamSynchronize, 0)
    return address


def download(address, like, stream=0):
    x = np.empty_like(like)
    call(driver.cuMemcpyAsync, x.ctypes.data, address, x.nbytes, stream)
    return x


def launch(function, address, threads=64, blocks=1, stream=0):
    arguments = ((int(address),), (ctypes.c_void_p,))
    call(driver.cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, 0)


def run(body, x, element="float"):
    address = upload(x)
    launch(kernel(body, element), address, blocks=x.shape[-1] // 64)
    return download(address, x)


def new_stream(blocking=False):
    return call(driver.cuStreamCreate, int(not blocking))


FUNCTIONS = {name: getattr(np, name) for name in ["exp", "log", "sin", "tan", "tanh", "asinh"]}
FUNCTIONS |= {"erf": scipy.special.erf, "cbrt": np.cbrt, "sqrt": np.sqrt, "rint": np.rint}


@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_nvidias_own_mathematics_gives_right_answers(element, dtype, rng):
    x = np.tile(rng.standard_normal(256) * 10.0 ** rng.uniform(-3, 20, 256), (12, 1))
    x[:, :128] = 4 * rng.standard_normal(128)
    x[:, :4] = [0, np.inf, -np.inf, np.nan]
    x = x.astype(dtype)
    calls = [f"{name}(v)" for name in FUNCTIONS] + ["pow(v, T(1.5))", "fmod(v, T(3))"]
    body = f"using T = {element}; const T v = x[i];"
    body += "".join(f"x[i + {256 * row}] = {text};" for row, text in enumerate(calls))
    v = x[0].astype(np.float64)
    with np.errstate(all="ignore"):
        want = [f(v) for f in FUNCTIONS.values()] + [np.power(v, 1.5), np.fmod(v, 3)]
        want = np.array(want).astype(dtype)
    np.testing.assert_allclose(run(body, x, element), want, rtol=4 * np.finfo(dtype).eps)


def test_integers(rng):
    x = rng.integers(-(2**62), 2**62, (7, 64))
    x[1] = x[1] >> rng.integers(0, 60, 64) | 1
    body = """const long long a = x[i], b = x[i + 64];
        x[i] = a % b, x[i + 64] = __mul64hi(a, b), x[i + 128] = (short)a >> (b & 15);
        x[i + 192] = __popcll(a), x[i + 256] = __clzll(a), x[i + 320] = (unsigned char)a / 7;
        x[i + 384] = __dp4a((int)a, (int)b, 5);"""
    a, b = x[:2]
    high = [int(p) * int(q) >> 64 for p, q in zip(a, b, strict=True)]
    zeros = [64 - int(p).bit_length() for p in a.view(np.uint64)]
    ones = np.bitwise_count(a.view(np.uint64))
    want = [np.fmod(a, b), high, a.astype(np.int16) >> (b & 15), ones, zeros, (a & 255) // 7]
    left, right = (v.view(np.int8).reshape(64, 8)[:, :4].astype(int) for v in (a, b))
    np.testing.assert_array_equal(run(body, x, "long long"), [*want, np.vecdot(left, right) + 5])


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_conversions_to_16_bits_and_back(name, dtype, rng):
    x = rng.integers(0, 2**32, 4096, np.uint32).view(np.float32)
    x[:2048] = rng.integers(-4096, 4096, 2048) * 2.0 ** rng.integers(-30, 8, 2048)
    x[:3] = [0, -0.0, np.inf]
    body = f"""unsigned short h; asm("cvt.rn.{name}.f32 %0, %1;" : "=h"(h) : "f"(x[i]));
        asm("cvt.f32.{name} %0, %1;" : "=f"(x[i]) : "h"(h));"""
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(body, x), x.astype(dtype).astype(np.float32))


def test_threads_cooperate(rng):
    x = rng.integers(0, 4, (5, 64), np.int32)
    body = """__shared__ int s[64], total; const int v = x[i];
        s[i] = v; if (!i) total = 0;
        const int odd = __syncthreads_count(v & 1);
        atomicAdd(&total, v);
        int sum = v;
        for (int d = 1; d < 32; d *= 2) {
            const int before = __shfl_up_sync(~0u, sum, d);
            if (i % 32 >= d) sum += before;
        }
        __syncthreads();
        x[i] = s[63 - i], x[i + 64] = sum, x[i + 128] = total + 1000 * odd;
        x[i + 192] = __popc(__match_any_sync(~0u, v));
        x[i + 256] = __popc(__ballot_sync(~0u, v == 2));"""
    v, warps = x[0], x[0].reshape(2, 32)
    same = (warps[:, :, None] == warps[:, None]).sum(2).ravel()
    totals = np.full(64, v.sum() + 1000 * (v & 1).sum())
    want = [v[::-1], warps.cumsum(1).ravel(), totals, same, (warps == 2).sum(1).repeat(32)]
    np.testing.assert_array_equal(run(body, x, "int"), want)


SHARED = "__shared__ float s[64]; s[i] = x[i];"
FAULTS = {
    "x[i + 1] = 0;": "out of bounds: at offset 256 of an allocation of 256",
    "x[i] = x[i - 1];": "out of bounds: at offset -4",
    "if (i == 1) *(float2 *)(x + i) = {1, 2};": "misaligned",
    SHARED + "__syncthreads(); x[i] = s[i + 1];": "out of bounds.*shared",
    SHARED + "x[i] = s[63 - i];": "race",
    SHARED + "x[i] = s[i ^ 1];": "race",
    SHARED + "__syncthreads(); x[i] = s[63 - i]; s[i] = 1; __syncthreads(); x[i] += *s;": "race",
    "if (i < 9) __syncthreads(); x[i] = 1; __syncthreads_or(i);": "divergent barrier",
    "if (i < 9) x[i] = __shfl_sync(~0u, x[i], 0); __syncthreads();": "divergent warp",
}


@pytest.mark.parametrize(("body", "message"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_kernels_fault_is_caught(body, message):
    with pytest.raises(DriverError, match=message):
        run(body, np.zeros(64, np.float32))
    assert "kernel run" in double.take_fault()


def test_a_warp_barrier_orders_its_lanes():
    x = np.arange(64, dtype=np.float32)
    got = run(SHARED + "__syncwarp(); x[i] = s[i ^ 1];", x)
    np.testing.assert_array_equal(got, x[np.arange(64) ^ 1])


def test_a_missing_instruction_is_named():
    with pytest.raises(DriverError, match="lacks the instruction pmevent"):
        kernel('asm volatile("pmevent 1;");')


def test_new_memory_is_junk_and_freed_memory_is_gone():
    address = call(driver.cuMemAlloc, 256)
    assert np.isnan(download(address, np.zeros(64, np.float32))).all()
    call(driver.cuMemFree, address)
    launch(kernel("x[i] += 1;"), address)
    assert "freed" in double.take_fault()


@pytest.mark.parametrize("waits", [False, True])
def test_a_missing_wait_gives_a_wrong_answer(waits):
    x = np.zeros(64, np.float32)
    address, first, second = upload(x), new_stream(), new_stream()
    launch(kernel("x[i] += 1;"), address, stream=first)
    event = call(driver.cuEventCreate, 0)
    call(driver.cuEventRecord, event, first)
    if waits:
        call(driver.cuStreamWaitEvent, second, event, 0)
    assert (download(address, x, second) == waits).all()


@pytest.mark.parametrize("blocking", [False, True])
def test_only_a_blocking_stream_follows_the_legacy_stream(blocking):
    x = np.zeros(64, np.float32)
    address = upload(x)
    launch(kernel("x[i] += 1;"), address)
    assert (download(address, x, new_stream(blocking)) == blocking).all()


def test_polling_makes_progress_unless_held_back():
    stream = new_stream()
    launch(kernel("x[i] += 1;"), upload(np.zeros(64, np.float32)), stream=stream)
    with double.settings(polls=-1):
        assert all(driver.cuStreamQuery(stream)[0] for _ in range(9))
    assert [bool(driver.cuStreamQuery(stream)[0]) for _ in range(3)] == [True, True, False]


def test_a_graph_replays_and_a_wait_spoils_its_capture():
    x = np.zeros(64, np.float32)
    address, stream, add = upload(x), new_stream(), kernel("x[i] += 1;")
    call(driver.cuStreamBeginCapture, stream, 0)
    launch(add, address, stream=stream)
    graph = call(driver.cuGraphInstantiate, call(driver.cuStreamEndCapture, stream), 0)
    for _ in range(3):
        call(driver.cuGraphLaunch, graph, stream)
    assert (download(address, x, stream) == 3).all()
    call(driver.cuStreamBeginCapture, stream, 0)
    with pytest.raises(DriverError, match="during capture"):
        call(driver.cuStreamSynchronize, stream)
    with pytest.raises(DriverError, match="capture failed"):
        call(driver.cuStreamEndCapture, stream)


def test_launch_limits_and_contexts_are_enforced():
    address, add = upload(np.zeros(64, np.float32)), kernel("x[i] += 1;")
    for shape in ({"threads": 1025}, {"blocks": 0}):
        with pytest.raises(DriverError, match="invalid argument"):
            launch(add, address, **shape)
    call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, 1))
    with pytest.raises(DriverError, match="loaded on device 0"):
        launch(add, address)
