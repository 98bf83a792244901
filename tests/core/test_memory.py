"""Storage, descriptors, layouts and pools."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from numpy.random import Generator
from on_device import tn
from support import (
    DEVICE,
    DTYPES,
    address,
    assert_matches,
    described,
    host,
    may_share,
    numpy_dtype,
    tensor,
)

pytestmark = pytest.mark.any_device


@pytest.mark.cpu_only
def test_a_new_storage() -> None:
    storage = tn.Storage(100)
    assert (storage.nbytes, str(storage.device), storage.is_external) == (100, "cpu", False)
    assert storage.pool == tn.default_pool(DEVICE)
    assert tn.Storage(0).nbytes == 0


def test_each_live_tensor_counts_once() -> None:
    t = tn.zeros((2, 3))
    storage = t.storage
    alone = storage.refcount
    views = [t[0], t.T, t.reshape(6)[1:], tn.Tensor.from_storage(storage, tn.uint8, (4,))]
    assert storage.refcount == alone + 4
    t + t, t.clone(), t.sum(), t[[0]]
    del views, t
    assert storage.refcount == alone - 1


@pytest.mark.cpu_only
def test_a_strided_corner_of_foreign_memory() -> None:
    data = np.float32([1, 2, 3, 0, 5, 6, 7, 0, 9, 10, 11, 0])
    storage = tn.Storage.from_buffer(data)
    assert (storage.nbytes, storage.is_external, storage.pool) == (48, True, None)
    corner = tn.Tensor.from_storage(storage, tn.float32, (3, 3), (16, 4))
    assert not corner.is_contiguous
    corner.add_(6)
    assert data.tolist() == [7, 8, 9, 0, 11, 12, 13, 0, 15, 16, 17, 0]


@pytest.mark.cpu_only
def test_from_storage_accepts_exactly_the_views_that_fit(rng: Generator) -> None:
    data = np.arange(24, dtype=np.int32)
    storage = tn.Storage.from_buffer(data)
    for _ in range(500):
        ndim = rng.integers(4)
        shape, strides = rng.integers(1, 5, ndim).tolist(), (4 * rng.integers(-6, 7, ndim)).tolist()
        offset = 4 * int(rng.integers(-1, 26))
        with described(shape, strides, offset):
            try:
                want = np.ndarray(shape, np.int32, data, offset, strides)
            except (ValueError, TypeError):
                with pytest.raises(ValueError):
                    tn.Tensor.from_storage(storage, tn.int32, shape, strides, offset)
                continue
            got = tn.Tensor.from_storage(storage, tn.int32, shape, strides, offset)
            assert_matches(got, want)
            assert got.offset == offset
            assert all(
                n == 1 or a == b for n, a, b in zip(shape, got.strides, strides, strict=True)
            )


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [
        ((5,), None, 0),
        ((2,), None, 1),
        ((2,), (5,), 0),
        ((2,), (4, 4), 0),
        ((-1,), None, 0),
        ((5,), (2**62,), 0),
        ((2, 2), (2**63 - 4, 2**63 - 4), 8),
        ((3,), (-(2**63),), 0),
        ((2,), None, 2**63 - 4),
        ((2**40, 2**40), (0, 0), 0),
    ],
    ids=str,
)
def test_from_storage_refuses_a_bad_view(shape: Any, strides: Any, offset: int) -> None:
    with pytest.raises(ValueError):
        tn.Tensor.from_storage(tn.Storage(16), tn.float32, shape, strides, offset)


def test_a_tensor_is_its_storage_offset_and_strides() -> None:
    t = tn.arange(24.0).reshape(4, 6)[3:0:-2, 2:]
    assert (t.offset, t.strides, t.storage.nbytes) == (160, (-96, 8), 192)
    again = tn.Tensor.from_storage(t.storage, t.dtype, t.shape, t.strides, t.offset)
    assert_matches(again, host(t))


@pytest.mark.cpu_only
def test_storage_from_a_buffer_borrows_it() -> None:
    assert not tn.Tensor.from_storage(tn.Storage.from_buffer(b"abcd"), tn.uint8, (4,)).writable
    x = np.ones(4)
    source, t = weakref.ref(x), tn.Tensor.from_storage(tn.Storage.from_buffer(x), tn.float64, (4,))
    del x
    assert source() is not None
    del t
    assert source() is None
    with pytest.raises((ValueError, BufferError)):
        tn.Storage.from_buffer(np.ones(4)[::2])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_descriptor_makes_and_describes_a_tensor(dtype: str) -> None:
    desc, pool = tn.TensorDesc(dtype, [2, 3, 4], "CHW"), tn.MemoryPool(DEVICE)
    assert (desc.dtype, desc.shape, desc.layout) == (getattr(tn, dtype), (2, 3, 4), "CHW")
    assert desc.nbytes == 24 * numpy_dtype(dtype).itemsize
    t = tn.Tensor.from_desc(desc, pool=pool, name="input")
    assert (t.desc, t.name, t.layout, t.storage.pool) == (desc, "input", "CHW", pool)


def test_descriptors_are_frozen_values() -> None:
    desc = tn.TensorDesc(tn.float32, (2, 3))
    others = [("float32", (3, 2)), ("tf32", (2, 3)), ("float32", (2, 3), "HW")]
    assert len({desc, tn.TensorDesc("float32", [2, 3]), *(tn.TensorDesc(*x) for x in others)}) == 4
    with pytest.raises(AttributeError):
        desc.shape = (6,)
    for bad in (((-1,), None), ((2, 3), "CHW"), ((2, 3), "HH")):
        with pytest.raises(ValueError):
            tn.TensorDesc(tn.float32, *bad)


def test_a_descriptor_names_its_axes() -> None:
    desc = tn.TensorDesc(tn.uint8, (2, 3, 4, 5, 6), "NDHWC")
    assert (desc.batch, desc.depth, desc.height, desc.width, desc.channel) == (2, 3, 4, 5, 6)


def test_to_layout_is_a_permuted_view() -> None:
    x = np.arange(120).reshape(2, 3, 4, 5)
    t = tensor(x)
    assert t.layout is None
    with pytest.raises(ValueError, match="layout"):
        t.to_layout("NHWC")
    t.layout = "NCHW"
    last = t.to_layout("NHWC")
    assert_matches(last, x.transpose(0, 2, 3, 1))
    assert (t.layout, last.layout, last.desc.channel) == ("NCHW", "NHWC", 3)
    assert may_share(last, t)
    assert_matches(last.to_layout("NCHW"), x)
    for bad in ("HWC", "NNHW", "NDHW"):
        with pytest.raises(ValueError, match=bad):
            t.to_layout(bad)
    with pytest.raises(ValueError, match="HWC"):
        t.layout = "HWC"
    assert t.layout == "NCHW"


def test_results_carry_no_name_or_layout() -> None:
    t = tn.Tensor([[1.0, 2.0]], device=DEVICE, name="weight")
    t.layout = "HW"
    for result in (t + 1, tn.exp(t), t.sum(axis=0, keepdims=True), t.T, t[:], t.reshape(2, 1)):
        assert not result.name and result.layout is None
    assert (t.add_(1).name, t.layout) == ("weight", "HW")


def test_a_pool_reuses_blocks_and_counts_them() -> None:
    pool = tn.MemoryPool(DEVICE)
    assert pool.stats()._asdict() == dict.fromkeys(
        ["in_use", "cached", "peak", "hits", "misses"], 0
    )
    t = tn.from_pool((1000,), pool, tn.float32).fill_(7)
    block = pool.stats().in_use
    assert 4000 <= block <= 8000 and pool.stats() == (block, 0, block, 0, 1)
    del t
    assert pool.stats() == (0, block, block, 0, 1)
    t = tn.from_pool((1000,), pool, tn.float32)
    assert_matches(t, np.zeros(1000, np.float32))
    assert pool.stats() == (block, 0, block, 1, 1)
    tn.Storage(4000, pool=pool)
    pool.purge()
    assert pool.stats() == (block, 0, 2 * block, 1, 2)


@pytest.mark.parametrize("limit", [0, 5000, 2**20])
def test_the_limit_caps_cached_bytes_only(rng: Generator, limit: int) -> None:
    pool = tn.MemoryPool(DEVICE, limit=limit)
    held = [tn.Storage(int(2 ** rng.uniform(0, 22)), pool=pool) for _ in range(60)]
    assert pool.stats().in_use >= sum(storage.nbytes for storage in held) > limit
    while held:
        held.pop()
        assert pool.stats().cached <= limit
    assert pool.stats().in_use == 0


def test_blocks_are_aligned_and_disjoint(rng: Generator) -> None:
    pool, held = tn.MemoryPool(DEVICE), {}
    for mark in range(250):
        t = tn.from_pool((int(2 ** rng.uniform(0, 18)),), pool, tn.uint8).fill_(mark)
        assert address(t) % 64 == 0
        held[rng.integers(40)] = (mark, t)
    assert all((host(t) == mark).all() for mark, t in held.values())


def test_blocks_that_share_huge_pages_end_one_by_one(rng: Generator) -> None:
    pool, held = tn.MemoryPool(limit=0), {}
    for k in range(1, 200):
        held[k] = tn.from_pool((int(rng.integers(200_000, 2_200_000)),), pool, tn.uint8).fill_(k)
        if k % 3:
            del held[rng.choice(list(held))]
    assert all(t.min() == k == t.max() for k, t in held.items())


def test_a_tensor_outlives_its_pool_object() -> None:
    t = tn.from_pool((100,), tn.MemoryPool(DEVICE)).fill_(2)
    assert t.sum().item() == 200 and t.storage.pool.stats().in_use >= 800


def test_threads_share_a_pool() -> None:
    pool = tn.MemoryPool(DEVICE, limit=2**20)

    def work(mark: int) -> bool:
        sizes = [20_000 + 1000 * (i % 7) for i in range(50)]
        return all(tn.from_pool((n,), pool).add_(mark).sum().item() == n * mark for n in sizes)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))
    stats = pool.stats()
    assert (stats.in_use, stats.hits + stats.misses) == (0, 200)


def test_results_come_from_the_default_pool_and_go_back() -> None:
    pool, t = tn.default_pool(DEVICE), tn.ones((300, 300))
    before = pool.stats().in_use
    result = t + 1
    assert result.storage.pool == pool and pool.stats().in_use >= before + result.nbytes
    del result
    t.var(axis=0), t[t > 0], t[[1, 2]], tn.stack([t, t.T]), t.T.reshape(-1), t.add_(t.T)
    assert pool.stats().in_use == before
