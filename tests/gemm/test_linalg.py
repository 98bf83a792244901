"""The linalg and fft extensions, against NumPy and SciPy and by the identities that define them."""

import itertools

import numpy as np
import pytest
import scipy.fft
from on_device import tn
from support import (
    assert_matches,
    described,
    epsilon,
    few,
    host,
    precise,
    random_layout,
    random_values,
    tensor,
)

pytestmark = [pytest.mark.once, pytest.mark.any_device]

linalg = tn.linalg

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
SQUARE = [(1, 1), (5, 5), (2, 3, 4, 4), (300, 3, 3), (40, 40), (0, 0), (0, 2, 2), (2, 0, 0)]
SQUARE += [(3, 1, 1), (2, 35, 35), (4, 33, 33)]  # A GPU's routes depend on both sizes.
OBLONG = [*SQUARE, (7, 3), (3, 7), (1, 4), (2, 3, 7), (9, 6, 2), (2, 2, 34), (0, 3), (2, 3, 0)]


def matrices(rng, shapes, dtype):
    """Well-conditioned matrices in random layouts, which nothing may overwrite."""
    for shape in few(shapes):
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
    return x.conj().mT


def assert_orthonormal(columns):
    product = adjoint(host(columns)) @ host(columns)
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
        for shape in few([(n,), (n, 2), (n, 0), (3, 1, 1, n, 2)]):
            b = random_values(rng, shape, dtype)
            assert_close(linalg.solve(x, b), np.linalg.solve(x, b))
        for power in few([-2, 0, 1, 5]):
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
        assert_orthonormal(vectors)
        assert_close(
            tensor((host(vectors) * host(values)[..., None, :]) @ adjoint(host(vectors))), h
        )


@every_dtype
def test_eig(rng, dtype):
    for x in matrices(rng, SQUARE, dtype):
        values, vectors = linalg.eig(x)
        assert values.dtype == vectors.dtype == np.result_type(dtype, 1j)
        assert_close(vectors * values[..., None, :], x @ host(vectors))
        assert_close(linalg.vector_norm(vectors, axis=-2), np.ones(values.shape), x.real)
        values, want = linalg.eigvals(x), np.sort(np.linalg.eigvals(x).imag)
        # Rounding moves two close eigenvalues by up to its square root, but not their mean.
        assert_matches(tn.sort(values.imag), want, atol=4 * epsilon(dtype) ** 0.5)
        assert_close(values.sum(-1), np.linalg.trace(x), host(values))


@every_dtype
def test_qr_and_svd(rng, dtype):
    for x in matrices(rng, OBLONG, dtype):
        for full, mode in ((False, "reduced"), (True, "complete")):
            q, r = linalg.qr(x, mode=mode)
            assert_close(tensor(host(q) @ host(r)), x)
            assert_orthonormal(q)
            u, s, vh = linalg.svd(x, full_matrices=full)
            want, k = np.linalg.svd(x, full), s.shape[-1]
            assert (u.shape, vh.shape) == (want.U.shape, want.Vh.shape)
            assert_close(s, want.S)
            assert_close(
                tensor((host(u)[..., :k] * host(s)[..., None, :]) @ host(vh)[..., :k, :]), x
            )
            assert_orthonormal(u)
            assert_orthonormal(vh.mT)
        assert_close(linalg.svdvals(x), np.linalg.svdvals(x))
        assert_close(linalg.pinv(x), np.linalg.pinv(x))


@every_dtype
def test_qr_has_lapack_s_signs(rng, dtype):
    for x in matrices(rng, OBLONG, dtype):
        for mode in ("reduced", "complete"):
            assert_close(linalg.qr(x, mode=mode).R, np.linalg.qr(x, mode).R)


@pytest.mark.parametrize(("dtype", "scale"), [("f", 1e30), ("F", 1e-30), ("d", 1e-200), ("d", 0)])
def test_spectra_at_the_ends_of_the_range(rng, dtype, scale):
    x = random_values(rng, (3, 4, 4), np.dtype(dtype).name)
    x[0] *= scale
    for name, part in itertools.product(("svdvals", "eigvalsh"), (x, x[0])):
        want = getattr(np.linalg, name)(part)
        tolerance = 200 * epsilon(want.dtype.name) * abs(want).max(-1, keepdims=True)
        assert_matches(getattr(linalg, name)(part), want, atol=tolerance)


@every_dtype
def test_norms_and_diagonals(rng, dtype):
    for x in matrices(rng, [(5, 5), (2, 3, 7)], dtype):
        for order in few(["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]):
            options = {"ord": order, "keepdims": order == 1}
            assert_close(linalg.matrix_norm(x, **options), np.linalg.matrix_norm(x, **options))
        for order, axis in few(
            itertools.product((0, 1, 2, 3.5, -1, np.inf, -np.inf), (None, -1, (1, 0)))
        ):
            want = np.linalg.vector_norm(x, axis=axis, ord=order)
            assert_close(linalg.vector_norm(x, axis=axis, ord=order), want, x.real)
        for offset in few([-9, -1, 0, 2]):
            assert_matches(linalg.diagonal(x, offset=offset), np.linalg.diagonal(x, offset=offset))
            assert_close(linalg.trace(x, offset=offset), np.linalg.trace(x, offset=offset))
        a, b = x[..., :3], x[..., :1, 2:5]
        assert_close(linalg.cross(a, b), np.linalg.cross(a, b))


@pytest.mark.cpu_only
def test_a_diagonal_of_a_read_only_array_is_read_only():
    assert not linalg.diagonal(np.broadcast_to(np.eye(2), (2, 2))).writable


def test_rank_and_tolerances():
    x = np.diag([1, 1e-3, 0.0])
    assert linalg.matrix_rank(x) == 2
    assert linalg.matrix_rank([x, x], rtol=[1e-2, 1e-4]).tolist() == [1, 2]
    assert_close(linalg.pinv(x, rtol=1e-2), np.diag([1.0, 0, 0]))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("dtype", "shape", "least"),
    [
        ("float32", (100_000, 3), 1e-4),
        ("complex64", (3, 20_000), 1e-4),
        ("float32", (300, 300), 2e-5),
    ],
)
def test_pinv_keeps_the_small_singular_values_of_a_large_matrix(rng, dtype, shape, least):
    u, values, vh = np.linalg.svd(rng.standard_normal(shape), full_matrices=False)
    x = (u * np.geomspace(1, least, len(values)) @ vh).astype(dtype)
    for got, want in [
        (linalg.pinv(x), np.linalg.pinv(x)),
        (linalg.pinv(x, rtol=None), np.linalg.pinv(x, rtol=None)),
    ]:
        assert got.dtype == dtype
        assert np.abs(host(got) - want).max() < 1e-4 * np.abs(want).max()


@pytest.mark.cpu_only
@every_dtype
@pytest.mark.parametrize(
    ("shape", "rank"), [((2, 2), 1), ((3, 3), 2), ((50_000, 4), 2), ((90, 120), 30)]
)
def test_pinv_drops_the_singular_values_that_are_rounding(rng, dtype, shape, rank):
    for _ in range(5):
        left, right = rng.standard_normal((shape[0], rank)), rng.standard_normal((rank, shape[1]))
        want = np.linalg.pinv(right) @ np.linalg.pinv(left)
        got = linalg.pinv(left.astype(dtype) @ right.astype(dtype))
        assert np.abs(host(got) - want).max() < 1e-3 * np.abs(want).max()
    assert np.allclose(host(linalg.pinv(np.full(shape, 0.1, dtype))) * np.prod(shape), 10)


def test_determinants_at_the_edges():
    assert linalg.det(np.diag([1e200, 1e200, -1e-300])).item() == pytest.approx(-1e100)
    assert linalg.det([[1, 2], [2, 4]]) == 0
    assert [part.item() for part in linalg.slogdet([[1, 2], [2, 4]])] == [0, -np.inf]
    assert tn.isnan(linalg.det([[np.nan, 1], [1, 1]]))
    stack = np.array([np.zeros((3, 3)), np.ones((3, 3)), -np.eye(3)])
    assert linalg.det(stack).tolist() == linalg.slogdet(stack).sign.tolist() == [0, 0, -1]


def test_other_dtypes_are_widened():
    for dtype, result in (("int8", "float64"), ("bfloat16", "float32"), ("tf32", "float32")):
        t = tn.asarray([[2, 0], [0, 4]], dtype)
        assert_matches(linalg.inv(t), [[0.5, 0], [0, 0.25]], result)
        assert_matches(tn.fft.fft(t), [[2, 2], [4, -4]], np.result_type(result, 1j).name, 1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv([np.eye(2), np.ones((2, 2))]), r"matrix at \(1,\) is singular"),
        (lambda: linalg.solve(np.ones((2, 2)), [1, 2]), "solve: the matrix is singular"),
        (lambda: linalg.cholesky(-np.eye(2)), "not positive definite"),
        (lambda: linalg.cholesky([np.eye(2), -np.eye(2)]), r"\(1,\) is not positive definite"),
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
    for name in few(["fft", "ifft", "irfft", "hfft", "fftn", "ifftn", "irfftn", *real]):
        chosen = {"s": (4, 7)} if name.endswith("n") else {"n": 7, "axis": 1}
        for options in ({}, {**chosen, "norm": "ortho"}):
            with described(name, options):
                theirs = getattr(scipy.fft, name)
                want = theirs(precise(x), **options)
                assert_close(getattr(tn.fft, name)(x, **options), want, theirs(x, **options))


ONE_AXIS = [
    ((8,), {}), ((3, 7), {"n": 4}), ((3, 7), {"n": 12, "axis": 0}), ((4, 3), {"n": 1}),
    ((4, 3), {"n": 2}), ((0, 4), {}), ((3, 0), {"n": 4}), ((2, 67), {}), ((2, 3, 4), {"axis": 1}),
]  # fmt: skip
MANY_AXES = [
    ((4, 6), {}), ((3, 5), {"s": (4, 7), "axes": (0, 1)}), ((2, 3, 4, 5), {}),
    ((4, 3, 5), {"axes": (2, 0)}), ((4, 5), {"s": (3, 6, 4), "axes": (1, 0, 1)}),
    ((4, 5), {"s": (-1, 1), "axes": (0, 1)}), ((3, 1, 4), {}), ((2, 0, 4), {"axes": (0, 2)}),
    ((3, 4, 2), {"s": (5, 3, 2, 4), "axes": (0, 1, 0, 2)}), ((2, 2, 3, 2, 3), {}),
]  # fmt: skip


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(
    "name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn"]
)
def test_lengths_axes_and_norms(rng, name, bits):
    """The spectra are not Hermitian, so some of their imaginary parts must be ignored."""
    dtype = f"float{bits}" if name in ("rfft", "ihfft", "rfftn") else f"complex{2 * bits}"
    cases = itertools.product(
        MANY_AXES if name[-1] == "n" else ONE_AXIS, (None, "ortho", "forward")
    )
    for (shape, options), norm in few(cases, 3):
        x = random_values(rng, shape, dtype)
        t = tensor(x.copy())
        with described(x, options, norm):
            if name in ("irfft", "hfft") and shape[-1] == 0:
                continue  # NumPy reads an element that is not there.
            want = getattr(np.fft, name)(precise(x), norm=norm, **options)
            like = getattr(np.fft, name)(x, norm=norm, **options)
            tolerance = 20 * epsilon(dtype) * abs(want).max(initial=0)
            got = getattr(tn.fft, name)(t, norm=norm, **options)
            assert_matches(got, want, like.dtype.name, atol=tolerance)
            assert_matches(t, x)


def test_a_real_signal_that_starts_at_an_odd_element():
    x = np.arange(9, dtype=np.float32)
    assert_close(tn.fft.rfft(tensor(x)[1:]), np.fft.rfft(x[1:]))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fft", {"n": 0}), ("fft", {"n": -1}), ("fft", {"n": 2.5}), ("rfft", {"axis": 2}),
        ("ifft", {"norm": "none"}), ("irfft", {}), ("fftn", {"s": (2,), "axes": (0, 1)}),
        ("fftn", {"axes": (0, -3)}), ("irfftn", {}),
    ],
    ids=str,
)  # fmt: skip
def test_transforms_refuse_what_numpy_s_do(name, options):
    x = np.ones((3, 1))
    with pytest.raises((ValueError, IndexError, TypeError)) as theirs:
        getattr(np.fft, name)(x, **options)
    kinds = tuple(
        kind for kind in (ValueError, IndexError, TypeError) if theirs.errisinstance(kind)
    )
    with pytest.raises(kinds):
        getattr(tn.fft, name)(x, **options)


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(n):
    for name in ("fftfreq", "rfftfreq"):
        assert_close(getattr(tn.fft, name)(n, d=0.1), getattr(np.fft, name)(n, 0.1))
    x = np.arange(3 * n).reshape(3, n)
    for name in ("fftshift", "ifftshift"):
        for axes in (None, -1, (0,)):
            assert_matches(getattr(tn.fft, name)(x, axes=axes), getattr(np.fft, name)(x, axes))
