"""File objects in place of paths, beside NumPy and beside the same save to a path."""

import gzip
import io
import socket
import tempfile
import zipfile

import numpy as np
import pytest
from file_support import assert_same

import tensorn as tn

pytestmark = pytest.mark.once

ARRAYS = [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2), "i2"), np.array(3, ">u4")]
WEIGHTS = {"w": np.arange(6, dtype="f4").reshape(2, 3), "b": np.ones(2, "f4")}


class Trickle(io.RawIOBase):
    """Moves a few bytes at a time, and cannot seek."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:5])

    def write(self, data):
        return self.inner.write(data[:5])


def test_arrays_are_loaded_one_at_a_time():
    out = io.BytesIO()
    for array in ARRAYS:
        np.save(out, array)
    for file in (io.BytesIO(out.getvalue()), Trickle(out.getvalue())):
        for array in ARRAYS:
            loaded = tn.load(file)
            assert loaded.dtype.name == array.dtype.name and np.array_equal(loaded, array)
        with pytest.raises(EOFError, match="no data is left"):
            tn.load(file)


def test_numpy_reads_appended_arrays_whatever_the_name(tmp_path):
    for array in ARRAYS:
        with open(tmp_path / "x.bin", "ab") as file:
            tn.save(file, tn.asarray(array))
            assert not file.closed
    with open(tmp_path / "x.bin", "rb") as file:
        assert all(np.array_equal(np.load(file), array) for array in ARRAYS)


@pytest.mark.parametrize("format", ["safetensors", "gguf", "torch", "tensorpt", "tensorcache"])
def test_the_bytes_are_those_of_a_path(format, tmp_path):
    tn.save(path := tmp_path / "x", WEIGHTS, format=format)
    tn.save(out := Trickle(), WEIGHTS, format=format)
    assert out.inner.getvalue() == path.read_bytes()
    assert_same(tn.load(Trickle(path.read_bytes())), WEIGHTS)
    with open(path, "rb") as file:
        opened = tn.open(file, mmap=True)
    assert opened.format == format
    assert_same(dict(opened), WEIGHTS)


def test_an_archive_may_follow_other_data():
    out = io.BytesIO()
    out.write(b"before")
    tn.save(out, WEIGHTS, format="npz", transform=lambda name, t: t)
    assert out.getvalue().startswith(b"beforePK")
    assert_same(
        {k: tn.asarray(x) for k, x in np.load(io.BytesIO(out.getvalue()[6:])).items()}, WEIGHTS
    )
    out.seek(6)
    assert_same(tn.load(out), WEIGHTS)


def test_compressed_files_and_members(tmp_path):
    with gzip.open(tmp_path / "x.gz", "wb") as file:
        tn.save(file, WEIGHTS, format="npz")
    with gzip.open(tmp_path / "x.gz") as file:
        assert np.array_equal(tn.load(file, "w", dtype="float64"), WEIGHTS["w"])
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("table.csv", "1,2\n3,4\n")
    with zipfile.ZipFile(tmp_path / "x.zip") as archive, archive.open("table.csv") as member:
        assert tn.load(member).tolist() == [[1, 2], [3, 4]]


def test_a_name_chooses_the_format_of_a_mapping(tmp_path):
    with open(tmp_path / "x.safetensors", "wb") as file:
        tn.save(file, WEIGHTS, metadata={"a": "b"})
    assert tn.open(tmp_path / "x.safetensors").metadata["a"] == "b"


def test_errors_name_their_cause():
    np.save(whole := io.BytesIO(), ARRAYS[0])
    for length in range(1, whole.tell()):
        with pytest.raises(tn.FormatError, match=r"<BytesIO>: (truncated|the format is not)"):
            tn.load(io.BytesIO(whole.getvalue()[:length]))
    with pytest.raises(TypeError, match="binary mode"):
        tn.load(io.StringIO("1,2"))
    with pytest.raises(tn.FormatError, match="name a format"):
        tn.save(out := io.BytesIO(), WEIGHTS)
    with pytest.raises(tn.FormatError, match="shards need a path"):
        tn.save(out, WEIGHTS, format="safetensors", max_shard_size=8)
    with pytest.raises(tn.FormatError, match="cannot hold bfloat16"):
        tn.save(out, tn.ones(2, "bfloat16"))
    assert not out.getvalue()


def test_a_name_chooses_the_format_of_one_tensor_and_the_file_is_flushed(tmp_path):
    with open(tmp_path / "x.csv", "wb") as file:
        tn.save(file, tn.arange(3))
        assert np.loadtxt(tmp_path / "x.csv", delimiter=",").tolist() == [0, 1, 2]


def test_an_array_that_cannot_be_loaded_leaves_the_next():
    file = io.BytesIO()
    for array in (np.array(["ab"]), np.zeros(2, "i2,f8"), np.arange(3)):
        np.save(file, array)
    file.seek(0)
    for kind in ("string", "structured"):
        with pytest.raises(tn.FormatError, match=kind):
            tn.load(file)
    assert tn.load(file).tolist() == [0, 1, 2]


@pytest.mark.parametrize("read", [tn.open, lambda path: tn.load(path, mmap=True)])
def test_the_source_is_not_written_over(read, tmp_path):
    tn.save(path := tmp_path / "x.safetensors", WEIGHTS)
    before, weights = path.read_bytes(), read(path)
    with open(path, "r+b") as file, pytest.raises(tn.FormatError, match="own source"):
        tn.save(file, weights, metadata={"a": "b" * 100})
    assert path.read_bytes() == before


def test_files_that_are_for_text_or_would_block():
    with tempfile.NamedTemporaryFile("w+") as file, pytest.raises(TypeError, match="binary"):
        tn.load(file)
    sender, receiver = socket.socketpair()
    with sender, receiver, receiver.makefile("rb", buffering=0) as file:
        receiver.setblocking(False)
        sender.sendall(b"1,2\n" * 5)
        with pytest.raises(tn.FormatError, match="would block"):
            tn.load(file, format="csv")
