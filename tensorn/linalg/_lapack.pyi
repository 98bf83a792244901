from tensorn._core.tensor import Tensor

LEAST_TILED: int

def run(op: str, name: str, *arrays: Tensor, job: str = "N", k: int = 0) -> Tensor: ...
