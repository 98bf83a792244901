"""Matrices that are large enough to be factored in tiles, against NumPy's LAPACK."""

import numpy as np
import pytest

import tensorn as tn

pytestmark = pytest.mark.once
DTYPES = ["float32", "float64", "complex64", "complex128"]


def matrix(rng, shape, dtype):
    a = rng.standard_normal(shape)
    return (a + 1j * rng.standard_normal(shape) if "complex" in dtype else a).astype(dtype)


def on_any_threads(name, *operands, **options):
    """The results as arrays, once they have proved to be the same on 1 and 3 threads."""
    results = []
    for threads in (1, 3):
        tn.set_num_threads(threads)
        found = getattr(tn.linalg, name)(*map(tn.asarray, operands), **options)
        results.append([t.numpy() for t in (found if isinstance(found, tuple) else [found])])
    assert [a.tobytes() for a in results[0]] == [a.tobytes() for a in results[1]]
    return results[0] if len(results[0]) > 1 else results[0][0]


def assert_close(got, want, norm=None):
    assert got.shape == want.shape
    assert abs(got - want).max() <= 300 * np.finfo(got.dtype).eps * (norm or abs(want).max())


def assert_orthonormal(q):
    assert_close(q.conj().T @ q, np.eye(q.shape[1]))


@pytest.mark.parametrize(("dtype", "n"), list(zip(DTYPES, [643, 256, 193, 211], strict=True)))
def test_lu_and_cholesky(rng, dtype, n, restore_threads):
    noise = matrix(rng, (n, n), dtype)
    a, b = rng.permutation(noise + n * np.eye(n, dtype=dtype)), matrix(rng, (n, 37), dtype)
    assert_close(on_any_threads("solve", a, b), np.linalg.solve(a, b))
    assert_close(on_any_threads("inv", a), np.linalg.inv(a))
    for got, want in zip(on_any_threads("slogdet", a), np.linalg.slogdet(a), strict=True):
        assert_close(got, want)
    a = noise + noise.conj().T + n * np.eye(n, dtype=dtype)
    lower = np.linalg.cholesky(a)
    assert_close(on_any_threads("cholesky", np.tril(a)), lower)
    assert_close(on_any_threads("cholesky", np.triu(a), upper=True), lower.conj().T)


@pytest.mark.parametrize("place", [0, 130, 199])
def test_a_fault_in_any_panel_is_reported(place):
    a = tn.stack([tn.eye(200)] * 2)
    a[1, place, place] = 0
    for function, fault in [(tn.linalg.inv, "singular"), (tn.linalg.cholesky, "not positive")]:
        with pytest.raises(np.linalg.LinAlgError, match=rf"at \(1,\) is {fault}"):
            function(a)


@pytest.mark.parametrize(
    ("dtype", "shape", "mode"),
    [
        ("float32", (200, 750), "reduced"),
        ("float64", (333, 195), "complete"),
        ("complex64", (256, 256), "reduced"),
        ("complex128", (230, 193), "reduced"),
        ("float32", (1001, 49), "complete"),
        ("float64", (101, 101), "reduced"),
        ("float64", (33, 330), "reduced"),
        ("complex128", (400, 97), "complete"),
    ],
)
def test_qr(rng, dtype, shape, mode, restore_threads):
    a = matrix(rng, shape, dtype)
    q, r = on_any_threads("qr", a, mode=mode)
    assert_orthonormal(q)
    assert_close(q @ r, a)
    assert_close(r, np.linalg.qr(a, mode).R)
    assert_close(tn.linalg.qr(a, "r"), np.linalg.qr(a, "r"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_qr_where_columns_need_no_reflection(rng, dtype):
    a = matrix(rng, (200, 200), dtype).real.astype(dtype)
    a[40:, :40] = 0
    a[:40, :40] = np.triu(a[:40, :40]) * (np.arange(40) % 7 > 0)
    for got, want in zip(tn.linalg.qr(a), np.linalg.qr(a), strict=True):
        assert_close(got.numpy(), want)


@pytest.mark.parametrize(
    ("dtype", "n", "scale"), [("float32", 193, 1), ("float64", 258, 1), ("float32", 192, 1e30)]
)
def test_eigh(rng, dtype, n, scale, restore_threads):
    a = matrix(rng, (n, n), dtype) * scale
    values, vectors = on_any_threads("eigh", a)
    assert_close(values, np.linalg.eigvalsh(a))
    assert_close(on_any_threads("eigvalsh", a), values)
    assert_orthonormal(vectors)
    assert_close(vectors * values @ vectors.T, np.tril(a) + np.tril(a, -1).T)


def tridiagonal(diagonal, beside):
    return np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [100, 201])
def test_eigenvalues_that_repeat_or_nearly_do(rng, dtype, n, restore_threads):
    places, basis = np.arange(n), np.linalg.qr(rng.standard_normal((n, n)))[0]
    for a in [
        np.eye(n),
        np.ones((n, n)),
        tridiagonal(abs(places - n // 2), np.ones(n - 1)),  # Wilkinson's matrix,
        tridiagonal(abs(places % 21 - 10), np.where(places[1:] % 21, 1, 1e-7)),  # and several.
        tridiagonal(np.ones(n), 1e-12 * rng.standard_normal(n - 1)),
        tridiagonal(np.logspace(8, -8, n), np.logspace(8, -8, n - 1) / -2),
        tridiagonal(places, places[1:] == n // 2),
        basis * np.logspace(0, -20, n) @ basis.T,
        basis * rng.choice([1, 1 + 1e-9, 2, -3], n) @ basis.T,
    ]:
        a = ((a + a.T) / 2).astype(dtype)
        values, vectors = on_any_threads("eigh", a)
        assert_close(values, np.linalg.eigvalsh(a))
        assert_orthonormal(vectors)
        assert_close(vectors * values @ vectors.T, a, abs(values).max())


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e-5), ("float64", 1e-16)])
def test_a_small_block_keeps_its_digits(rng, dtype, scale, restore_threads):
    block, a = rng.standard_normal((200, 200)), np.zeros((202, 202), dtype)
    a[0, 0], a[-1, -1], a[1:-1, 1:-1] = 1, 2, scale * (block @ block.T / 200 + np.eye(200))
    assert_close(on_any_threads("eigh", a)[0][:200], np.linalg.eigvalsh(a[1:-1, 1:-1]))


@pytest.mark.parametrize(
    ("dtype", "shape", "full"),
    [
        ("float64", (193, 193), True),
        ("float32", (230, 195), True),
        ("float64", (192, 300), True),
        ("float32", (400, 200), False),
        ("complex64", (192, 200), False),
        ("float64", (5001, 2), False),
        ("float64", (3, 3400), False),
        ("float32", (301, 35), True),
        ("float32", (70, 290), True),
    ],
)
def test_svd(rng, dtype, shape, full, restore_threads):
    a = matrix(rng, shape, dtype)
    u, values, vh = on_any_threads("svd", a, full_matrices=full)
    assert_close(values, np.linalg.svdvals(a))
    assert_close(on_any_threads("svdvals", a), values)
    assert_orthonormal(u)
    assert_orthonormal(vh.T)
    assert_close(u[:, : len(values)] * values @ vh[: len(values)], a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(9, 4), (25, 25), (27, 25), (600, 53), (20, 600)])
def test_least_squares(rng, dtype, shape, restore_threads):
    a, b = matrix(rng, shape, dtype), matrix(rng, (shape[0], 3), dtype)
    repeated = np.concatenate([a[:, :-1], a[:, :1]], 1)
    for each, sides, rcond in [(a, b, None), (a, b[:, 0], 0.5), (repeated, b, None)]:
        found = on_any_threads("lstsq", each, sides, rcond=rcond)
        for got, want in zip(found, np.linalg.lstsq(each, sides, rcond), strict=True):
            np.testing.assert_allclose(got, want, 1e-5, 1e-9, strict=True)


def test_a_long_fit_in_single_precision_drops_no_column(rng):
    a = (rng.standard_normal((100_000, 2)) * [1, 1000]).astype("float32")
    x, _, rank, _ = tn.linalg.lstsq(a, a @ np.float32([3, 0.002]))
    assert rank == 2
    np.testing.assert_allclose(x, [3, 0.002], 1e-6)


def test_a_nan_spoils_only_its_own_right_hand_side(rng):
    a, b = matrix(rng, (300, 40), "float64"), matrix(rng, (300, 2), "float64")
    b[7, 0] = np.nan
    x = tn.linalg.lstsq(a, b)[0].numpy()
    assert np.isnan(x[:, 0]).all()
    assert_close(x[:, 1], np.linalg.lstsq(a, b[:, 1])[0])


def test_matrices_of_low_rank(restore_threads):
    for a in (np.ones((200, 200)), np.diag(np.arange(200.0) % 3)):
        values, vectors = on_any_threads("eigh", a)
        assert_close(vectors * values @ vectors.T, a, np.linalg.norm(a))
        u, values, vh = on_any_threads("svd", a)
        assert_close(u * values @ vh, a, np.linalg.norm(a))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [1, 2, 3, 7, 16])
def test_stacks_of_small_matrices(rng, dtype, n):
    """They have kernels of their own, with a matrix in each lane."""
    a = (np.linalg.qr(rng.normal(size=(37, n, n)))[0] * rng.uniform(1, 2, (37, 1, n))).astype(dtype)
    a[0] = np.eye(n)[::-1]
    b, positive = rng.normal(size=(37, n, 3)).astype(dtype), a @ a.mT
    tolerance = {"rtol": 200 * np.finfo(dtype).eps, "atol": 200 * np.finfo(dtype).eps}
    for name, operands, options in [
        ("solve", (a, b), {}),
        ("inv", (a,), {}),
        ("det", (a,), {}),
        ("cholesky", (np.tril(positive),), {}),
        ("cholesky", (np.triu(positive),), {"upper": True}),
    ]:
        got = getattr(tn.linalg, name)(*operands, **options)
        want = getattr(np.linalg, name)(*operands, **options)
        np.testing.assert_allclose(got, want, **tolerance, err_msg=name)
    a[35, -1] = a[35, 0] * (n > 1)
    positive[35, -1, -1] = -1
    assert tn.linalg.det(a)[35] == 0
    for f, x in ((tn.linalg.inv, a), (tn.linalg.cholesky, positive)):
        with pytest.raises(np.linalg.LinAlgError, match=r"at \(35,\)"):
            f(x)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_many_right_hand_sides_of_a_middling_matrix(rng, dtype):
    for n, count in ((32, 32), (50, 150), (65, 33)):
        a = np.linalg.qr(rng.normal(size=(n, n)))[0].astype(dtype)
        b = rng.normal(size=(n, count)).astype(dtype)
        np.testing.assert_allclose(tn.linalg.solve(a, b), a.T @ b, atol=500 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_one_dominant_singular_value_leaves_the_others_accurate(rng, dtype):
    x = (rng.standard_normal((300, 300)) + 1e-4 / np.finfo(dtype).eps).astype(dtype)
    u, values, vh = (np.asarray(t) for t in tn.linalg.svd(x))
    want = np.linalg.svd(x.astype("complex128"), compute_uv=False)
    assert abs(values - want)[1:].max() < 10 * np.finfo(dtype).eps * want[0]
    assert abs(u * values @ vh - x).max() < 10 * np.finfo(dtype).eps * want[0]
