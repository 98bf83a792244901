"""attention and linear_attention against their formulas, with the whole matrix of scores."""

import numpy as np
import pytest
from attention_support import assert_close, attention, random_mask
from on_device import tn
from support import (
    DEVICE,
    FLOATS,
    assert_matches,
    described,
    few,
    host,
    pick,
    precise,
    random_array,
    random_values,
    rounded,
    tensor,
)

pytestmark = pytest.mark.any_device

LENGTHS = [1, 1, 2, 3, 4, 15, 17, 64, 65, 97, 200]


@pytest.mark.parametrize("dtype", FLOATS)
def test_random_attention(rng, dtype):
    for _ in few(range(120 if dtype == "float32" else 15)):
        queries, keys = pick(rng, LENGTHS), pick(rng, LENGTHS)
        width, out_width = pick(rng, [1, 8, 20, 64]), pick(rng, [1, 7, 33, 64])
        leading, shared = pick(
            rng, [((), ()), ((3,), (3,)), ((2, 4), (2, 2)), ((2, 5), (1,)), ((2,), ())]
        )
        shapes = (*leading, queries, width), (*shared, keys, width), (*shared, keys, out_width)
        q, k, v = (random_array(rng, shape, dtype) for shape in shapes)
        mask = random_mask(rng, (*leading, queries, keys))
        options = {"causal": rng.random() < 0.5, "scale": pick(rng, [None, None, 0.1, -0.2, 0])}
        with described(q, k, v, mask, options):
            got = tn.attention(*(tensor(x, dtype) for x in (q, k, v)), mask, **options)
            want, magnitude = (attention(q, k, x, mask, **options) for x in (v, np.abs(v)))
            assert_close(got, want, dtype, magnitude)


@pytest.mark.parametrize("queries", [1, 2, 20])
def test_a_masked_run_of_keys_does_not_spoil_the_row(rng, queries):
    q, k, v = (random_values(rng, (n, 16), "float32") for n in (queries, 2500, 2500))
    for mask in (np.arange(2500) >= 2100, np.arange(2500) < 5, np.zeros(2500, bool), None):
        assert_close(tn.attention(q, k, v, mask), attention(q, k, v, mask), "float32")


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_few_queries_and_a_long_cache(rng, dtype):
    for queries in few(range(1, 18)):
        keys, width = pick(rng, [300, 1023, 1026, 2050]), pick(rng, [20, 64])
        q = random_array(rng, (4, queries, width), dtype)
        k, v = (random_array(rng, (2, keys, width), dtype) for _ in "kv")
        mask, causal = random_mask(rng, (4, queries, keys)), rng.random() < 0.6
        with described(q, k, v, mask, causal):
            got = tn.attention(*(tensor(x, dtype) for x in (q, k, v)), mask, causal=causal)
            want, magnitude = (attention(q, k, x, mask, causal=causal) for x in (v, np.abs(v)))
            assert_close(got, want, dtype, magnitude)


def test_a_key_cache_gives_the_last_rows(rng):
    q, k, v = (random_values(rng, (2, 70, 16), "float64") for _ in "qkv")
    whole = host(tn.attention(q, k, v, causal=True))
    for count in (1, 2, 9):
        assert_close(tn.attention(q[:, -count:], k, v, causal=True), whole[:, -count:], "float64")


@pytest.mark.parametrize("queries", [2, 40])
def test_extreme_scores(rng, queries):
    q, k, v = (random_values(rng, (n, 8), "float32") for n in (queries, 150, 150))
    q[1, 3] = k[120, 0] = np.nan
    mask = np.arange(150) != 120
    with described():
        assert_close(tn.attention(q, k, v, mask), attention(q, k, v, mask), "float32")
    assert np.isnan(host(tn.attention(q, k, v))).all()
    best = (q[0] @ k[:100].T).argmax()
    assert_matches(tn.attention(q, k[:100], v[:100], scale=1e6)[0], v[best])


@pytest.mark.cpu_only
@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_threads_that_share_the_keys_give_the_same_bits(rng, dtype):
    for _ in range(12):
        queries, keys = pick(rng, [1, 2, 3, 9, 70]), pick(rng, [1025, 1057, 2113, 4100])
        keys = 40_000 if queries < 4 and rng.random() < 0.3 else keys
        heads, shared = pick(rng, [(1, 1), (3, 3), (4, 2)])
        shapes = (heads, queries, 8), (shared, keys, 8), (shared, keys, pick(rng, [1, 33]))
        q, k, v = (random_array(rng, shape, dtype) for shape in shapes)
        mask, causal = random_mask(rng, (heads, queries, keys)), rng.random() < 0.5
        results = []
        with described(q, k, v, mask, causal):
            for threads in (1, 2, 7):
                tn.set_num_threads(threads)
                results.append(tn.attention(q, k, v, mask, causal=causal))
            assert_close(results[0], attention(q, k, v, mask, causal), dtype)
            assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("name", ["attention", "linear_attention"])
def test_causal_queries_ignore_later_values_that_are_not_finite(rng, name, dtype):
    function = getattr(tn, name)
    for queries, keys in [(3, 3), (5, 5), (150, 150), (20, 110), (30, 9), (20, 1060)]:
        q, k, v = (rounded(rng.random((n, 6)), dtype) for n in (queries, keys, keys))
        v[-1, 0], v[-2, 3], v[keys // 2, 5] = np.nan, np.inf, -np.inf
        weights = precise(q) @ precise(k).T
        if name == "attention":
            weights = np.exp(weights / np.sqrt(6))
        want = np.zeros((queries, 6))
        for i in range(max(queries - keys, 0), queries):
            seen = weights[i, : i + keys - queries + 1]
            want[i] = seen @ precise(v[: len(seen)]) / seen.sum()
        with described(q, k, v):
            assert_close(function(*(tensor(x, dtype) for x in (q, k, v)), causal=True), want, dtype)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_value_that_is_not_finite_spoils_no_earlier_query(rng, dtype):
    q, k, v = (rng.random((n, 4)).astype(dtype) for n in (100, 105, 105))
    weights = np.tril(np.exp(precise(q) @ precise(k).T / 2), 5)
    want = weights @ precise(v) / weights.sum(1, keepdims=True)
    spoilt = np.repeat(v[None], 100, 0)
    spoilt[range(100), range(5, 105), 2] = np.inf
    got = tn.attention(tensor(q), tensor(k), tensor(spoilt), causal=True)
    want = np.repeat(want[None], 100, 0)
    want[(*np.triu_indices(100), 2)] = np.inf
    assert_close(got, want, dtype)


@pytest.mark.parametrize("queries", [1, 4, 40])
@pytest.mark.parametrize(
    ("q", "k", "scale"),
    [
        (1e38, 1e-38, 10),
        (1e-38, 1e38, -10),
        (1e30, 1e20, 1e-50),
        (1e20, 1e20, 1e-37),
        (1e-25, 1e-25, 1e50),
    ],
)
def test_scaling_overflows_only_if_a_score_does(rng, queries, q, k, scale):
    q, k = ((rng.random((n, 8)) * unit).astype("f") for n, unit in [(queries, q), (5, k)])
    v = rng.random((5, 3), "f")
    scores = q.astype("d") @ k.astype("d").T * scale
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    want = weights / weights.sum(axis=1, keepdims=True) @ v
    got = tn.attention(tensor(q), tensor(k), tensor(v), scale=scale)
    assert_matches(got, want, "float32", rtol=1e-3)


def test_a_wider_out_is_not_rounded_on_the_way():
    q, v = tn.zeros((3, 4), dtype="float16"), tn.eye(3, dtype="float16")
    got = tn.attention(q, q, v, out=tn.empty((3, 3), dtype="float32"))
    assert_matches(got, np.full((3, 3), 1 / 3), "float32", rtol=1e-6)


def test_empty_attention():
    x = tn.ones
    assert tn.attention(x((2, 0, 4)), x((2, 5, 4)), x((2, 5, 3))).shape == (2, 0, 3)
    for queries in (1, 9):
        assert_matches(tn.attention(x((queries, 4)), x((0, 4)), x((0, 3))), np.zeros((queries, 3)))
        got = tn.attention(x((queries, 0)), x((2, 0)), [[1.0], [3.0]])
        assert_matches(got, np.full((queries, 1), 2.0))


@pytest.mark.cpu_only
def test_memory_is_linear_in_length():
    x, pool = tn.ones((4096, 8), dtype="float32"), tn.default_pool(DEVICE)
    pool.purge()
    assert_close(tn.attention(x, x, x, causal=True), np.ones(x.shape), "float32")
    assert pool.stats().cached < 2 * x.nbytes + 100_000 * tn.get_num_threads()


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "tf32"])
@pytest.mark.parametrize("causal", [False, True])
def test_linear_attention(rng, dtype, causal):
    for queries, keys in [(1, 1), (5, 5), (150, 150), (3, 70), (70, 3), (0, 4), (4, 0)]:
        phi, psi = (rounded(rng.random(s), dtype) for s in ((2, 3, queries, 9), (3, keys, 9)))
        v = random_array(rng, (2, 1, keys, 5), dtype)
        phi[..., :1, :] = 0
        weights = precise(phi) @ precise(psi).mT
        if causal:
            weights = np.tril(weights, keys - queries)
        want = weights @ precise(v) / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-8)
        with described(phi, psi, v):
            got = tn.linear_attention(*(tensor(x, dtype) for x in (phi, psi, v)), causal=causal)
            assert_close(got, want, dtype)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([(4,), (4, 4), (4, 4)], r"must be \(\.\.\., length, width\)"),
        ([(3, 4), (5, 6), (5, 2)], r"\(3, 4\) has .*4.* but .* \(5, 6\) has .*6"),
        ([(3, 4), (5, 4), (6, 2)], r"has length 5 but v \(6, 2\) has length 6"),
        ([(2, 1, 3, 4), (3, 1, 5, 4), (5, 2)], "do not broadcast"),
    ],
)
@pytest.mark.parametrize("function", [tn.attention, tn.linear_attention])
def test_bad_shapes(function, shapes, words):
    with pytest.raises(ValueError, match=f"{function.__name__}: .*{words}"):
        function(*map(tn.ones, shapes))


def test_bad_heads_and_masks():
    q, k = tn.ones((6, 3, 4)), tn.ones((2, 5, 4))
    with pytest.raises(ValueError, match="has 6 heads, not a multiple of the 4"):
        tn.attention(q, tn.ones((4, 5, 4)), tn.ones((4, 5, 4)))
    with pytest.raises(ValueError, match=r"mask \(5, 3\) .* \(6, 3, 5\)"):
        tn.attention(q, k, k, tn.ones((5, 3)))
    with pytest.raises(TypeError, match=r"mask must be bool .* not int64"):
        tn.attention(q, k, k, [1, 1, 1, 0, 0])
