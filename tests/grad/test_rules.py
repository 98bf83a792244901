"""Each rule against finite differences, to the second derivative."""

import gradient_cases
import numpy as np
import pytest
from gradient_support import check_gradient
from support import DEVICE, assert_matches, host, tensor

import tensorn as tn
from tensorn._core.dispatch import primitives
from tensorn._transforms.grad.steps import reasons

pytestmark = [pytest.mark.once, pytest.mark.any_device]


@pytest.mark.parametrize(("case", "is_complex"), gradient_cases.CASES)
def test_a_rule_matches_finite_differences(case, is_complex, rng):
    source = case.partition(" | ")[0]
    arrays, indices = gradient_cases.operands(rng, source, is_complex)
    f = gradient_cases.as_function(source, arrays, tn=tn, i=tensor(indices))
    check_gradient(f, *arrays.values(), rng=rng, order=2, tolerance=2e-5)


def test_every_primitive_has_a_rule_or_a_reason():
    for name in dir(tn):
        getattr(tn, name)
    ours = [each for each in primitives.values() if not each.name.startswith("test")]
    assert [each.name for each in ours if not each.backward and each.name not in reasons] == []


ONE_TRIANGLE = [
    tn.linalg.cholesky,
    lambda x: tn.linalg.cholesky(x, upper=True),
    tn.linalg.eigvalsh,
    lambda x: abs(tn.linalg.eigh(x)[1]),
]


@pytest.mark.parametrize("f", ONE_TRIANGLE)
@pytest.mark.parametrize("unit", [0, 1j])
def test_only_the_triangle_that_is_read_has_a_gradient(f, unit, rng):
    x = rng.normal(size=(3, 3)) * 0.3 + np.diag([2, 3, 5]) + unit * 0.3 * rng.normal(size=(3, 3))
    check_gradient(f, x, rng=rng)


def test_degenerate_matrices(rng):
    singular = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])
    check_gradient(tn.linalg.det, singular, rng=rng)
    check_gradient(tn.linalg.det, singular * (1 + 2j), rng=rng)
    check_gradient(tn.linalg.pinv, np.eye(3, 2), rng=rng)
    check_gradient(lambda x: tn.linalg.pinv(x, rtol=0.6), np.diag([2.0, 1]), rng=rng)
    check_gradient(lambda x: abs(tn.linalg.eigh(x)[1][:, -1]), np.ones((3, 3)) + np.eye(3), rng=rng)
    with pytest.raises(tn.linalg.LinAlgError, match="repeated value"):
        tn.grad(lambda x: tn.linalg.eigh(x)[1][0, 0])(tensor(np.ones((3, 3)) + np.eye(3)))
    identity = tn.eye(3, device=DEVICE)
    assert_matches(tn.grad(lambda x: tn.linalg.eigvalsh(x).sum())(identity), np.eye(3))
    with pytest.raises(tn.linalg.LinAlgError, match="eigh: the vectors of a repeated value"):
        tn.grad(lambda x: tn.linalg.eigh(x)[1][0, 0])(identity)
    with pytest.raises(tn.linalg.LinAlgError, match="svd: the vectors beyond the first 2"):
        tn.grad(lambda x: tn.linalg.svd(x)[0].sum())(tensor(rng.normal(size=(3, 2))))
    with pytest.raises(tn.linalg.LinAlgError, match="arbitrary phase"):
        tn.grad(lambda x: tn.linalg.svd(x)[0].real.sum())(
            tensor(rng.normal(size=(3, 3, 2)) @ [1, 1j])
        )


@pytest.mark.parametrize("source", ["tn.prod(x, 1)", "tn.cumprod(x, 1)", "x ** abs(x[0] * 0 + 2)"])
def test_products_with_zeros(source, rng):
    x = np.array([[5.0, 0, 3, 2], [0, 4, 0, 1], [1, 2, 3, 0]])
    check_gradient(eval(f"lambda x: {source}"), x, rng=rng, order=2 if "prod" in source else 1)


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(0); x.mean(1); x.prod(0); x.var(1); x.cumsum(0); tn.cumprod(x, 0); x.T @ x",
        "x[:, [1]]; x.std(1); tn.softmax(x); tn.layer_norm(x); tn.topk(x, 2)[0]",
        "tn.logsumexp(x, 1); tn.norm(x, axis=0); x.max(1); tn.sort(x); tn.concat([x, x]); x * x",
        "tn.linear(x, tn.ones((2, 3), device=x.device)); tn.einsum('ij,ik', x, x); tn.pad(x, 1)",
    ],
)
def test_empty_operands(source):
    for each in source.split("; "):
        f = eval(f"lambda x: ({each}).sum()")
        assert_matches(tn.grad(f)(tn.zeros((0, 3), device=DEVICE)), np.zeros((0, 3)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "tf32"])
@pytest.mark.parametrize("rows", [3, 9000])
@pytest.mark.parametrize("name", ["max", "min"])
def test_an_extreme_of_fused_narrow_values_has_its_gradient(name, rows, dtype, rng):
    x = rng.permuted(np.tile([1.0, 2, 3, 5], (rows, 1)), axis=1)
    want = np.where(x == getattr(x, name)(), 1.37, 0)

    def f(x):
        return getattr(x * 1.37, name)(1).sum(dtype="float32")

    for gradient in (tn.fuse(tn.grad(f)), tn.grad(tn.fuse(f))):
        assert_matches(gradient(tensor(x).astype(dtype)), want, dtype, atol=0.01)


@pytest.mark.cpu_only
def test_close_eigenvalues_of_a_large_matrix_are_not_taken_for_equal(rng):
    q = np.linalg.qr(rng.standard_normal((400, 400)))[0]
    x = q / np.arange(1, 401) ** 2 @ q.T
    gradient = tn.grad(lambda x: (tn.linalg.eigh(x)[1][:, -25:] ** 4).sum())
    want = host(gradient(tensor(x)))
    assert_matches(
        gradient(tensor(x.astype("float32"))), want, "float32", atol=abs(want).max() / 100
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "tf32"])
@pytest.mark.parametrize("size", [7, 5000])  # A large gradient is fused.
def test_narrower_floats_follow_float64(dtype, size, rng):
    def f(x, w):
        h = tn.gelu(x * w + 0.5) + tn.tanh(x) * tn.sigmoid(w) - tn.maximum(x, w) / (w * w + 1)
        return h.sum(dtype="float64") + tn.logsumexp(x.reshape(-1)) + x.var() + (x @ w.T).mean()

    x, w = (tensor(rng.normal(size=shape)).astype(dtype) for shape in [(size, 4), (1, 4)])
    wants = tn.grad(f, (0, 1))(x.astype("float64"), w.astype("float64"))
    for got, want in zip(tn.grad(f, (0, 1))(x, w), map(host, wants), strict=True):
        bound = 8 * tn.finfo(x).eps * np.abs(want).max()
        assert_matches(got, want, dtype, atol=bound)
