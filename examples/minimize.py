"""Fits a Gaussian process to noisy data, with SciPy's optimiser and tensorn's gradient."""

import math

import numpy as np
from scipy.optimize import minimize
from tqdm import tqdm

import tensorn as tn


def surprise(logs: tn.Tensor, x: tn.Tensor, y: tn.Tensor) -> tn.Tensor:
    """The negative log likelihood of y, given the logarithms of the three parameters."""
    height, length, noise = tn.exp(logs)
    covariance = height**2 * tn.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    covariance += noise**2 * tn.eye(len(x))
    misfit = y @ tn.linalg.solve(covariance, y)
    return 0.5 * (misfit + tn.linalg.slogdet(covariance).logabsdet + len(x) * math.log(math.tau))


def main() -> None:
    x = tn.linspace(0, 10, 300)
    y = 2 * tn.sin(x) + 0.3 * tn.randn(x.shape, rng=0)
    with tqdm(unit=" steps") as progress:
        fit = minimize(
            tn.value_and_grad(surprise),
            np.zeros(3),
            args=(x, y),
            jac=True,
            method="L-BFGS-B",
            callback=lambda _: progress.update(),
        )
    height, length, noise = np.exp(fit.x)
    print(f"height {height:.2f}, length {length:.2f}, noise {noise:.2f}")


if __name__ == "__main__":
    main()
