"""Sharing memory through NumPy, the buffer protocol and DLPack."""

import array
import ctypes
import gc
import hashlib
import io
import mmap
import sys
import weakref
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pytest
from numpy.random import Generator
from support import (
    DTYPES,
    NUMPY_DTYPES,
    assert_matches,
    described,
    random_array,
    random_shape,
    random_values,
    run_python,
    tensor,
)

import tensorn as tn

Convert = Callable[[Any], Any]

EXPORTS: dict[str, Convert] = {
    "numpy": lambda t: t.numpy(),
    "asarray": np.asarray,
    "memoryview": lambda t: np.asarray(memoryview(t)),
    "dlpack": np.from_dlpack,
}
IMPORTS: dict[str, Convert] = {
    "asarray": lambda x, **copy: tn.asarray(x, **copy),
    "memoryview": lambda x, **copy: tn.asarray(memoryview(x), **copy),
    "dlpack": lambda x, **copy: tn.from_dlpack(x, **copy),
}
every_export = pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
every_import = pytest.mark.parametrize("load", IMPORTS.values(), ids=IMPORTS)


@pytest.mark.parametrize("route", IMPORTS)
def test_imports_share_memory(rng: Generator, route: str) -> None:
    for dtype in (DTYPES if route == "asarray" else NUMPY_DTYPES) * 5:
        x = random_array(rng, random_shape(rng), dtype)
        with described(x):
            t = IMPORTS[route](x)
            assert_matches(t, x)
            assert t.writable == x.flags.writeable
            assert x.size == 0 or t.numpy().ctypes.data == x.ctypes.data


@pytest.mark.parametrize("route", EXPORTS)
def test_exports_share_memory(rng: Generator, route: str) -> None:
    for dtype in (DTYPES if route in ("numpy", "asarray") else [*NUMPY_DTYPES, "tf32"]) * 5:
        x = random_array(rng, random_shape(rng), dtype)
        with described(x):
            got = EXPORTS[route](tensor(x, dtype))
            assert (type(got), got.dtype, got.shape) == (np.ndarray, x.dtype, x.shape)
            assert got.tobytes() == x.tobytes()
            if x.size and (route != "dlpack" or min(x.strides, default=0) >= 0):
                assert got.ctypes.data == x.ctypes.data
                assert got.flags.writeable == x.flags.writeable


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_dtypes_without_a_buffer_format(rng: Generator, dtype: str) -> None:
    x = random_values(rng, (3, 4), dtype)
    with pytest.raises(BufferError, match=dtype):
        memoryview(tensor(x))

    class Foreign:
        __dlpack__, __dlpack_device__ = tensor(x).__dlpack__, tensor(x).__dlpack_device__

    assert_matches(t := tn.from_dlpack(Foreign()), x)
    assert np.shares_memory(t.numpy(), x)


def test_numpy_can_ask_for_a_copy_or_a_dtype() -> None:
    for dtype in ("float32", "bfloat16"):
        t = tn.ones(3, dtype=dtype)
        assert not np.shares_memory(np.array(t), t.numpy())
        assert np.asarray(t, dtype=np.int16).tolist() == [1, 1, 1]
        with pytest.raises(ValueError):
            np.asarray(t, dtype=np.float64, copy=False)


def test_consumers_of_plain_bytes() -> None:
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert hashlib.sha1(tensor(x)).digest() == hashlib.sha1(x).digest()
    assert bytes(memoryview(tensor(x).T)) == x.T.tobytes()
    with pytest.raises(BufferError):
        hashlib.sha1(tensor(x).T)
    t = tn.zeros(6, dtype=tn.int32)
    assert io.BytesIO(x.tobytes()).readinto(t) == 24 and t.tolist() == list(range(6))
    with pytest.raises(TypeError):
        io.BytesIO(bytes(24)).readinto(tn.frombuffer(x.tobytes(), dtype=tn.int32))


def test_other_exporters_of_buffers() -> None:
    for source in (array.array("h", [1, 2]), array.array("d", [1, 2]), bytearray(b"\1\2")):
        t = tn.asarray(source)
        assert_matches(t, np.asarray(source))
        t.add_(1)
        assert list(source) == [2, 3]
    assert_matches(tn.asarray((ctypes.c_float * 2)(1, 2)), np.float32([1, 2]))
    with mmap.mmap(-1, 8) as memory:
        tn.frombuffer(memory, dtype=tn.uint8).fill_(65)
        assert memory[:] == b"A" * 8


@pytest.mark.parametrize("dtype", DTYPES)
def test_frombuffer(rng: Generator, dtype: str) -> None:
    x = random_values(rng, (9,), dtype)
    assert_matches(tn.frombuffer(x.tobytes(), dtype=dtype), x, dtype)
    assert_matches(
        tn.frombuffer(x.tobytes(), dtype=dtype, count=4, offset=2 * x.itemsize), x[2:6], dtype
    )
    assert_matches(tn.frombuffer(b"\0" + x.tobytes(), dtype=dtype, offset=1), x, dtype)
    assert_matches(tn.frombuffer(b"", dtype=dtype), x[:0], dtype)


@pytest.mark.parametrize(
    "options",
    [{"offset": 1}, {"offset": 17}, {"offset": -8}, {"count": 3}, {"count": 2**61}],
    ids=str,
)
def test_frombuffer_stays_within_the_buffer(options: dict[str, int]) -> None:
    with pytest.raises(ValueError, match="frombuffer"):
        tn.frombuffer(bytes(16), **options)


def test_dlpack_copies_on_request_and_for_negative_strides() -> None:
    t = tn.arange(4.0)
    assert t.__dlpack_device__() == (1, 0)
    assert not np.shares_memory(np.from_dlpack(t, copy=True), t.numpy())
    assert not np.shares_memory(tn.from_dlpack(t.numpy(), copy=True).numpy(), t.numpy())
    backwards = np.from_dlpack(t[::-1])
    assert (backwards.tolist(), backwards.strides) == ([3, 2, 1, 0], (8,))
    with pytest.raises(BufferError):
        t[::-1].__dlpack__(copy=False)
    with pytest.raises(BufferError):
        t.__dlpack__(dl_device=(2, 0))


def test_from_dlpack_asks_another_kind_of_device_for_the_host() -> None:
    class OnRocm:
        def __dlpack_device__(self) -> tuple[int, int]:
            return 10, 0

        def __dlpack__(self, *, dl_device: Any = None, copy: Any = None, **options: Any) -> Any:
            if dl_device != (1, 0) or copy is False:
                raise BufferError("it stays on its device")
            return np.arange(3).__dlpack__(**options)

    assert tn.from_dlpack(OnRocm(), device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="stays"):
        tn.from_dlpack(OnRocm(), device="cpu", copy=False)


def test_dlpack_with_a_peer_that_knows_no_versions() -> None:
    class Old:
        def __init__(self, source: Any) -> None:
            self.source, self.__dlpack_device__ = source, source.__dlpack_device__

        def __dlpack__(self, stream: None = None) -> Any:
            return self.source.__dlpack__()

    assert tn.from_dlpack(Old(np.arange(3))).tolist() == [0, 1, 2]
    assert tn.from_dlpack(Old(np.arange(3)), device="cpu").tolist() == [0, 1, 2]
    assert np.from_dlpack(Old(tn.arange(3))).tolist() == [0, 1, 2]


@every_export
def test_an_export_holds_the_memory_until_it_goes(export: Convert) -> None:
    pool = tn.MemoryPool()
    view = export(tn.from_pool((1000,), pool).fill_(7)[10:])
    gc.collect()
    tn.from_pool((1000,), pool).fill_(-1)
    assert (view == 7).all() and pool.stats().in_use >= 8000
    del view
    assert pool.stats().in_use == 0


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_unused_capsule_lets_go(version: tuple[int, int] | None) -> None:
    pool = tn.MemoryPool()
    capsule = tn.from_pool((1000,), pool).__dlpack__(max_version=version)
    assert pool.stats().in_use
    del capsule
    assert pool.stats().in_use == 0


@every_import
def test_an_import_holds_its_source_until_its_last_view_goes(load: Convert) -> None:
    x = np.arange(1000.0)
    source, view = weakref.ref(x), load(x)[::2].reshape(10, 50).T
    del x
    assert source() is not None and view[1, 0].item() == 2
    del view
    assert source() is None


def test_operands_are_not_kept() -> None:
    x = np.ones(5)
    before = sys.getrefcount(x)
    t = tn.ones(5)
    t[...] = tn.concat([t + x, x])[:5] * tn.sum(x)
    with pytest.raises(ValueError):
        tn.ones(4) + x
    assert sys.getrefcount(x) == before


@every_import
@every_export
def test_read_only_memory_stays_read_only(load: Convert, export: Convert) -> None:
    x = np.arange(6.0)
    x.flags.writeable = False
    t = load(x)
    for view in (t, t[1:], t.reshape(2, 3).T, t.view(tn.int64), t[0, ...]):
        assert not view.writable and not export(view).flags.writeable
    with pytest.raises(ValueError):
        export(t).flags.writeable = True
    assert t.clone().writable


def awkward_arrays(dtype: str) -> list[np.ndarray]:
    """[1, 2, 3] at an odd address, at an odd stride, and with its bytes swapped."""
    shifted = np.frombuffer(bytearray(49), dtype, 3, offset=1)
    field = np.zeros(3, [("value", dtype), ("tag", "u1")])["value"]
    swapped = np.zeros(3, np.dtype(dtype).newbyteorder())
    for x in (shifted, field, swapped):
        x[:] = [1, 2, 3]
    return [shifted, field, swapped]


@pytest.mark.parametrize("dtype", [">u2", np.dtype(">f4")])
def test_the_other_byte_order_is_converted_or_refused(dtype: Any) -> None:
    x = np.array([1, 258], dtype)
    buffer, t = bytearray(x.tobytes()), tn.asarray(x)
    for read in (tn.frombuffer(buffer, dtype), tn.ndarray(2, dtype, buffer)):
        assert read.tolist() == [1, 258] and not read.writable
    assert t.byteswap().tobytes() == buffer
    for make in (t.view, t.astype, lambda d: tn.zeros(2, d), lambda d: tn.array([1], d)):
        with pytest.raises(TypeError, match="byte order"):
            make(dtype)


def test_text_and_objects_are_converted_to_a_dtype_that_is_given() -> None:
    for given in (np.array(["1.5", "-2"]), np.array([Fraction(3, 2), Decimal(-2)]), ["1.5", -2]):
        for dtype in ("float32", "bfloat16"):
            assert_matches(tn.array(given, dtype), [1.5, -2], dtype)
        with pytest.raises(TypeError):
            tn.array(given)
    t = tn.zeros(2)
    t[1] = "2.5"
    assert t.tolist() == [0, 2.5]
    with pytest.raises(TypeError, match="NoneType"):
        tn.array(None, float)


def test_an_object_may_give_a_tensor_as_its_array() -> None:
    class Wrapper:
        def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
            return tn.array([1, 2], dtype)

    assert_matches(tn.add(tn.asarray(Wrapper()), Wrapper()), [2, 4], "int64")


@pytest.mark.parametrize("route", ["asarray", "memoryview"])
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64", "complex128"])
def test_misaligned_and_byte_swapped_memory_is_copied(route: str, dtype: str) -> None:
    for x in awkward_arrays(dtype):
        with described(x):
            assert_matches(IMPORTS[route](x), [1, 2, 3], dtype)
            assert_matches(tn.ones(3, dtype=dtype) * x, [1, 2, 3], dtype)
            with pytest.raises(ValueError, match="copy"):
                IMPORTS[route](x, copy=False)


def test_a_complex_stride_that_is_no_whole_number_of_elements() -> None:
    x = np.arange(9.0).reshape(3, 3)[:, :2].view(np.complex128)[:, 0]
    assert_matches(tn.asarray(x), x)


def test_a_misaligned_dlpack_import_is_copied() -> None:
    assert_matches(tn.from_dlpack(awkward_arrays("float32")[0]), [1, 2, 3], "float32")


def test_any_nonzero_byte_is_true() -> None:
    raw = np.array([0, 1, 2, 255] * 20, np.uint8)
    t, want = tensor(raw.view(bool)), raw != 0
    assert t.sum().item() == 60 and t[1:4].all() and t[::-1].argmax().item() == 0
    assert (~t).tolist() == (~want).tolist() and (t == want).all()
    assert (t & want).tolist() == want.tolist() and not tn.logical_xor(t, want).any()
    assert_matches(t.astype(tn.float32), want, "float32")
    assert_matches(tn.where(t, 1, 0), want, "int64")
    assert_matches(tensor(raw)[t], raw[want])


@pytest.mark.once
@pytest.mark.parametrize(
    "first_use",
    [
        "tn.bf16",
        "tn.zeros(1, 'bfloat16').dtype",
        "tn.asarray(np.zeros(1, __import__('ml_dtypes').bfloat16)).dtype",
    ],
)
def test_ml_dtypes_loads_on_first_use(first_use: str) -> None:
    code = f"""
        import sys
        import numpy as np
        import tensorn as tn

        repr(tn.ones(2, tn.float16) @ tn.eye(2)), tn.finfo(tn.float32), tn.zeros(1, "fp8_e5m2") + 1
        print("ml_dtypes" in sys.modules, {first_use} == np.dtype("bfloat16"))
    """
    assert run_python(code) == "False True"
