"""Principal components of a matrix in a file, on a cluster of processes that each read a part.

Needs the extra `tensorn[dask]`. With `Client(address)`, the same code runs on many machines.
"""

import tempfile
from pathlib import Path

from distributed import Client, LocalCluster

import tensorn as tn
from tensorn.dask import from_file


def principal_variances(path: Path) -> tn.Tensor:
    x = from_file(path, "samples", chunks=(5000, -1))
    centred = x - x.mean(axis=0)
    covariance = (centred.T @ centred / (x.shape[0] - 1)).compute()
    return tn.linalg.eigvalsh(covariance)[::-1]


def main() -> None:
    # Each worker runs one task at a time, on its own share of the cores.
    workers = 2
    threads = max(tn.get_num_threads() // workers, 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(tn.set_num_threads, threads)
        path = Path(folder, "data.safetensors")
        tn.save(path, {"samples": tn.randn((20_000, 4), rng=0) * [1, 2, 3, 4]})
        print("standard deviations:", tn.round(tn.sqrt(principal_variances(path)), 1))


if __name__ == "__main__":
    main()
