"""attention's gradients against finite differences, and the formulas on the whole matrix."""

import numpy as np
import pytest
from attention_support import attention, random_mask
from gradient_support import check_gradient
from on_device import tn
from support import (
    DEVICE,
    assert_matches,
    described,
    epsilon,
    few,
    host,
    pick,
    precise,
    random_array,
    tensor,
)

from tensorn._transforms.grad.rules import attention as rules

pytestmark = pytest.mark.any_device

LENGTHS = [1, 2, 5, 17, 64, 65, 97, 200] if DEVICE == "cpu" else [1, 17, 70]
DTYPES = ["float32", "float64", "bfloat16", "float16", "float8_e5m2"][: 5 if DEVICE == "cpu" else 1]
HEADS = [((), ()), ((3,), (3,)), ((2, 4), (2, 2)), ((2, 3), (1,)), ((2,), ())]


def summed_to(x, shape):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def formulas(q, k, v, mask, g, causal=False, scale=None):
    q, k, v, g = map(precise, (q, k, v, g))
    weights = attention(
        q,
        k,
        np.broadcast_to(np.eye(k.shape[-2]), (*k.shape[:-1], k.shape[-2])),
        mask,
        causal,
        scale,
    )
    group = q.shape[-3] // k.shape[-3] if k.ndim > 2 else 1
    keys, values = (np.repeat(x, group, -3) if group > 1 else x for x in (k, v))
    of_weights = g @ values.mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    scaled = of_scores * (q.shape[-1] ** -0.5 if scale is None else scale)
    shared = [scaled.mT @ q, weights.mT @ g]
    if group > 1:
        shared = [x.reshape(*x.shape[:-3], -1, group, *x.shape[-2:]).sum(-3) for x in shared]
    grads = [scaled @ keys, *shared, of_scores]
    return [summed_to(x, np.shape(like)) for x, like in zip(grads, (q, k, v, mask), strict=True)]


def gradients(q, k, v, mask, g, argnums, **options):
    given = [None if x is None else tensor(x) for x in (q, k, v, mask)]

    def attend(*chosen):
        operands = dict(enumerate(given)) | dict(zip(argnums, chosen, strict=True))
        return tn.attention(*operands.values(), **options)

    return tn.vjp(attend, *(given[i] for i in argnums))[1](tensor(g))


def check_random_case(rng, dtype):
    queries, keys = pick(rng, LENGTHS), pick(rng, LENGTHS)
    width, out_width = pick(rng, [1, 8, 20, 64, 70]), pick(rng, [1, 7, 64, 70])
    leading, shared = pick(rng, HEADS)
    shapes = (*leading, queries, width), (*shared, keys, width), (*shared, keys, out_width)
    q, k, v, g = (random_array(rng, s, dtype) for s in (*shapes, (*leading, queries, out_width)))
    mask = random_mask(rng, (*leading, queries, keys))
    options = {"causal": rng.random() < 0.5, "scale": pick(rng, [None, None, 0.1, -0.2])}
    floats = 3 if mask is None or mask.dtype == bool else 4
    argnums = tuple(i for i in range(floats) if rng.random() < 0.75) or (floats - 1,)
    with described(q, k, v, mask, options, argnums):
        want = formulas(q, k, v, mask, g, **options)
        for i, got in zip(argnums, gradients(q, k, v, mask, g, argnums, **options), strict=True):
            own = (q, k, v, mask)[i].dtype.name
            # In 16 bits, the rounding of the saved result reaches the gradients.
            error = 2 * epsilon(dtype) if q.itemsize == 2 else 1e-12 if dtype == "float64" else 1e-5
            atol = error * (np.abs(want[i]).max() + (queries * out_width * width) ** 0.5)
            assert_matches(
                got,
                want[i],
                own,
                rtol=epsilon(own),
                atol=atol + 2e-3 * ("8_" in own) + 1e-7 * (own == "float16"),
            )


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_gradients(rng, dtype):
    for _ in few(range(30 if dtype == "float32" else 6)):
        check_random_case(rng, dtype)


@pytest.mark.once
@pytest.mark.cpu_only
def test_a_shared_mask_is_summed_in_parts(rng, monkeypatch):
    monkeypatch.setattr(rules, "MOST_SCORES", 200)
    for shape, keys in [((2, 1, 1, 9), 9), ((3, 20, 25), 25), ((20, 1), 9), ((), 9)]:
        q, k, v, g, mask = (
            rng.standard_normal(s)
            for s in [(2, 3, 20, 4), (3, keys, 4), (3, keys, 5), (2, 3, 20, 5), shape]
        )
        for causal in (False, True):
            got = gradients(q, k, v, np.asarray(mask), g, [3], causal=causal)[0]
            assert_matches(got, formulas(q, k, v, mask, g, causal)[3], atol=1e-12)


@pytest.mark.once
@pytest.mark.cpu_only
def test_against_finite_differences(rng):
    arrays = [rng.standard_normal(s) for s in [(1, 4, 5, 3), (2, 2, 6, 3), (1, 6, 2), (5, 6)]]
    check_gradient(lambda *x: tn.attention(*x, causal=True, scale=1.5), *arrays, rng=rng)


@pytest.mark.once
@pytest.mark.cpu_only
def test_rows_that_see_no_key_and_empty_operands():
    mask = [[True, True], [False, False]]
    got = tn.grad(lambda x: tn.attention(x, x, x, mask).sum())(tn.asarray([[0.0], [1.0]]))
    assert_matches(got, np.array([[0.75], [0.5]]))
    for q, k, v in [((3, 4), (0, 4), (0, 2)), ((0, 4), (5, 4), (5, 2)), ((3, 0), (6, 0), (6, 2))]:
        grads = tn.grad(lambda *x: tn.attention(*x).sum(), (0, 1, 2))(*map(tn.ones, (q, k, v)))
        assert not any(host(g).any() for g in grads[:2])
        np.testing.assert_allclose(host(grads[2]), np.full(v, q[0] / max(k[0], 1)), rtol=1e-6)


@pytest.mark.once
def test_a_row_that_is_masked_by_a_large_number_keeps_its_weights(rng):
    q, k, v, g = (rng.standard_normal((4, 8), np.float32) for _ in range(4))
    got = gradients(q, k, v, np.full((4, 4), np.finfo(np.float32).min), g, [2])[0]
    assert_matches(got, np.tile(g.mean(0), (4, 1)), "float32", atol=1e-6)


@pytest.mark.once
@pytest.mark.cpu_only
def test_a_query_that_is_not_selected_adds_no_nan(rng):
    q, k, v = (rng.standard_normal((4, 3)) for _ in "qkv")
    kept = np.array([[True], [False], [True], [True]])
    want = formulas(q, k, v, None, np.ones((4, 3)) * kept)
    q[1] = np.nan
    loss = tn.grad(lambda *x: tn.where(kept, tn.attention(*x), 0).sum(), (0, 1, 2))
    for got, each in zip(loss(*map(tensor, (q, k, v))), want, strict=False):
        assert_matches(got, each, atol=1e-12)


@pytest.mark.once
@pytest.mark.cpu_only
def test_there_is_no_second_derivative():
    first = tn.grad(lambda x: tn.attention(x, x, x).sum())
    with pytest.raises(NotImplementedError, match="attention has no second derivative"):
        tn.grad(lambda x: first(x).sum())(tn.ones((2, 3)))


@pytest.mark.cpu_only
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("lengths", [(450, 900, 900, 450), (70, 2200, 2200, 70)])
def test_threads_that_share_a_head_give_the_same_bits(rng, causal, lengths):
    q, k, v, g = (rng.standard_normal((n, 24), np.float32) for n in lengths)
    before, results = tn.get_num_threads(), []
    try:
        for threads in (1, 3):
            tn.set_num_threads(threads)
            results.append([host(x) for x in gradients(q, k, v, None, g, (0, 1, 2), causal=causal)])
    finally:
        tn.set_num_threads(before)
    for one, other, want in zip(*results, formulas(q, k, v, None, g, causal), strict=False):
        np.testing.assert_array_equal(one, other)
        np.testing.assert_allclose(one, want, atol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_hidden_key_adds_no_nan(rng, bad):
    q, k, v, g = (rng.standard_normal((5, 20), np.float32) for _ in range(4))
    mask = np.arange(5) != 2
    want = formulas(q, k, v, mask, g)
    k[2] = bad
    for keys in (k, np.asfortranarray(k)):
        for got, each in zip(gradients(q, keys, v, mask, g, (0, 1, 2)), want, strict=False):
            assert_matches(got, each, "float32", atol=1e-5)
    assert np.isnan(host(gradients(q, k, v, ~mask, g, [0])[0])).all()
