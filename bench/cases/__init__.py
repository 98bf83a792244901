"""The rows of the benchmark. A group is a function that yields its rows."""

from dataclasses import replace

from bench.cases import deployed, draws, gpu, kernels, media, operations, solvers, sweep, training

_GROUPS = (
    *operations.GROUPS,
    *gpu.GROUPS,
    *sweep.GROUPS,
    solvers.solvers,
    training.training,
    deployed.deployed,
    kernels.kernels,
    media.media,
    draws.draws,
)
_WITH_CEILINGS = ("classic", "large", "dense", "low", "fused")

CASES = [
    replace(case, group=group.__name__, bounded=case.bounded and group.__name__ in _WITH_CEILINGS)
    for group in _GROUPS
    for case in group()
]
GROUPS = [group.__name__ for group in _GROUPS]
GPU_GROUPS = [group.__name__ for group in gpu.GROUPS]
CPU_GROUPS = ["deployed", "calls"]  # Their peers run only there.
