"""Times loading, saving and dequantising beside the peers, and measures convert's peak memory.

Each library runs in its own process, on files in the page cache, and a time is the best of several
rounds. A load includes reading one element of every page, so mapping alone earns nothing. Each
result is checked first. A ratio above 1 means that tensorn is faster.

  python -m bench.files                  everything
  python -m bench.files load save -f npz some parts, for one format
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]

PEERS = {
    "safetensors": ["safetensors.numpy", "safetensors.torch"],
    "npy": ["numpy", "numpy, mapped"],
    "npz": ["numpy"],
    "pth": ["torch", "torch, mapped"],
}
WORKLOADS = {"32 x 4 MB": (32, 1 << 20), "2000 x 4 kB": (2000, 1 << 10)}
QUANTISED = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
ROUNDS = 5


def make(suffix: str, count: int, size: int) -> Arrays:
    values = np.random.default_rng(0).random(size, np.float32)
    if suffix == "npy":
        return {"tensor": np.tile(values, count)}
    return {f"layers.{index}.weight": values + index for index in range(count)}


def digest(tensors: Arrays) -> dict[str, int]:
    return {name: zlib.crc32(np.ascontiguousarray(t).data) for name, t in tensors.items()}


def best(call: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(ROUNDS):
        before()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def functions(library: str, suffix: str) -> tuple[Any, Any, Any]:
    """Return a library's load(path), its save(path, tensors), and what makes its tensors."""
    mapped = library.endswith("mapped")
    if library.startswith("tensorn"):
        import tensorn as tn

        return lambda path: tn.load(path, mmap=library == "tensorn"), tn.save, tn.asarray
    if library == "safetensors.numpy":
        from safetensors import numpy as peer

        return peer.load_file, lambda path, d: peer.save_file(d, path), np.asarray
    if suffix == "npy":
        mode: Any = "c" if mapped else None
        return lambda p: np.load(p, mode), lambda p, d: np.save(p, d["tensor"]), np.asarray
    if suffix == "npz":
        return lambda path: dict(np.load(path)), lambda path, d: np.savez(path, **d), np.asarray
    import torch

    if suffix == "safetensors":
        from safetensors.torch import load_file, save_file

        return load_file, lambda path, d: save_file(d, path), torch.from_numpy
    return lambda p: torch.load(p, mmap=mapped), lambda p, d: torch.save(d, p), torch.from_numpy


def measure(library: str, action: str, path: Path, count: int, size: int) -> float:
    """Time a load of the file at `path`, or a save to it."""
    suffix = path.suffix[1:]
    load, save, convert = functions(library, suffix)
    arrays = make(suffix, count, size)

    def touch() -> Arrays:
        loaded = load(str(path))
        loaded = loaded if isinstance(loaded, dict) else {"tensor": loaded}
        for tensor in loaded.values():
            np.asarray(tensor)[::1024].copy()
        return dict(loaded)

    if action == "load":
        assert digest(touch()) == digest(arrays)
        return best(touch)
    tensors = {name: convert(array) for name, array in arrays.items()}
    seconds = best(lambda: save(str(path), tensors), lambda: path.unlink(missing_ok=True))
    assert digest(touch()) == digest(arrays)
    return seconds


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def library_times(library: str, action: str, folder: Path, suffix: str) -> list[float]:
    workloads = list(WORKLOADS.values())[: 1 if suffix == "npy" else None]
    return [measure(library, action, folder / f"{n}.{suffix}", n, size) for n, size in workloads]


def compare(action: str, folder: Path, suffixes: list[str]) -> None:
    for suffix in suffixes:
        peers = [peer for peer in PEERS[suffix] if action == "load" or "mapped" not in peer]
        ours = ["tensorn", "tensorn, read"] if action == "load" else ["tensorn"]
        if action == "load":  # All load the peer's files.
            apart(library_times, peers[0], "save", folder, suffix)
        times = {name: apart(library_times, name, action, folder, suffix) for name in ours + peers}
        for index, workload in enumerate(list(WORKLOADS)[: len(times["tensorn"])]):
            ratio = min(times[peer][index] for peer in peers) / times["tensorn"][index]
            cells = "  ".join(f"{name} {row[index] * 1e3:.1f}" for name, row in times.items())
            print(f"{action} {suffix:12} {workload:12} {ratio:5.2f}x  ms: {cells}")


def growth(folder: Path) -> None:
    """Print how much longer ten times the tensors, and ten times their size, take."""
    for suffix in ("safetensors", "npz", "pth", "gguf", "pt", "tensorcache"):
        path, cells = folder / f"growth.{suffix}", []
        for label, small, large in (
            ("count", (500, 64), (5000, 64)),
            ("size", (4, 1 << 19), (4, 10 << 19)),
        ):
            first, second = (
                [measure("tensorn", action, path, *shape) for action in ("save", "load")]
                for shape in (small, large)
            )
            save, load = (b / a for a, b in zip(first, second, strict=True))
            cells.append(f"10x {label}: save {save:4.1f}x, load {load:4.1f}x")
        path.unlink()
        print(f"growth {suffix:12} {'   '.join(cells)}")


def dequantise_times(library: str, path: Path) -> list[tuple[float, int]]:
    import gguf

    calls: list[Callable[[], Any]]
    if library == "gguf":
        tensors = gguf.GGUFReader(path).tensors
        calls = [partial(gguf.dequantize, t.data, t.tensor_type) for t in tensors]
    else:
        import tensorn as tn

        file = tn.open(path)
        calls = [partial(lambda name: file[name].numpy(), name) for name in file]
    return [(best(call), zlib.crc32(call())) for call in calls]


def dequantise(folder: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path := folder / "quantised.gguf", "bench")
    for name in QUANTISED:
        kind = gguf.GGMLQuantizationType[name]
        elements, nbytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = np.random.default_rng(0).integers(0, 256, (2048, 4096 // elements * nbytes), "u1")
        blocks[:, 1::2] &= 0xBF  # This keeps every float16 finite.
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    ours, theirs = (apart(dequantise_times, library, path) for library in ("tensorn", "gguf"))
    for name, (mine, got), (other, want) in zip(QUANTISED, ours, theirs, strict=True):
        assert got == want, name
        cells = f"tensorn {mine * 1e3:.2f}  gguf {other * 1e3:.1f}"
        print(f"dequantise {name} 2048 x 4096 {other / mine:5.1f}x  ms: {cells}")


def write_model(path: Path) -> None:
    import tensorn as tn

    weight = tn.ones((4096, 4096), dtype=tn.float32)
    tn.save(path, {f"layers.{index}.weight": weight for index in range(12)})


def write_text(path: Path) -> None:
    import tensorn as tn

    tn.save(path, tn.arange(4_000_000) / 8)


def memory(folder: Path) -> None:
    apart(write_model, source := folder / "source.safetensors")
    apart(write_text, text := folder / "source.json")
    for path, size, target, *options in (
        (source, "12 x 67 MB", "model.gguf"),
        (source, "12 x 67 MB", "model.pth", "--dtype", "bfloat16"),
        (source, "12 x 67 MB", "model.safetensors", "--max-shard-size", "200MB"),
        (text, "32 MB as JSON", "numbers.npy"),
    ):
        paths = [str(path), str(folder / target)]
        command = [sys.executable, "-m", "tensorn", "convert", *paths, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        print(f"memory {size} to {' '.join([target, *options])}: peak {peak:.0f} MB")


def main() -> None:
    parts = ["memory", "load", "save", "growth", "dequantise"]
    parser = argparse.ArgumentParser(
        "python -m bench.files",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("-f", "--format", action="append", choices=PEERS, help="for load and save")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    # In this order, since a child's peak memory starts at its parent's.
    for part in (part for part in parts if part in (args.parts or parts)):
        with tempfile.TemporaryDirectory() as name:
            if part in ("load", "save"):
                compare(part, Path(name), args.format or list(PEERS))
            else:
                {"growth": growth, "dequantise": dequantise, "memory": memory}[part](Path(name))


if __name__ == "__main__":
    main()
