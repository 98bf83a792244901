"""Sharing a process, and memory, with PyTorch and scikit-learn."""

import numpy as np
import pytest
import torch
from numpy.random import Generator
from support import (
    DTYPES,
    assert_matches,
    described,
    random_array,
    random_shape,
    run_python,
    tensor,
)

import tensorn as tn


@pytest.mark.parametrize(
    "modules", ["tensorn, torch, sklearn.cluster", "sklearn.cluster, torch, tensorn"]
)
def test_threads_and_a_fork_beside_other_runtimes(modules: str) -> None:
    code = f"""
        import os, signal, warnings
        from concurrent.futures import ThreadPoolExecutor
        import {modules}
        import numpy as np

        x = np.random.default_rng(0).integers(-3, 4, (300, 300)).astype(np.float32)
        a, want = tensorn.asarray(x), x @ x

        def exact(_):
            return all(np.array_equal((a @ a).numpy(), want) for _ in range(20))

        sklearn.cluster.KMeans(2, n_init=1).fit(x)
        with ThreadPoolExecutor(8) as threads:
            print(all(threads.map(exact, range(8))))

        (torch.ones(2**22) * 2).sum()  # Its OpenMP team is now waiting, and is not forked.
        warnings.simplefilter("ignore", DeprecationWarning)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            os._exit(0 if tensorn.sum(tensorn.ones(2**22) * 2).item() == 2**23 else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code).split() == ["True", "0"]


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "tf32"])
def test_dlpack_to_torch_and_back(rng: Generator, dtype: str) -> None:
    for _ in range(10):
        x = random_array(rng, random_shape(rng), dtype)
        with described(x):
            theirs = torch.from_dlpack(tensor(x))
            assert (theirs.dtype, theirs.tolist()) == (getattr(torch, dtype), x.tolist())
            back = tn.from_dlpack(theirs)
            assert_matches(back, x)
            if x.size and min(x.strides, default=0) >= 0:
                assert np.may_share_memory(back.numpy(), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_asarray_shares_a_torch_tensor(dtype: torch.dtype) -> None:
    theirs = torch.zeros(2, 3, dtype=dtype)
    tn.asarray(theirs.T)[2].add_(1)
    assert theirs.tolist() == [[0, 0, 1]] * 2
