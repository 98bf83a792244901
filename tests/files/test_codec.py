"""The tensor codec on streams."""

import io
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from file_support import assert_same

import tensorn as tn
from tensorn.io import codec

pytestmark = pytest.mark.once
SPEEDUP = b"\x07speedup" + struct.pack("<iiiq", 7, 0, 1, 10)


class Trickle(io.BytesIO):
    """Like an unbuffered pipe, it moves a few bytes at a time and cannot seek."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(min(size or 0, 3))

    def write(self, data: Any, /) -> int:
        return super().write(data[:3])

    def seek(self, *arguments: int) -> int:
        raise io.UnsupportedOperation


def test_values_and_groups_travel_back_to_back() -> None:
    words = np.array([["", "a\0"], ["你好", "x" * 200]], np.dtypes.StringDType())
    pairs = [("é" * 80, np.eye(2, 3, dtype="f").T), ("same", words), ("same", np.zeros((0, 2)))]
    out = Trickle()
    codec.write_value(out, "speedup", 10)
    assert out.getvalue() == SPEEDUP
    codec.write_group(out, iter(pairs))
    stream = Trickle(out.getvalue() + b"end")
    name, value = codec.read_value(stream)
    assert (name, value.item()) == ("speedup", 10)
    for (name, got), (given, want) in zip(codec.read_group(stream), pairs, strict=True):
        assert name == given
        assert_same(got, want)
    assert stream.read(3) == b"end"
    with pytest.raises(EOFError):
        codec.read_group(stream)


def test_strings_in_a_cache_file(tmp_path: Path) -> None:
    tn.save(path := tmp_path / "x.tensorcache", {"p": np.array(["a", "bc"]), "q": ["d\0"]})
    assert {k: v.tolist() for k, v in tn.load(path).items()} == {"p": ["a", "bc"], "q": ["d\0"]}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        *[(SPEEDUP[:end], "truncated") for end in range(len(SPEEDUP))],
        (b"\0" + struct.pack("<iii", 14, 0, 1), "element type 14"),
        (b"\0" + struct.pack("<iii", 1, -1, 1), "negative"),
        (b"\0" + struct.pack("<iiii", 1, 1, -2, -2), "non-negative"),
        (b"\0" + struct.pack("<iiii", 1, 1, 2, 3), "size of 3"),
        (b"\0" + struct.pack("<iiii", 11, 1, 2**31 - 1, 2**31 - 1), "truncated"),
        (b"\xff" * 6, "five bytes"),
        (b"\1\xff", "UTF-8"),
    ],
)
def test_bad_values(data: bytes, words: str) -> None:
    with pytest.raises(tn.FormatError, match=words):
        codec.read_value(io.BytesIO(data))


@pytest.mark.parametrize("bad", [np.ones(1, "F"), np.broadcast_to(1, (1 << 31,)), ["\ud800"]])
def test_a_refused_group_writes_nothing(bad: Any) -> None:
    with pytest.raises(ValueError):
        codec.write_group(out := io.BytesIO(), [("good", np.ones(1)), ("bad", bad)])
    assert out.getvalue() == b""
