"""Small calls into every part of the package, for tests that repeat or disturb them."""

import copy
import pickle

import numpy as np

import tensorn as tn

WORKING = """
a + b
a.T * 2
a + i
h * a
tn.exp(a[::2])
tn.where(a > 0, a, 0.0)
a.clip(-1, 1)
tn.add(a, b, out=tn.empty(a.shape))
(t := a.clone()).add_(t.T)
a.astype(tn.float8_e4m3fn, saturate=True)
a.T.reshape(-1)
a.T.contiguous()
a.flatten()
a.sum()[None]
((t := i.clone()).__setitem__(0, a[0]), t)[1]
a.view(tn.uint8)[1:, ::-3]
tn.broadcast_to(a[0], a.shape)
a[k]
a[k, k]
a[a[0].argmax()]
(a == None)
a[a > 0]
((t := a.clone()).__setitem__(k, t[:3]), t)[1]
((t := a.clone()).__setitem__(t > 0, 1), t)[1]
tn.take_along_axis(a, tn.argsort(a), axis=1)
tn.concat([a, h, i])
tn.stack([a, b], axis=1)
tn.pad(a, 1)
tn.median(a, 0)
tn.histogram(a, 4)[0]
tn.convolve(a[0], b[0, :3])
tn.interp(a, tn.sort(b[0]), b[1])
tn.insert(a, 1, 0.5, 0)
tn.arange(0.0, 3.0, 0.5) * tn.array([2.0])
tn.matmul(t := tn.ones((2, 64), "int8"), t.T, dtype="int32")
tn.conv2d(tn.ones((1, 34, 34), "float32"), tn.ones((32, 1, 3, 3), "float32"))[:2, :2, :2]
tn.ones(300_000, "uint8")[:3]
tn.maximum.accumulate(a)
tn.maximum.accumulate(a[0])
tn.add.reduceat(a[0], tn.array([0, 2]))
tn.bincount(tn.array([[1, 0, 1]])[0])
tn.bincount(tn.arange(40000) // 2)
tn.sort(tn.arange(2000) % 7)
tn.ones((3, 70, 80), "uint8").T.copy()
tn.nan_to_num(tn.angle(a))
tn.repeat(a[0, :3], tn.array([2, 0, 1]))
a[0][k]
tn.sqrt(2.0)
tn.fmax(a, b) + tn.float32(2)
tn.ldexp(*tn.frexp(a)) + tn.fmod(a, 2)
tn.bitwise_count(tn.lcm(k, 6))
tn.fuse(lambda x: (x * x).add_(1))(h)
tn.linalg.inv(tn.eye(3)) * tn.linalg.det(tn.eye(3))
tn.fft.irfft(tn.fft.rfft(a[0]))
tn.median(tn.arange(5000.0))
tn.add(a, b, where=a > 0)
tn.roll(a, 2, axis=0)
tn.repeat(a, 2, axis=0)
tn.tril(a)
tn.vecdot(t := tn.ones((2, 130), "complex64"), t)
(t := tn.ones((5, 40), "complex64")) @ t.T.copy()
tn.group_norm(tn.ones((1, 512, 8), "float32").mT, 2)
(a > 0).mean()
tn.nonzero(a > 0)[1]
tn.unique_values(i)
tn.searchsorted(tn.sort(a[0]), b[0])
a.sum()
h.mean(axis=0)
a.var(axis=1)
a.argmax(axis=0)
tn.logsumexp(a, axis=1)
tn.cumsum(i, axis=0)
tn.cumprod(a.T, 0, "int32")
((t := a.clone().T).__setitem__(a > 0, 1), t)[1]
tn.nextafter(a, b) + tn.logaddexp2(a, h)
tn.tile(a, (20, 1)) @ h[0]
tn.softmax(h, axis=0)
tn.layer_norm(a, h[0], b[1])
tn.rms_norm(a, b[0])
tn.topk(a, 2)[1]
tn.topk(a, 5)[1]
tn.conv2d(tn.tile(a, (1, 16, 1, 1)), tn.tile(b[:3, :3], (16, 1, 1, 1)), groups=16)
a @ b
h @ a.T
i @ i
z @ z
tn.matmul(t := a.clone(), b, out=t)
tn.linear(a, h, b[0], activation="gelu")
tn.linear(a, tn.pack(h), b[0], residual=a)
tn.grad(lambda x: tn.attention(x, x, x, causal=True).sum())(image)
tn.einsum("ij,jk,kl,l->i", a, b, h, a[0])
tn.tensordot(a, b, 1)
tn.outer(a[0], b[0])
tn.trace(a)
tn.norm(a)
tn.conv2d(image, weight, a[0, :2], padding=1)
tn.conv_transpose2d(image, weight, stride=2)
tn.conv_transpose2d(image, weight / 0)
tn.max_pool2d(image, 2)
tn.avg_pool2d(image, 2)
tn.adaptive_avg_pool2d(image, 3)
tn.conv2d(tn.tile(image, (1, 16, 1, 1)), tn.pack(tn.tile(weight, (16, 16, 1, 1))), padding=1)
tn.conv_transpose1d(tn.ones((2, 16, 3)), tn.ones((16, 1, 4)), stride=2, activation="relu")
tn.conv3d(image, weight[:, None], padding=1)
tn.grad(lambda w: tn.max_pool2d(tn.conv2d(tn.conv2d(image, w), w, padding=1), 2).sum())(weight)
tn.attention(image, image, image, a > 0, causal=True)
tn.linear_attention(image, image, image, causal=True)
tn.fused_residual_block(image, weight, weight)
tn.fused_batchnorm_inference(a, b[0], b[1], b[2], b[3] ** 2)
fused(a, b)
a.clone().apply_(lambda x: x * x + 1)
tn.sliding_window_view(a, 2, 0)
tn.interpolate(image.mT[None], (2, 9, 4), mode="trilinear")
tn.grad(lambda x: tn.interpolate(x, 9, mode="bicubic").max())(image)
tn.grad(lambda x: abs(tn.stft(x, 6, window=b[0, :6])).sum())(a)
tn.multinomial(a * a, 2, rng=0)
tn.linalg.solve(a, b)
tn.linalg.svd(tn.eye(1000, 9) + 1, False).U
tn.fft.rfft(a)
tn.Tensor([[1, 2.5], [3, 4]])
tn.asarray(array[::2])
tn.asarray(a.tolist())
bytearray(memoryview(a))
tn.from_dlpack(a)
np.from_dlpack(a)
np.exp(a)
a.numpy()
tn.arange(5)
tn.full((2, 3), 7, dtype=tn.bfloat16)
tn.from_pool((3, 3), tn.MemoryPool())
tn.Tensor.from_storage(tn.Storage.from_buffer(bytearray(16)), tn.int32, (4,))
tn.Tensor.deserialize(h.serialize())
pickle.loads(pickle.dumps(a))
copy.deepcopy(a)
tn.linear(tn.repeat(h, 32, 1), tn.quantize(tn.repeat(a, 32, 1), "q4_0")[::2], dtype="float64")
tn.linear(x := tn.repeat(a, 32, 1), tn.quantize(x, "q8_0"), residual=h.T)
tn.quantize(tn.repeat(a, 32, 1).T.T[::-1], "q5_1")[k]
tn.grad(lambda x: (tn.where(x > 0, tn.sqrt(x), h) @ x[k].T).max())(a)
tn.grad(lambda x: ((y := tn.exp(x)).T[1:].mul_(x[0]), y.sum())[1])(a)
tn.grad(lambda x: tn.checkpoint(fused)(x, b).sum())(a)
tn.index_add(h, 0, k, a[k])
tn.grad(lambda x: tn.dropout(tn.rope(x.T, b[0], frequencies=b[1, :2]), rng=1).sum())(h)
tn.grad(lambda x: tn.cross_entropy(tn.layer_norm(x.T, x[0], x[1]), b.argmax(1)))(h)
tn.grad(lambda x: tn.softmax(tn.group_norm(x.T, 1, x[0], x[1]), 0)[0].sum())(h)
(tn.optim.AdamW([t := h.clone()[::2], u := a.clone()]).step([b[::2], u.T]), t)[1]
tn.random.default_rng(1).binomial(k[:, None], tn.sigmoid(a[0])) + tn.random.RandomState(1).randn()
tn.vjp(tn.linalg.inv, a)[1](b)[0]
a[1, 2] * b[-1, 0] + 1
((t := a.clone()).__setitem__((1, 2), t[0, 0] - 1), t)[1]
a[1:3, 2:] * b[:2, :-2]
tn.partition(a, 2)[:, 2]
tn.add.reduceat(a, k)
tn.multiply.reduceat(a, k)
(tn.maximum.at(t := b[0].clone(), k, a[0, :3]), t)[1]
tn.fft.fft2(z)
tn.linalg.cholesky(a @ a.T + tn.eye(len(a)))
""".strip().splitlines()

FAILING = """
a + image[..., :5]
a @ image[..., :5, :]
a[9]
a[k + 9]
a.clone().__setitem__(k, b)
a.sum(axis=4)
a.reshape(5)
a.T.view(36)
i.clone().add_(a)
i + 2**70
a & b
tn.concat([a, image])
tn.Tensor([[1], [2, 3]])
tn.einsum("ij,jk,kl->il", a, b, image[0, 0, :3])
tn.conv2d(image, weight, groups=4)
tn.attention(image, image, image, i)
tn.quantize(tn.repeat(a, 32, 1) / 0, "q4_0")
fused(a, image[..., :5])
tn.Tensor.deserialize(b"nonsense")
""".strip().splitlines()

ERRORS = (ValueError, TypeError, IndexError, OverflowError)


def operands(side=6):
    rng = np.random.default_rng(0)

    def random(*shape):
        return tn.Tensor(rng.standard_normal(shape, np.float32))

    a, b = random(side, side), random(side, side)
    return {
        **{"tn": tn, "np": np, "copy": copy, "pickle": pickle, "a": a, "b": b},
        "h": b.astype(tn.bfloat16),
        "i": (a * 3).astype(tn.int32),
        "z": a + 1j * b,
        "k": tn.Tensor([2, 0, 1]),
        "array": np.array(a),
        "image": random(1, 2, side, side),
        "weight": random(2, 2, 3, 3),
        "fused": tn.fuse(lambda x, y: (tn.tanh(x - y) ** 2).sum(axis=-1)),
    }


def calls(lines, names):
    return {line: eval(f"lambda: {line}", names) for line in lines}


def bits(result):
    return np.asarray(result).tobytes()
