"""Streams batches through a GPU, so that uploads, compute and downloads overlap."""

import argparse
import time

import tensorn as tn


@tn.fuse
def smooth(x: tn.Tensor) -> tn.Tensor:
    for _ in range(8):
        x = tn.tanh(x) + 0.5 * tn.sin(x)
    return x


def process(batches: tn.Tensor, results: tn.Tensor, streams: tn.cuda.StreamPool) -> float:
    """Each batch stays on one stream, whose copies run while the other streams compute."""
    start = time.perf_counter()
    for batch, result in zip(batches, results, strict=True):
        with streams.acquire():
            smooth(batch.to("cuda", non_blocking=True)).copy_to(result, non_blocking=True)
    streams.synchronize_all()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=16)
    parser.add_argument("--size", type=int, default=1 << 22, help="elements in a batch")
    options = parser.parse_args()
    try:
        # Only pinned memory can be copied while the host goes on.
        batches = tn.randn((options.batches, options.size), dtype=tn.float32, rng=0).pin_memory()
    except RuntimeError as reason:
        print(reason)
        return
    results = tn.empty_like(batches).pin_memory()
    for count in (1, 3):
        streams = tn.cuda.StreamPool(count)
        process(batches, results, streams)  # Compiles the kernel and fills the pool.
        seconds = process(batches, results.zero_(), streams)
        agrees = tn.allclose(results, smooth(batches), atol=1e-4)
        print(f"{count} stream(s): {seconds * 1e3:.1f} ms; equal to the CPU's: {agrees}")


if __name__ == "__main__":
    main()
