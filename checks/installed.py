"""Uses whichever tensorn is installed as a newcomer would. An argument names the device."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tensorn as tn
from tensorn._cli import main as command_line

ROOT = Path(__file__).parent.parent


def compute(device: str) -> None:
    x = np.random.default_rng(0).standard_normal((70, 70), np.float32)
    a = tn.asarray(x).to(device)
    powers, ones = np.exp(x), tn.ones((1, 1, 3, 3), dtype=tn.float32, device=device)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3))
    for got, want in [
        (tn.exp(a) + a.T, powers + x.T),
        (a.var(axis=0), x.var(axis=0)),
        (a.astype(tn.float16), x.astype(np.float16)),
        (tn.softmax(a), powers / powers.sum(axis=1, keepdims=True)),
        (tn.sort(a), np.sort(x)),
        (tn.einsum("ij,jk,k->i", a, a, a[0]), x @ x @ x[0]),
        (tn.conv2d(a[None], ones)[0], windows.sum(axis=(2, 3))),
    ]:
        np.testing.assert_allclose(got.to("cpu").numpy(), want, rtol=1e-4, atol=1e-3)


def main(device: str = "cpu") -> None:
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0], {})
    compute(device)
    with tn.backend("openblas"):
        assert (tn.ones((99, 99)) @ tn.ones((99, 99))).min() == 99
    with tempfile.TemporaryDirectory() as folder:
        source, target = f"{folder}/a.safetensors", f"{folder}/a.gguf"
        tn.save(source, {"weight": tn.randn((4, 8), dtype=tn.bfloat16, rng=0)})
        assert command_line(["convert", source, target]) == 0
        subprocess.run([sys.executable, "-m", "tensorn", "diff", source, target], check=True)
    print(f"{Path(tn.__file__).parent} works on {device}")


if __name__ == "__main__":
    main(*sys.argv[1:])
