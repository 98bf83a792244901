"""Calls to differentiate, each with PyTorch's spelling after `|` where that differs.

a, b and c broadcast together, and p and q too, which lie in (0.1, 0.9). t is (n, k, 3), m is
(2, k, 4), w is (4, 3), v is (3,) and s is (2, 3, 3). i holds indices into an axis of 3.
"""

import re

import numpy as np
from support import broadcastable_shape, pick


def lines(text):
    return [case for line in text.strip().splitlines() for case in line.split("; ")]


# For real and for complex operands.
GENERAL = lines("""
a + b; a - b; 2 - a; -a; +a; a * b; a * a; a / p; 3 / p; a / 4; p ** q; p ** 3; a ** 2; a ** 1
2.5 ** a; abs(a); tn.square(a); tn.reciprocal(p); tn.conj(a); tn.real(a)
tn.sign(p) * p | p.sgn() * p; tn.sqrt(p); tn.rsqrt(p); tn.exp(a); tn.expm1(a); tn.log(p)
tn.log1p(p); tn.log2(p); tn.log10(p); tn.sin(a); tn.cos(a); tn.tan(p); tn.asin(p); tn.acos(p)
tn.atan(p); tn.sinh(a); tn.cosh(a); tn.tanh(p); tn.asinh(p); tn.acosh(p + 1); tn.atanh(p)
tn.where(a.real > 0, b, c); tn.where(a.real > 0, 2.0, a); tn.fused_mul_add(a, b, c) | a * b + c
tn.axpy(v[0], t, t * t) | v[0] * t + t * t; (a * 1j).imag; (a * (1 + 2j)).real; tn.imag(a * 2j + 1)
t.sum(); t.sum((0, 2)); t.sum(-1, keepdims=True); t.mean(1); t.mean(); t.prod(1); t.prod()
t.prod((0, 2)) | t.prod(2).prod(0); t.var(-1) | t.var(-1, correction=0); t.std(ddof=1) | t.std()
t.std((0, 2), keepdims=True) | t.std((0, 2), keepdim=True, correction=0); v[0].sum(); v[0].prod()
tn.norm(t, axis=1) | tn.linalg.vector_norm(t, dim=1); tn.norm(t); tn.trace(w); t.cumsum(1)
t.cumsum() | t.flatten().cumsum(0); tn.cumprod(t, 0); tn.cumprod(m.flatten()[:7], 0)
tn.cumprod(v[0]) | v[:1]
tn.cumulative_sum(v, include_initial=True) | tn.cat([0 * v[:1], v.cumsum(0)])
tn.cumulative_prod(w, axis=0, include_initial=True) | tn.cat([1 + 0 * w[:1], w.cumprod(0)]); w.T
t.mT; t.transpose(1, 2, 0) | t.permute(1, 2, 0); t.mT.reshape(-1); t.flatten(); t.clone()
t[None].squeeze(); tn.broadcast_to(v, (2, 4, 3)); tn.diag(v); tn.diag(w, -1); t.swapaxes(0, 2)
tn.linalg.diagonal(t, offset=1); tn.flip(t, (0, 2)); tn.roll(t, 2, -1); tn.tile(v, (2, 2))
tn.tril(w); tn.concat([w, s[0], w]); tn.stack([v, 2 * v, w[0]], -1)
tn.asarray([v[0], 2, v[1]]) | tn.stack([v[0], 2 + 0 * v[0], v[1]]); tn.split(w, 2)
tn.repeat(v, 2) | v.repeat_interleave(2); tn.diff(t); tn.Tensor(w) | w
tn.full((2, 3), v) | v.expand(2, 3); tn.pad(w, 1) | F.pad(w, (1,) * 4)
tn.pad(w, 2, "reflect") | F.pad(w[None], (2,) * 4, "reflect")[0]; tn.meshgrid(v, v, indexing="ij")
(v * 1j).view("float64") | tn.view_as_real(v * 1j).flatten()
w.real[:, :2].clone().view("complex128") | (w.real[:, 0] + 1j * w.real[:, 1])[:, None]; t[0]
t[..., 1:]; w[::2, None, 1]; w[2, 1]; w[i]; t[..., i]; w[i, i]; s[:, i[:, None], i]; t[t.real > 0]
s[1, i, None]; tn.take(w, i); tn.take_along_axis(w, i[None], 1) | w[:, i]
tn.take_along_axis(v, i, 0) | v[i]; put(w, 1, v); put(w, (..., 0), v[0]); put(w, i[1:], v)
put(t, t.real > 0, v[0]); put(w, (i[1:], 1), v); put(w, slice(1, 3), w[:2] ** 2); put(v, 0, 2.0)
w @ v; v @ s; v @ v; t @ v; m @ w; w @ s; s @ s[0].T; s[:1] @ s; w.T @ w; tn.outer(v, w[0])
tn.matmul(m, w, scale=0.5) | m @ w / 2; tn.linear(t, w, w[:, 0]) | F.linear(t, w, w[:, 0])
tn.linear(v, w) | w @ v; tn.bilinear(v, s[0], v) | v @ s[0] @ v; tn.tensordot(m, w, 1)
tn.vecdot(t, v) | tn.linalg.vecdot(t, v); tn.einsum("bij,jk,k->ib", m, w, v)
tn.einsum("bii->bi", s); tn.einsum("bii,j->j", s, v); tn.einsum("ij,kl->i", w, s[0])
tn.einsum("ijk->ki", t); tn.einsum("...i,...i->...", t, w[:1]); tn.einsum("ij,ij->ij", w[:, :1], w)
tn.einsum("ii,i", s[0], v); tn.linalg.inv(s); tn.linalg.solve(s, v); tn.linalg.solve(s[0], s)
tn.linalg.det(s); tn.linalg.slogdet(s); tn.linalg.matrix_power(s, 3); tn.linalg.pinv(w)
tn.linalg.pinv(w.T); tn.linalg.cholesky(positive(s)); tn.linalg.cholesky(positive(s), upper=True)
tn.linalg.qr(w); tn.linalg.qr(w.T); tn.linalg.qr(s)
tn.linalg.qr(w, "r") | tn.linalg.qr(w)[1]; tn.linalg.qr(w.T, "r") | tn.linalg.qr(w.T)[1]
tn.linalg.qr(w, "complete")[1][:3] | tn.linalg.qr(w)[1]; tn.linalg.svdvals(w)
unturned(tn.linalg.svd(w, False)); unturned(tn.linalg.svd(w.T, False)); unturned(tn.linalg.svd(s))
abs(tn.linalg.svd(w)[0][:, :3]); tn.linalg.eigvalsh(positive(s))
abs(tn.linalg.eigh(positive(s))[1]); tn.exp(tn.linalg.eigvals(s)).sum(-1)
(abs(tn.linalg.eig(s)[1]) ** 2).sum(-1); tn.linalg.matrix_norm(s, ord="nuc")
tn.linalg.vector_norm(t, ord=3); tn.linalg.cross(v, w[0]); tn.fft.fft(t)
tn.fft.fft(t, 5, 1, "ortho"); tn.fft.ifft(m, 3); tn.fft.rfft(m.real); tn.fft.rfft(t.real, 7)
tn.fft.irfft(t); tn.fft.irfft(m, 5, -1, "forward"); tn.fft.irfft(t, 9); tn.fft.hfft(t)
tn.fft.hfft(m, 3); tn.fft.ihfft(m.real); tn.fft.fftn(t); tn.fft.ifftn(t, (2, 4), (0, 2))
tn.fft.rfftn(m.real); tn.fft.irfftn(m); tn.fft.irfftn(t, (3, 3), (2, 0)); tn.fft.fftshift(t)
""")
REAL = lines("""
tn.maximum(a, b); tn.minimum(a, b); a.clip(-0.5, 0.5); tn.clip(a, b, c); a.clip(0); a % p
2 % p | (0 * p + 2) % p; a // p * a | tn.floor(a / p) * a; tn.floor(a) * a; tn.round(a) * a
tn.fmod(a, p); tn.modf(a)[0] | tn.frac(a); tn.ldexp(a, 3) | a * 8; tn.frexp(a)[0]
tn.fmax(a, b); tn.fmin(a, b); tn.deg2rad(a); tn.rad2deg(a); tn.fabs(a) | tn.abs(a)
tn.logaddexp2(a, b); tn.nextafter(a, b)
tn.copysign(a, b); tn.logaddexp(a, b); tn.atan2(a, b); tn.hypot(a, b); tn.erf(a); tn.relu(a)
tn.sigmoid(a); tn.silu(a) | F.silu(a); tn.gelu(a) | F.gelu(a); tn.elu(a, 0.7) | F.elu(a, 0.7)
tn.gelu(a, "tanh") | F.gelu(a, approximate="tanh"); tn.leaky_relu(a) | F.leaky_relu(a)
tn.leaky_relu(a, b) | tn.where(a > 0, a, a * b); tn.elu(a, b) | tn.where(a > 0, a, a.expm1() * b)
tn.fused_add_relu(a, b) | (a + b).relu(); tn.fused_matmul_relu(m, w) | (m @ w).relu()
tn.linear(t, w, activation="relu") | (t @ w.T).relu()
tn.linear(t, w, activation="silu") | F.silu(t @ w.T)
tn.linear(t, w, w[:, 1], activation="elu") | F.elu(t @ w.T + w[:, 1]); p ** (i[0] + 1)
tn.fused_batchnorm_inference(s, v, w[0], w[1], tn.exp(w[2])) | normed(s, v, w[0], w[1], w[2].exp())
t.max(); t.min(1) | t.amin(1); t.max((0, 2), keepdims=True) | t.amax((0, 2), True)
tn.logsumexp(t, 1); tn.sort(t, 1) | t.sort(1)[0]
tn.sort(v, descending=True) | v.sort(descending=True)[0]; tn.topk(t, 2)[0]; tn.topk(w, 3, 0)[0]
tn.unique_values(w) | w.flatten().sort()[0]; tn.linalg.matrix_norm(s, ord=2)
tn.linalg.vector_norm(t, ord=np.inf); tn.softmax(t, 1); tn.log_softmax(t, -1)
""")


def put(t, key, value):
    t = t.clone()
    t[key] = value
    return t


def positive(s):
    return s @ s.mT.conj() + s[0].mT.conj() @ s[0]


def normed(x, gamma, beta, mean, var):
    return ((x.mT - mean) * gamma / (var + 1e-5) ** 0.5 + beta).mT


def unturned(factors):
    """What a decomposition determines, whatever the signs and phases of its vectors."""
    u, values, vh = factors
    return (u * values[..., None, :] ** 2) @ vh, abs(u), values


def operands(rng, source, is_complex):
    """The arrays that a call names, and the integer indices."""
    shape = tuple(pick(rng, (1, 2, 3, 5)) for _ in range(rng.integers(4)))
    n, k = rng.integers(2, 4, 2)
    shapes = {name: broadcastable_shape(rng, shape) for name in "abcpq"}
    shapes |= {"t": (n, k, 3), "m": (2, k, 4), "w": (4, 3), "v": (3,), "s": (2, 3, 3)}
    named = set(re.findall(r"\b\w\b", re.sub(r'".*?"', "", source)))

    def draw(name):
        return (
            rng.uniform(0.1, 0.9, shapes[name]) if name in "pq" else rng.normal(size=shapes[name])
        )

    arrays = {
        name: np.asarray(draw(name) + 1j * draw(name) if is_complex else draw(name))
        for name in shapes
        if name in named
    }
    return arrays, np.array([2, 0, 2, 1])


def as_function(source, names, **scope):
    helpers = {"np": np, "put": put, "positive": positive, "unturned": unturned, "normed": normed}
    return eval(f"lambda {', '.join(names)}: {source}", helpers | scope)


CASES = [(case, False) for case in GENERAL + REAL] + [(case, True) for case in GENERAL]
