"""Copies between devices, pools, and memory shared with other libraries."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import double
import numpy as np
import pytest
from support import BY_ITEMSIZE, assert_matches, random_array, random_layout, random_shape, tensor

import tensorn as tn

two_gpus = pytest.mark.skipif("tn.cuda.device_count() < 2", reason="needs two GPUs")


def on(device, array):
    """The array's values and layout on a device."""
    if device == "cpu":
        return tn.asarray(array)
    t = tensor(array)
    whole = tn.Tensor.from_storage(t.storage, tn.uint8, t.storage.nbytes).to(device)
    return tn.Tensor.from_storage(whole.storage, t.dtype, t.shape, t.strides, t.offset)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize(
    "route",
    [("cpu", "cuda"), ("cuda", "cpu"), pytest.param(("cuda:0", "cuda:1"), marks=two_gpus)],
    ids="-".join,
)
def test_copies_in_any_layout(rng, route, non_blocking):
    for dtype in BY_ITEMSIZE[:4]:
        x = random_array(rng, random_shape(rng), dtype).copy()
        source = on(route[0], random_layout(rng, x))
        moved = source.to(route[1], non_blocking=non_blocking)
        target = on(route[1], random_layout(rng, np.zeros((2, *x.shape))))
        assert source.copy_to(target, non_blocking=non_blocking) is target
        for device in set(route) - {"cpu"}:
            tn.cuda.synchronize(device)
        assert moved.device == target.device == route[1] and moved.is_contiguous
        assert (moved.dtype, moved.tolist()) == (x.dtype, x.tolist())
        assert target.tolist() == [x.astype(float).tolist()] * 2


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("n", [10, 5_000_000])
def test_the_source_may_change_as_soon_as_an_upload_returns(pinned, n):
    host = tn.ones(n, tn.float32)
    host = host.pin_memory() if pinned else host
    x = host.to("cuda")
    host.zero_()
    assert x.to("cpu").numpy().all()


def test_a_pinned_block_is_not_reused_before_its_copy_ends():
    x = tn.ones(999).pin_memory().to("cuda", non_blocking=True)
    others = [tn.zeros(999).pin_memory() for _ in range(3)]
    assert x.to("cpu").numpy().all() and others[0].pin_memory() is others[0]


@two_gpus
def test_a_copy_between_gpus_keeps_its_place_on_both_streams():
    x = tn.ones(100, device="cuda:0") * 2
    y = x.to("cuda:1")
    x.zero_()
    assert x.sum().item() == 0
    assert (y + 1).tolist() == [3] * 100
    with pytest.raises(ValueError, match=r"different devices, cuda:0 and cuda:1"):
        x + y


def test_what_leaves_the_device_and_what_does_not():
    x = tn.Tensor([[1, 2], [3, 4]], tn.float32, "cuda", name="x")
    assert (x.tolist(), x[1, 0].item(), f"{x.sum():.1f}") == ([[1, 2], [3, 4]], 3, "10.0")
    assert "device='cuda:0'" in repr(x) and x.to("cuda") is x
    for same in (copy.deepcopy(x), tn.Tensor(x), tn.asarray(x, "float32")):
        assert same.device == "cuda" and same.tolist() == x.tolist()
    assert pickle.loads(pickle.dumps(x)).tolist() == x.tolist()
    for read in (np.asarray, tn.Tensor.numpy, memoryview):
        with pytest.raises((TypeError, BufferError), match=r'to\("cpu"\)'):
            read(x)
    with pytest.raises(BufferError, match="cuda:0"):
        memoryview(x.storage)
    with pytest.raises(ValueError, match="copy"):
        tn.asarray(x, device="cpu", copy=False)
    with pytest.raises(ValueError, match="only CPU"):
        x.pin_memory()


def test_lists_and_arrays_join_a_device_and_tensors_do_not():
    x = tn.ones(2, device="cuda")
    assert (np.float32(2) * x + [1, 2] - np.ones(2) * (x > 0)).tolist() == [2, 3]
    x[:] = tn.asarray([5.0, 6.0])
    for joined in (tn.concat([[4.0], x]), tn.asarray([x[0] - 1, x[0], 6])):
        assert (joined.device, joined.tolist()) == ("cuda", [4, 5, 6])
    for wrong in (lambda: x + tn.ones(2), lambda: x * tn.ones(()), lambda: tn.exp(x, np.ones(2))):
        with pytest.raises(ValueError, match="different devices"):
            wrong()


def test_a_scalar_on_the_host_joins_the_device_in_every_primitive():
    x, two = tn.ones(2, device="cuda"), tn.ones(2).sum()
    for result in (x * two, tn.fused_mul_add(x, two, 0), tn.fused_add_relu(x - 1, two)):
        assert (result.device, result.tolist()) == ("cuda", [2, 2])


def assert_as_on_the_cpu_without_a_wait(call):
    values = np.array([[2, 0], [1, 1]])
    x = tn.asarray(values, device="cuda")
    with tn.cuda.Graph() as graph:  # It refuses to wait.
        result = call(x, values)
    graph.replay()
    assert result.device == "cuda"
    assert_matches(result, call(tn.asarray(values), values).numpy())


@pytest.mark.parametrize(
    "call",
    [
        lambda x, a: tn.broadcast_arrays(x, a[0])[1],
        lambda x, a: tn.meshgrid([1, 2, 3], x[0])[0],
        lambda x, a: tn.take(a, x),
        lambda x, a: tn.take_along_axis(a, x // 2),
        lambda x, a: tn.diff(a, append=x),
        lambda x, a: tn.searchsorted([0, 1], x),
        lambda x, a: tn.nextafter(a + 0.5, x),
        lambda x, a: tn.linear_attention(a, a, x),
        lambda x, a: tn.fuse(lambda u, v: u * v + 1)(x, a),
        lambda x, a: tn.fuse(lambda u, v: u * v + 1)(x, v=a),
    ],
)
def test_an_array_joins_the_device_in_any_place(call):
    assert_as_on_the_cpu_without_a_wait(call)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, a: tn.repeat(x, 2),
        lambda x, a: tn.repeat(x, [3, 0], axis=1),
        lambda x, a: tn.isin(x - 1, (x - 1).astype("uint64"), invert=True),
        lambda x, a: tn.isin(x * 1j, x[0] * 1j),
    ],
)
def test_a_shape_that_the_host_knows_needs_no_wait(call):
    assert_as_on_the_cpu_without_a_wait(call)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, a: tn.asarray([x[1], x[0]]),
        lambda x, a: tn.asarray([[0.5, 1], (x[0, 0], 2)], "float16"),
        lambda x, a: tn.exp([1.0, x[0, 0]]),
        lambda x, a: x[[x[0, 1], x[1, 1]]],
    ],
)
def test_a_list_of_tensors_is_joined_on_their_device(call):
    assert_as_on_the_cpu_without_a_wait(call)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, out: tn.exp(a, out=out),
        lambda a, out: tn.round(a, out=out),
        lambda a, out: tn.matmul(a, a.tolist(), out=out),
        lambda a, out: tn.linear(a, a, a[0], out=out),
        lambda a, out: tn.gram(a, out=out),
        lambda a, out: tn.vecdot(a, a, out=out[0]),
        lambda a, out: tn.fused_mul_add(a, a, a, out=out),
        lambda a, out: tn.sum(a, 0, out=out[0]),
        lambda a, out: tn.trace(a, out=out[0, 0]),
        lambda a, out: tn.cumsum(a, 1, out=out),
        lambda a, out: tn.softmax(a, out=out),
        lambda a, out: tn.layer_norm(a, out=out),
        lambda a, out: tn.stack([a[0], [1.0, 2.0]], out=out),
        lambda a, out: tn.attention(a, a, a, out=out),
        lambda a, out: tn.conv2d(a[None, None], a[None, None, :1, :1], out=out[None, None]),
    ],
)
def test_arrays_join_the_device_of_out(call):
    a = np.array([[2.0, 0.25], [1, 3]])
    want = call(a, tn.zeros((2, 2))).numpy()
    assert_matches(call(a, tn.zeros((2, 2), device="cuda")), want, rtol=1e-12)


def test_a_pool_on_the_device():
    pool = tn.MemoryPool("cuda", limit=5000)
    tensors = [tn.from_pool(512, pool, tn.float32) + 0 for _ in range(2)]
    tensors += [tn.from_pool(512, pool, tn.float32).add_(1) for _ in range(4)]
    assert [t.sum().item() for t in tensors] == [0, 0, 512, 512, 512, 512]
    assert (pool.device, pool.pinned, pool.stats().in_use) == ("cuda", False, 4 * 2048)
    del tensors
    assert pool.stats()[:2] == (0, 4096)
    pool.purge()
    assert pool.stats().cached == 0


@pytest.mark.needs_double
def test_out_of_memory_purges_the_pool_and_then_raises():
    tn.cuda.synchronize()
    tn.default_pool("cuda").purge()
    with double.settings(memory=64 << 20):
        for megabytes in (40, 45, 50):
            tn.empty(megabytes << 20, tn.uint8, device="cuda").zero_()
        with pytest.raises(MemoryError, match="cannot allocate"):
            tn.empty(65 << 20, tn.uint8, device="cuda")
    assert tn.ones(3, device="cuda").tolist() == [1, 1, 1]


class Lender:
    """Another library's array, which has its memory from a tensor."""

    def __init__(self, t, stream):
        self.t, self.stream = t, stream


class ByDLPack(Lender):
    def __dlpack_device__(self):
        return self.t.__dlpack_device__()

    def __dlpack__(self, **options):
        with self.stream:
            return self.t.__dlpack__(**options)


class ByInterface(Lender):
    @property
    def __cuda_array_interface__(self):
        with self.stream:
            return self.t.__cuda_array_interface__


@pytest.mark.parametrize("lender", [ByDLPack, ByInterface])
def test_shared_memory_is_handed_from_stream_to_stream(lender):
    theirs, ours = tn.cuda.Stream(), tn.cuda.Stream()
    with theirs:
        x = (tn.ones((6, 4), tn.float32, device="cuda") * 3)[1::2].T
    with ours:
        y = tn.asarray(lender(x, theirs))
        assert (y.device, y.strides, y.storage.is_external) == (x.device, x.strides, True)
        assert_matches(y + 1, np.full((4, 3), 4, "f"))
        y.zero_()
    ours.synchronize()
    assert not x.any()


@pytest.mark.parametrize("lender", [ByDLPack, ByInterface])
@pytest.mark.parametrize(
    "call",
    [tn.add, tn.isclose, tn.isin, tn.searchsorted, lambda a, b: tn.diff(a, append=b)],
)
def test_another_library_s_gpu_array_draws_arrays_to_it_but_not_tensors(call, lender):
    host, values = np.array([1.0, 2, 4]), np.array([1.0, 3, 4])
    theirs = lender(tn.asarray(values, device="cuda"), tn.cuda.current_stream())
    for result, expected in [
        (call(host, theirs), call(host, values)),
        (call(theirs, host), call(values, host)),
    ]:
        assert result.device == "cuda" and result.tolist() == expected.tolist()
    with pytest.raises(ValueError, match="cuda"):
        call(tn.asarray(host), theirs)


def test_borrowed_memory_is_kept_until_our_work_has_ended():
    lender = ByInterface(tn.ones(500, device="cuda"), tn.cuda.current_stream())
    alive = weakref.ref(lender)
    with tn.cuda.Stream() as stream:
        y = tn.asarray(lender) + 1
    del lender
    with tn.cuda.Stream():
        tn.full(500, 9.0, device="cuda").sum().item()
    stream.synchronize()
    gc.collect()
    assert y.tolist() == [2] * 500 and alive() is None


@pytest.mark.needs_double
def test_a_block_waits_for_a_consumer_s_stream():
    from cuda.bindings import driver

    x, copied = tn.ones(500, device="cuda"), tn.zeros(500).pin_memory()
    where = x.__cuda_array_interface__["data"][0]
    del x
    tn.cuda.synchronize()
    x = tn.ones(500, device="cuda")
    _, stream = driver.cuStreamCreate(1)
    capsule = x.__dlpack__(stream=int(stream))
    driver.cuMemcpyAsync(copied.numpy().ctypes.data, where, copied.nbytes, stream)
    del x, capsule
    tn.full(500, 9.0, device="cuda").sum().item()
    driver.cuStreamSynchronize(stream)
    assert copied.tolist() == [1] * 500


@two_gpus
def test_the_second_gpu_does_not_become_other_libraries_current_device():
    from cuda.bindings import driver

    def work():
        x = tn.ones((40, 40), device="cuda:1")
        with tn.cuda.Graph("cuda:1") as graph:
            y = x @ x
        graph.replay()
        return tn.from_dlpack(y).max().item(), int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as new_thread:
        assert new_thread.submit(work).result() == (40, 0)


def test_dlpack_to_the_host():
    x = tn.arange(3, device="cuda")
    assert x.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    assert not hasattr(tn.ones(1), "__cuda_array_interface__")
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=0)


def test_from_dlpack_names_the_device_and_its_stream():
    class Asked(ByDLPack):
        def __dlpack__(self, **options):
            asked.append((options.get("dl_device"), options.get("stream")))
            return super().__dlpack__(**options)

    asked, stream = [], tn.cuda.Stream()
    x = Asked(tn.arange(3, device="cuda"), tn.cuda.current_stream())
    with stream:
        for device in ("cpu", "cuda", None):
            y = tn.from_dlpack(x, device=device)
            assert (y.device, y.tolist()) == (device or "cuda", [0, 1, 2])
    assert asked == [((1, 0), None), ((2, 0), stream.handle), (None, stream.handle)]
    assert_matches(tn.from_dlpack(np.arange(3), device="cuda"), np.arange(3))
    with pytest.raises(ValueError, match="copy"):
        tn.from_dlpack(x, device="cpu", copy=False)


@pytest.mark.needs_gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_other_libraries_on_their_own_streams(library):
    xp = pytest.importorskip(library)
    if not xp.cuda.is_available():
        pytest.skip(f"this {library} has no CUDA")
    side = xp.cuda.Stream()
    with tn.cuda.Stream():
        x = tn.ones(1 << 26, tn.float32, device="cuda")
        for _ in range(50):
            x += 1
        with xp.cuda.stream(side) if library == "torch" else side:
            theirs = xp.from_dlpack(x)
            for _ in range(50):
                theirs = theirs + 1
            back = tn.from_dlpack(theirs)
            assert back.min().item() == 101
            assert tn.from_dlpack(theirs[:2], device="cpu").numpy().tolist() == [101] * 2
            interface = xp.as_tensor(back) if library == "torch" else xp.asarray(back)
            assert float(interface.max()) == 101
    handle = side.cuda_stream if library == "torch" else side.ptr
    assert tn.cuda.Stream.from_external(side).handle == handle
