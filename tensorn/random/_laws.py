"""The distributions. Each is one of the primitive's laws, or a formula of a few of them."""

import math
import warnings
from functools import cache
from typing import Any

import numpy as np

import tensorn as tn
from tensorn._array.hosting import on_host
from tensorn._core.arguments import as_dtype
from tensorn._core.handle import is_differentiated
from tensorn._core.layers.random import (
    BINOMIAL,
    EXPONENTIAL,
    GAMMA,
    LOG_GAMMA,
    NORMAL,
    POISSON,
    UNIFORM,
)
from tensorn._core.tensor import Tensor
from tensorn._typing import ArrayLike, DType
from tensorn.random._request import PLAIN, Drawer, Drawn, Request, Size, real_tensor, shape_for

_LARGEST_MEAN = 2**63 - 10 * 2**31.5  # Ten deviations under the largest int64.
_SAFE_SHAPE = 0.25  # A gamma number of this shape or more does not underflow.


@cache
def _float_dtype(op: str, dtype: DType) -> Any:
    dtype = as_dtype(tn.float64 if dtype is None else dtype)
    if dtype != tn.float64 and dtype != tn.float32:
        raise TypeError(f"{op}: draws float32 or float64, not {dtype}")
    return dtype


def _destination(op: str, out: ArrayLike, size: Size, dtype: Any) -> Tensor:
    if not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"{op}: out must be a tensor or an array, not {type(out).__name__}")
    t = tn.asarray(out, copy=False)
    if t.dtype != dtype:
        raise TypeError(f"{op}: out is {t.dtype}, but dtype is {dtype}")
    if size is not None and shape_for(op, size, []) != t.shape:
        raise ValueError(f"{op}: out has shape {t.shape}, but size is {size}")
    return t


def _smallest(value: Any) -> float:
    return value if type(value) is float else value.min().item() if value.size else math.inf


def _noncentral(r: Request, df: Any, nonc: Any) -> Tensor:
    """A chi-square whose degrees of freedom are raised by twice a Poisson count."""
    r.not_negative(nonc=nonc)
    r.refuse(nonc > _LARGEST_MEAN, "nonc is too large")
    return r.gamma(r.draw(POISSON, nonc / 2, 0) + (df / 2 + nonc * 0), 2)  # A NaN stays.


def _split_counts(r: Request, counts: Tensor, shares: Tensor) -> Tensor:
    """Halves the categories again and again, and deals each count between its halves."""
    width = shares.shape[-1]
    levels = [tn.zeros((*shares.shape[:-1], 1 << (width - 1).bit_length()), device=r.device)]
    levels[0][..., :width] = shares
    while levels[-1].shape[-1] > 1:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    for whole, parts in zip(levels[:0:-1], levels[-2::-1], strict=True):
        r.shape = counts.shape
        chance = tn.where(whole > 0, parts[..., ::2] / whole, 0.0)
        left = r.draw(BINOMIAL, counts.astype(tn.float64), chance)
        counts = tn.stack([left, counts - left], axis=-1).reshape(*r.shape[:-1], parts.shape[-1])
    return counts[..., :width].contiguous()


def _covariance_factor(cov: Tensor, method: str, check_valid: str, tol: float) -> Tensor:
    """A matrix whose product with its transpose is `cov`."""
    factor: Tensor
    if method == "cholesky":
        factor = tn.linalg.cholesky(cov)
        return factor
    if method == "eigh":
        values, vectors = tn.linalg.eigh(cov)
    else:
        vectors, values, _ = tn.linalg.svd(cov)
    factor = vectors * tn.sqrt(abs(values))
    if check_valid != "ignore" and not tn.allclose(factor @ factor.T, cov, rtol=tol, atol=tol):
        problem = "multivariate_normal: covariance is not symmetric positive-semidefinite"
        if check_valid == "raise":
            raise ValueError(problem)
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return factor


class Laws(Drawer):
    """Parameters broadcast against each other, and to `size` if that is given."""

    _allows_reversed_range = False

    def _plainly(self, op: str, law: int, first: float, second: float, size: Size) -> Drawn:
        """The short way to float64 results, for parameters that are valid Python numbers."""
        if size is None:
            return self.bit_generator.number(law, first, second)
        return self.bit_generator.draw(op, law, first, second, size, None, self.device)

    def _standard(self, op: str, law: int, size: Size, dtype: DType, out: ArrayLike) -> Drawn:
        source = self.bit_generator
        if out is None and dtype is np.float64:
            return self._plainly(op, law, 0, 1, size)
        dtype = _float_dtype(op, dtype)
        if out is None:
            if size is None:
                return source.number(law, 0, 1, dtype.itemsize == 4)
            return source.draw(op, law, 0, 1, size, dtype, self.device)
        t = _destination(op, out, size, dtype)
        if t.is_contiguous and not is_differentiated(t):
            source.draw(op, law, 0, 1, t.shape, dtype, t.device, t)
        else:
            t[...] = source.draw(op, law, 0, 1, t.shape, dtype, t.device)
        return out

    def random(self, size: Size = None, dtype: DType = np.float64, out: ArrayLike = None) -> Drawn:
        """Uniform numbers in [0, 1), float64 or float32."""
        if size is None and dtype is np.float64 and out is None:
            return self.bit_generator.number(UNIFORM, 0, 1)
        return self._standard("random", UNIFORM, size, dtype, out)

    def standard_normal(
        self, size: Size = None, dtype: DType = np.float64, out: ArrayLike = None
    ) -> Drawn:
        """Normal numbers of mean 0 and deviation 1, float64 or float32."""
        if size is None and dtype is np.float64 and out is None:
            return self.bit_generator.number(NORMAL, 0, 1)
        return self._standard("standard_normal", NORMAL, size, dtype, out)

    def standard_exponential(
        self,
        size: Size = None,
        dtype: DType = np.float64,
        method: str = "zig",
        out: ArrayLike = None,
    ) -> Drawn:
        """Exponential numbers of mean 1, float64 or float32. `method` changes nothing."""
        return self._standard("standard_exponential", EXPONENTIAL, size, dtype, out)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Uniform numbers from `low` up to `high`."""
        if type(low) in PLAIN and type(high) in PLAIN and 0 <= high - low < math.inf:
            return self._plainly("uniform", UNIFORM, low, high - low, size)
        r = Request(self, "uniform", size, low, high)
        low, high = r.parameters
        span = high - low
        if not (math.isfinite(span) if type(span) is float else tn.isfinite(span).all()):
            raise OverflowError("uniform: high - low is not finite")
        if not self._allows_reversed_range:
            r.refuse(span < 0, "high must not be under low")
        return r.end(r.uniform(low, span))

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Normal numbers of mean `loc` and deviation `scale`."""
        if type(loc) in PLAIN and type(scale) in PLAIN and scale >= 0:
            return self._plainly("normal", NORMAL, loc, scale, size)
        r = Request(self, "normal", size, loc, scale)
        loc, scale = r.parameters
        r.not_negative(scale=scale)
        return r.end(r.normal(loc, scale))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Exponential numbers of mean `scale`."""
        if type(scale) in PLAIN and scale >= 0:
            return self._plainly("exponential", EXPONENTIAL, 0, scale, size)
        r = Request(self, "exponential", size, scale)
        (scale,) = r.parameters
        r.not_negative(scale=scale)
        return r.end(r.exponential(scale))

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """The exponentials of normal numbers with this mean and deviation."""
        r = Request(self, "lognormal", size, mean, sigma)
        mean, sigma = r.parameters
        r.not_negative(sigma=sigma)
        return r.end(tn.exp(r.normal(mean, sigma)))

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Numbers at an exponential distance of mean `scale` from `loc`, on either side."""
        r = Request(self, "laplace", size, loc, scale)
        loc, scale = r.parameters
        r.not_negative(scale=scale)
        return r.end(r.stretched(EXPONENTIAL, loc, scale) - r.exponential(scale))

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Gumbel's distribution of maxima, with its mode at `loc`."""
        r = Request(self, "gumbel", size, loc, scale)
        loc, scale = r.parameters
        r.not_negative(scale=scale)
        return r.end(loc - scale * tn.log(r.exponential()))

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Numbers whose distribution function is `sigmoid((x - loc) / scale)`."""
        r = Request(self, "logistic", size, loc, scale)
        loc, scale = r.parameters
        r.not_negative(scale=scale)
        return r.end(loc + scale * tn.log(tn.expm1(r.exponential())))

    def rayleigh(self, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """The lengths of pairs of normal numbers of deviation `scale`."""
        r = Request(self, "rayleigh", size, scale)
        (scale,) = r.parameters
        r.not_negative(scale=scale)
        return r.end(scale * tn.sqrt(r.exponential(2)))

    def pareto(self, a: ArrayLike, size: Size = None) -> Drawn:
        """Lomax's distribution, which is Pareto's less 1."""
        r = Request(self, "pareto", size, a)
        (a,) = r.parameters
        r.positive(a=a)
        return r.end(tn.expm1(r.exponential(1 / a)))

    def power(self, a: ArrayLike, size: Size = None) -> Drawn:
        """Numbers in [0, 1] whose distribution function is `x ** a`."""
        r = Request(self, "power", size, a)
        (a,) = r.parameters
        r.positive(a=a)
        return r.end(tn.exp(r.exponential(-1 / a)))

    def weibull(self, a: ArrayLike, size: Size = None) -> Drawn:
        """Exponential numbers to the power `1 / a`, or 0 where `a` is."""
        r = Request(self, "weibull", size, a)
        a = r.tensor(*r.parameters)
        r.not_negative(a=r.parameters[0])
        return r.end(tn.where(a == 0, 0.0, tn.exp(tn.log(r.exponential()) / a)))

    def standard_cauchy(self, size: Size = None) -> Drawn:
        """Cauchy's distribution, whose quartiles are -1 and 1."""
        r = Request(self, "standard_cauchy", size)
        return r.end(tn.tan(r.uniform(-math.pi / 2, math.pi)))

    def triangular(
        self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None
    ) -> Drawn:
        """Numbers whose density rises straight from `left` to `mode`, and falls to `right`."""
        r = Request(self, "triangular", size, left, mode, right)
        left, mode, right = r.parameters
        r.refuse((left > mode) | (mode > right), "mode must be from left to right")
        r.refuse(left == right, "left must be under right")
        along = r.uniform(0, right - left)
        rising = left + tn.sqrt(along * (mode - left))
        falling = right - tn.sqrt((right - left - along) * (right - mode))
        return r.end(tn.where(along <= mode - left, rising, falling))

    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Size = None) -> Drawn:
        """The inverse Gaussian distribution."""
        r = Request(self, "wald", size, mean, scale)
        mean, scale = r.parameters
        r.positive(mean=mean, scale=scale)
        # Michael, Schucany and Haas (1976) choose between two roots, whose product is mean ** 2.
        y = tn.square(r.normal()) * (mean / (2 * scale))
        ratio = 1 + y + tn.sqrt(y * (y + 2))
        return r.end(tn.where(r.uniform() * (ratio + 1) < 1, mean * ratio, mean / ratio))

    def standard_gamma(
        self, shape: ArrayLike, size: Size = None, dtype: DType = np.float64, out: ArrayLike = None
    ) -> Drawn:
        """Gamma numbers of scale 1, float64 or float32."""
        dtype = _float_dtype("standard_gamma", dtype)
        t = None if out is None else _destination("standard_gamma", out, size, dtype)
        r = Request(self, "standard_gamma", size if t is None else t.shape, shape)
        r.not_negative(shape=r.parameters[0])
        result = r.gamma(*r.parameters).astype(dtype, copy=False)
        if t is None:
            return r.end(result)
        t.copy_(result)
        return out

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Gamma numbers, whose mean is `shape * scale`."""
        if type(shape) in PLAIN and type(scale) in PLAIN and shape >= 0 and scale >= 0:
            return self._plainly("gamma", GAMMA, shape, scale, size)
        r = Request(self, "gamma", size, shape, scale)
        shape, scale = r.parameters
        r.not_negative(shape=shape, scale=scale)
        return r.end(r.gamma(shape, scale))

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None) -> Drawn:
        """Numbers in [0, 1] with a density in proportion to `x ** (a - 1) * (1 - x) ** (b - 1)`."""
        if size is None and type(a) in PLAIN and type(b) in PLAIN and a >= _SAFE_SHAPE <= b:
            part = self.bit_generator.number(GAMMA, a, 1)
            return part / (part + self.bit_generator.number(GAMMA, b, 1))
        r = Request(self, "beta", size, a, b)
        a, b = r.parameters
        r.positive(a=a, b=b)
        if max(_smallest(a), _smallest(b)) < _SAFE_SHAPE:
            return r.end(tn.sigmoid(r.draw(LOG_GAMMA, a, 1) - r.draw(LOG_GAMMA, b, 1)))
        x = r.gamma(a)
        return r.end(x / (x + r.gamma(b)))

    def chisquare(self, df: ArrayLike, size: Size = None) -> Drawn:
        """Sums of the squares of `df` normal numbers."""
        if type(df) in PLAIN and df > 0:
            return self._plainly("chisquare", GAMMA, df / 2, 2, size)
        r = Request(self, "chisquare", size, df)
        (df,) = r.parameters
        r.positive(df=df)
        return r.end(r.gamma(df / 2, 2))

    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Size = None) -> Drawn:
        """As `chisquare`, of normal numbers whose squared means sum to `nonc`."""
        r = Request(self, "noncentral_chisquare", size, df, nonc)
        df, nonc = r.parameters
        r.positive(df=df)
        return r.end(_noncentral(r, df, nonc))

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Size = None) -> Drawn:
        """Ratios of two chi-square numbers, each divided by its degrees of freedom."""
        r = Request(self, "f", size, dfnum, dfden)
        dfnum, dfden = r.parameters
        r.positive(dfnum=dfnum, dfden=dfden)
        return r.end(r.gamma(dfnum / 2, dfden / dfnum) / r.gamma(dfden / 2))

    def noncentral_f(
        self, dfnum: ArrayLike, dfden: ArrayLike, nonc: ArrayLike, size: Size = None
    ) -> Drawn:
        """As `f`, with a noncentral numerator."""
        r = Request(self, "noncentral_f", size, dfnum, dfden, nonc)
        dfnum, dfden, nonc = r.parameters
        r.positive(dfnum=dfnum, dfden=dfden)
        return r.end(_noncentral(r, dfnum, nonc) / r.gamma(dfden / 2, 2 * dfnum / dfden))

    def standard_t(self, df: ArrayLike, size: Size = None) -> Drawn:
        """Student's distribution with `df` degrees of freedom."""
        r = Request(self, "standard_t", size, df)
        (df,) = r.parameters
        r.positive(df=df)
        return r.end(r.normal() * tn.rsqrt(r.gamma(df / 2, 2 / df)))

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None) -> Drawn:
        """Poisson counts of mean `lam`."""
        if size is None and type(lam) in PLAIN and 0 <= lam <= _LARGEST_MEAN:
            return self.bit_generator.number(POISSON, lam, 0)
        r = Request(self, "poisson", size, lam)
        (lam,) = r.parameters
        r.refuse((lam < 0) | (lam != lam), "lam must not be negative or NaN")
        r.refuse(lam > _LARGEST_MEAN, "lam is too large for int64 counts")
        return r.end(r.draw(POISSON, lam, 0))

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Drawn:
        """The successes among `n` trials, each of probability `p`."""
        if size is None and type(n) is int and type(p) is float and 0 <= p <= 1 <= n < 2**53:
            return self.bit_generator.number(BINOMIAL, n, p)
        r = Request(self, "binomial", size, n, p)
        n, p = r.parameters
        r.probability(p)
        r.refuse((n < 0) | (n > 2.0**63) | (n != n), "n must not be negative, and must fit int64")
        return r.end(r.draw(BINOMIAL, n, p))

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Drawn:
        """The failures before `n` successes, each of probability `p`."""
        r = Request(self, "negative_binomial", size, n, p)
        n, p = r.parameters
        r.probability(p)
        r.refuse(n != n, "n must not be NaN")
        r.positive(n=n, p=p)
        odds = (1 - p) / p
        r.refuse(odds * (n + 10 * n**0.5) > _LARGEST_MEAN, "n is too large or p too small")
        return r.end(r.draw(POISSON, r.gamma(n, odds), 0))

    def geometric(self, p: ArrayLike, size: Size = None) -> Drawn:
        """The trials up to and including the first success, which has probability `p`."""
        r = Request(self, "geometric", size, p)
        (p,) = r.parameters
        r.probability(p)
        r.positive(p=p)
        trials = tn.floor(r.exponential() / -tn.log1p(-r.tensor(p))) + 1
        return r.end(trials.astype(tn.int64))

    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> Tensor:
        """Vectors that sum to 1, along a new last axis, with means in proportion to `alpha`."""
        alpha = real_tensor("dirichlet", alpha, self._device_for(alpha))
        if alpha.ndim != 1:
            raise ValueError(f"dirichlet: alpha must be a vector, but has shape {alpha.shape}")
        r = Request(self, "dirichlet", (*shape_for("dirichlet", size, []), len(alpha)), alpha)
        r.not_negative(alpha=alpha)
        if not (alpha >= _SAFE_SHAPE).any() and alpha.any():
            return tn.softmax(r.draw(LOG_GAMMA, alpha, 1), -1)
        parts = r.gamma(alpha)
        return tn.divide(parts, tn.maximum(parts.sum(-1, keepdims=True), 2.0**-1022))

    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Size = None) -> Tensor:
        """How `n` trials fall into the categories along the last axis of `pvals`.

        The last category gets whatever probability the others leave.
        """
        device = self._device_for(n, pvals)
        trials, p = (
            tn.asarray(n, tn.int64, device=device),
            real_tensor("multinomial", pvals, device),
        )
        if not p.ndim or not p.shape[-1]:
            raise ValueError(f"multinomial: pvals of shape {p.shape} has no categories")
        shape = (*shape_for("multinomial", size, [trials.shape, p.shape[:-1]]), 1)
        r = Request(self, "multinomial", shape)
        r.device = device
        r.not_negative(n=trials)
        r.refuse(~((p >= 0) & (p <= 1)), "each of pvals must be from 0 to 1")
        rest = 1 - p[..., :-1].sum(-1, keepdims=True)
        r.refuse(rest < -1e-12, "pvals[:-1] sums to more than 1")
        shares = tn.concat([p[..., :-1], tn.maximum(rest, 0)], axis=-1)
        return _split_counts(r, tn.broadcast_to(trials[..., None], shape).clone(), shares)

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Size = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Tensor:
        """Normal vectors, along a new last axis. `method` is "svd", "eigh" or "cholesky".

        `check_valid` is "warn", "raise" or "ignore", for a `cov` that is not a covariance.
        """
        op, device = "multivariate_normal", self._device_for(mean, cov)
        if method not in ("svd", "eigh", "cholesky"):
            raise ValueError(f'{op}: method must be "svd", "eigh" or "cholesky", not {method!r}')
        if check_valid not in ("warn", "raise", "ignore"):
            raise ValueError(f'{op}: check_valid must be "warn", "raise" or "ignore"')
        mean, cov = real_tensor(op, mean, device), real_tensor(op, cov, device)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"{op}: mean {mean.shape} and cov {cov.shape} are not (n,) and (n, n)")
        r = Request(self, op, (*shape_for(op, size, []), len(mean)), mean)
        factor = _covariance_factor(cov, method, check_valid, tol)
        return tn.add(r.normal() @ factor.T, mean)

    def _by_numpy(self, op: str, *arguments: Any) -> Drawn:
        helper = np.random.default_rng(self.bit_generator.new_key())
        result = on_host(getattr(helper, op), *arguments)
        return tn.asarray(result, device=self.device) if type(result) is Tensor else result

    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Size = None) -> Drawn:
        """Angles in [-pi, pi] that gather round `mu`, more closely as `kappa` grows."""
        return self._by_numpy("vonmises", mu, kappa, size)

    def zipf(self, a: ArrayLike, size: Size = None) -> Drawn:
        """Integers k from 1 on, with probabilities in proportion to `k ** -a`."""
        return self._by_numpy("zipf", a, size)

    def logseries(self, p: ArrayLike, size: Size = None) -> Drawn:
        """Integers k from 1 on, with probabilities in proportion to `p ** k / k`."""
        return self._by_numpy("logseries", p, size)

    def hypergeometric(
        self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Size = None
    ) -> Drawn:
        """How many of `nsample` items are good, when they are taken without replacement."""
        return self._by_numpy("hypergeometric", ngood, nbad, nsample, size)

    def multivariate_hypergeometric(
        self, colors: ArrayLike, nsample: int, size: Size = None, method: str = "marginals"
    ) -> Drawn:
        """How many of `nsample` items have each colour, when taken without replacement."""
        return self._by_numpy("multivariate_hypergeometric", colors, nsample, size, method)
