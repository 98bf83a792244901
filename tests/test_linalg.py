"""The linalg and fft extensions, against NumPy and SciPy and by the identities that define them."""

import numpy as np
import pytest
import scipy.fft
from support import assert_matches, described, epsilon, precise, random_layout, random_values

import tensorn as tn
from tensorn import linalg

pytestmark = pytest.mark.once

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
SQUARE = [(1, 1), (5, 5), (2, 3, 4, 4), (300, 3, 3), (40, 40), (0, 0), (0, 2, 2), (2, 0, 0)]
OBLONG = [*SQUARE, (7, 3), (2, 3, 7), (0, 3), (2, 3, 0)]


def matrices(rng, shapes, dtype):
    """Well-conditioned matrices in random layouts, which nothing may overwrite."""
    for shape in shapes:
        x = random_values(rng, shape, dtype) / (1 + 8 * max(shape[-2:]) ** 0.5)
        x = random_layout(rng, (x + np.eye(*shape[-2:])).astype(dtype))
        x.flags.writeable = False
        with described(x):
            yield x


def assert_close(got, want, like=None):
    want = np.asarray(want)
    dtype = (want if like is None else like).dtype.name
    tolerance = 200 * epsilon(dtype) if np.dtype(dtype).kind in "fc" else 0
    assert_matches(got, want, dtype, tolerance, tolerance)


def adjoint(x):
    return np.asarray(x).conj().mT


def assert_orthonormal(columns):
    product = adjoint(columns) @ np.asarray(columns)
    assert_close(
        tn.asarray(product), np.broadcast_to(np.eye(columns.shape[-1]), product.shape), product
    )


@every_dtype
def test_solvers(rng, dtype):
    for x in matrices(rng, SQUARE, dtype):
        n = x.shape[-1]
        assert_close(linalg.inv(x), np.linalg.inv(x))
        assert_close(linalg.det(x[..., ::-1]), np.linalg.det(x[..., ::-1]))
        for got, want in zip(
            linalg.slogdet(x[..., ::-1]), np.linalg.slogdet(x[..., ::-1]), strict=True
        ):
            assert_close(got, want)
        for shape in ((n,), (n, 2), (n, 0), (3, 1, 1, n, 2)):
            b = random_values(rng, shape, dtype)
            assert_close(linalg.solve(x, b), np.linalg.solve(x, b))
        for power in (-2, 0, 1, 5):
            assert_close(linalg.matrix_power(x, power), np.linalg.matrix_power(x, power))


@every_dtype
def test_hermitian_functions_read_one_triangle(rng, dtype):
    for x in matrices(rng, SQUARE, dtype):
        h = x @ adjoint(x)
        lower = np.where(np.tri(h.shape[-1], dtype=bool), h, np.nan)
        assert_close(linalg.cholesky(lower), np.linalg.cholesky(h))
        assert_close(linalg.cholesky(adjoint(lower), upper=True), np.linalg.cholesky(h, upper=True))
        values, vectors = linalg.eigh(lower)
        assert_close(values, np.linalg.eigvalsh(h))
        assert_close(linalg.eigvalsh(lower), np.linalg.eigvalsh(h))
        assert_close((vectors * values[..., None, :]) @ adjoint(vectors), h)


@every_dtype
def test_eig(rng, dtype):
    for x in matrices(rng, SQUARE, dtype):
        values, vectors = linalg.eig(x)
        assert values.dtype == vectors.dtype == np.result_type(dtype, 1j)
        assert_close(vectors * values[..., None, :], x @ vectors.numpy())
        assert_close(linalg.vector_norm(vectors, axis=-2), np.ones(values.shape), x.real)
        want = np.sort(np.linalg.eigvals(x).imag)
        assert_close(tn.sort(linalg.eigvals(x).imag), want)


@every_dtype
def test_qr_and_svd(rng, dtype):
    for x in matrices(rng, OBLONG, dtype):
        for full, mode in ((False, "reduced"), (True, "complete")):
            q, r = linalg.qr(x, mode=mode)
            assert_close(r, np.linalg.qr(x, mode).R)
            assert_close(q @ r, x)
            assert_orthonormal(q)
            u, s, vh = linalg.svd(x, full_matrices=full)
            want, k = np.linalg.svd(x, full), s.shape[-1]
            assert (u.shape, vh.shape) == (want.U.shape, want.Vh.shape)
            assert_close(s, want.S)
            assert_close((u[..., :k] * s[..., None, :]) @ vh[..., :k, :], x)
            assert_orthonormal(u)
            assert_orthonormal(vh.mT)
        assert_close(linalg.svdvals(x), np.linalg.svdvals(x))
        assert_close(linalg.pinv(x), np.linalg.pinv(x))


@every_dtype
def test_norms_and_diagonals(rng, dtype):
    for x in matrices(rng, [(5, 5), (2, 3, 7)], dtype):
        for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
            options = {"ord": order, "keepdims": order == 1}
            assert_close(linalg.matrix_norm(x, **options), np.linalg.matrix_norm(x, **options))
        for order in (0, 1, 2, 3.5, -1, np.inf, -np.inf):
            for axis in (None, -1, (1, 0)):
                want = np.linalg.vector_norm(x, axis=axis, ord=order)
                assert_close(linalg.vector_norm(x, axis=axis, ord=order), want, x.real)
        for offset in (-9, -1, 0, 2):
            assert_matches(linalg.diagonal(x, offset=offset), np.linalg.diagonal(x, offset=offset))
            assert_close(linalg.trace(x, offset=offset), np.linalg.trace(x, offset=offset))
        assert not linalg.diagonal(x).writable
        a, b = x[..., :3], x[..., :1, 2:5]
        assert_close(linalg.cross(a, b), np.linalg.cross(a, b))


def test_rank_and_tolerances():
    x = np.diag([1, 1e-3, 0.0])
    assert linalg.matrix_rank(x) == 2
    assert linalg.matrix_rank([x, x], rtol=[1e-2, 1e-4]).tolist() == [1, 2]
    assert_close(linalg.pinv(x, rtol=1e-2), np.diag([1.0, 0, 0]))


def test_determinants_at_the_edges():
    assert linalg.det(np.diag([1e200, 1e200, -1e-300])).item() == pytest.approx(-1e100)
    assert linalg.det([[1, 2], [2, 4]]) == 0
    assert [part.item() for part in linalg.slogdet([[1, 2], [2, 4]])] == [0, -np.inf]
    assert tn.isnan(linalg.det([[np.nan, 1], [1, 1]]))


def test_other_dtypes_are_widened():
    for dtype, result in (("int8", "float64"), ("bfloat16", "float32"), ("tf32", "float32")):
        t = tn.asarray([[2, 0], [0, 4]], dtype)
        assert_matches(linalg.inv(t), [[0.5, 0], [0, 0.25]], result)
        assert_matches(tn.fft.fft(t), [[2, 2], [4, -4]], np.result_type(result, 1j).name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv([np.eye(2), np.ones((2, 2))]), r"matrix at \(1,\) is singular"),
        (lambda: linalg.solve(np.ones((2, 2)), [1, 2]), "solve: the matrix is singular"),
        (lambda: linalg.cholesky(-np.eye(2)), "not positive definite"),
        (lambda: linalg.det(np.ones((2, 3))), r"square matrices, got shape \(2, 3\)"),
        (lambda: linalg.qr([1.0]), "needs matrices"),
        (lambda: linalg.svd([[np.inf, 1], [1, 1]]), "svd: the input has an infinity"),
        (lambda: linalg.eig([[np.nan, 1], [1, 1]]), "eig: the input has an infinity"),
        (lambda: linalg.eigh([[1, 1], [np.inf, 1]]), "eigh: the input has an infinity"),
    ],
)
def test_bad_matrices(capfd, call, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        call()
    assert capfd.readouterr() == ("", "")


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"\(2, 2\) do not fit shape \(3,\)"):
        linalg.solve(np.eye(2), np.ones(3))
    with pytest.raises(ValueError, match="must have size 3"):
        linalg.cross([1, 2], [1, 2])
    with pytest.raises(ValueError, match="ord must be"):
        linalg.matrix_norm(np.eye(2), ord=3)
    with pytest.raises(TypeError, match="rfft: needs real numbers"):
        tn.fft.rfft([1j])


@every_dtype
def test_transforms(rng, dtype):
    x = random_layout(rng, random_values(rng, (3, 5, 6), dtype))
    real = ["rfft", "ihfft", "rfftn"] if x.dtype.kind == "f" else []
    for name in ("fft", "ifft", "irfft", "hfft", "fftn", "ifftn", "irfftn", *real):
        chosen = {"s": (4, 7)} if name.endswith("n") else {"n": 7, "axis": 1}
        for options in ({}, {**chosen, "norm": "ortho"}):
            with described(name, options):
                theirs = getattr(scipy.fft, name)
                want = theirs(precise(x), **options)
                assert_close(getattr(tn.fft, name)(x, **options), want, theirs(x, **options))


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(n):
    for name in ("fftfreq", "rfftfreq"):
        assert_close(getattr(tn.fft, name)(n, d=0.1), getattr(np.fft, name)(n, 0.1))
    x = np.arange(3 * n).reshape(3, n)
    for name in ("fftshift", "ifftshift"):
        for axes in (None, -1, (0,)):
            assert_matches(getattr(tn.fft, name)(x, axes=axes), getattr(np.fft, name)(x, axes))
