"""Each distribution against SciPy's, and the methods' shapes, dtypes and errors against NumPy's."""

import collections
import inspect
import itertools

import numpy as np
import pytest
from scipy import stats
from support import DEVICE, host

import tensorn as tn

COUNT = 20_000 if DEVICE == "cpu" else 400
LEVEL = 1e-5
on_any_device = pytest.mark.any_device


@pytest.fixture
def ours(rng):
    return tn.random.default_rng(rng, device=DEVICE)


def fit(x, law):
    """The p-value of a chi-square test, in bins of about equal probability."""
    edges = np.unique(law.ppf(np.linspace(0, 1, 22)[1:-1]))
    expected = np.diff([0, *law.cdf(edges), 1]) * x.size
    seen = np.bincount(np.searchsorted(edges, x.ravel()), minlength=len(expected))
    assert not seen[expected == 0].any()
    return stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue


LAWS = [
    ("random", (), "uniform()"),
    ("uniform", (-2, 5), "uniform(-2, 7)"),
    ("standard_normal", (), "norm()"),
    ("normal", (3, 0.5), "norm(3, 0.5)"),
    ("standard_exponential", (), "expon()"),
    ("exponential", (4,), "expon(0, 4)"),
    ("integers", (-3, 11), "randint(-3, 11)"),
    ("integers", (0, 3 << 60), "uniform(0, 3.0 * 2**60)"),
    ("lognormal", (1, 0.5), "lognorm(0.5, 0, np.e)"),
    ("laplace", (1, 2), "laplace(1, 2)"),
    ("gumbel", (1, 2), "gumbel_r(1, 2)"),
    ("logistic", (1, 2), "logistic(1, 2)"),
    ("rayleigh", (2,), "rayleigh(0, 2)"),
    ("pareto", (3,), "lomax(3)"),
    ("power", (3,), "powerlaw(3)"),
    ("weibull", (1.5,), "weibull_min(1.5)"),
    ("standard_cauchy", (), "cauchy()"),
    ("triangular", (1, 2, 5), "triang(0.25, 1, 4)"),
    ("wald", (3, 2), "invgauss(1.5, 0, 2)"),
    *[("standard_gamma", (a,), f"gamma({a})") for a in (0.02, 0.9, 1, 3.5, 1e12)],
    ("gamma", (2, 3), "gamma(2, 0, 3)"),
    *[("beta", ab, f"beta{ab}") for ab in ((2, 5), (0.5, 0.5), (0.01, 0.2))],
    ("chisquare", (3,), "chi2(3)"),
    ("noncentral_chisquare", (0.5, 4), "ncx2(0.5, 4)"),
    ("f", (3, 8), "f(3, 8)"),
    ("noncentral_f", (3, 8, 2), "ncf(3, 8, 2)"),
    ("standard_t", (2.5,), "t(2.5)"),
    *[("poisson", (lam,), f"poisson({lam})") for lam in (0.3, 9.9, 10, 47.5, 1e6)],
    ("poisson", (1e15,), "norm(1e15, 1e15**0.5)"),
    *[("binomial", np_, f"binom{np_}") for np_ in ((1, 0.3), (20, 0.5), (30, 0.9), (1000, 0.97))],
    ("binomial", (10**12, 3e-12), "poisson(3)"),
    ("binomial", (10**14, 0.5), "norm(5e13, 5e6)"),
    ("negative_binomial", (3.5, 0.2), "nbinom(3.5, 0.2)"),
    ("geometric", (0.15,), "geom(0.15)"),
    ("vonmises", (0, 2), "vonmises(2)"),
    ("zipf", (2.5,), "zipf(2.5)"),
    ("logseries", (0.8,), "logser(0.8)"),
    ("hypergeometric", (30, 50, 20), "hypergeom(80, 30, 20)"),
]


@on_any_device
@pytest.mark.once
@pytest.mark.parametrize(("name", "parameters", "law"), LAWS)
def test_a_distribution_is_scipy_s_and_has_numpy_s_types(ours, rng, name, parameters, law):
    law, method, model = eval(f"stats.{law}"), getattr(ours, name), getattr(rng, name)
    x = host(method(*parameters, size=COUNT))
    assert fit(x, law) > LEVEL
    assert x.dtype == model(*parameters, size=1).dtype
    single = model(*parameters)
    assert type(method(*parameters)) is (tn.Tensor if name == "integers" else type(single))
    for size in ((), 0, (2, 0), [1, 3]):
        assert method(*parameters, size=size).shape == model(*parameters, size=size).shape
    for k, value in enumerate(parameters):  # As a column, against a size.
        spread = (*parameters[:k], [[value]] * 2, *parameters[k + 1 :])
        assert method(*spread).shape == (2, 1)
        x = host(method(*spread, size=(2, COUNT // 10)))
        assert x.shape == (2, COUNT // 10) and fit(x, law) > LEVEL
        with pytest.raises(ValueError):
            method(*spread, size=(3, 1))


@on_any_device
@pytest.mark.once
@pytest.mark.needs_gpu
def test_each_element_follows_its_own_parameters(ours):
    size = (COUNT // 4, 3)
    for name, law, rows in [
        ("gamma", lambda a, scale: stats.gamma(a, 0, scale), [[0.5, 0.5, 7], [1, 9, 2]]),
        ("binomial", stats.binom, [[5, 400, 400], [0.5, 0.5, 0.99]]),
        ("integers", stats.randint, [[0, -5, 2**40], [3, 2**30, 2**40 + 9]]),
    ]:
        x = host(getattr(ours, name)(*map(tn.asarray, rows), size))
        for column, *parameters in zip(x.T, *rows, strict=True):
            assert fit(column, law(*parameters)) > LEVEL


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_tails_of_the_normal_and_its_independence(ours, dtype):
    x = ours.standard_normal(4_000_000, dtype).numpy()
    edges = np.array([-np.inf, -4.5, -4, -3.5, -3, 3, 3.5, 4, 4.5, np.inf])
    far = x[abs(x) > 3]
    seen = np.histogram(far, edges)[0] + (edges[:-1] == -3) * (x.size - far.size)
    assert stats.chisquare(seen, np.diff(stats.norm.cdf(edges)) * x.size).pvalue > LEVEL
    x = x[:50_000].astype("d")
    assert stats.kstest(x, "norm").pvalue > LEVEL
    for a, b in ((x[1:], x[:-1]), (x[1:] ** 2, x[:-1] ** 2)):
        assert stats.pearsonr(a, b).pvalue > LEVEL


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("poisson", (10,), stats.poisson(10)),
        ("poisson", (25,), stats.poisson(25)),
        ("binomial", (20, 0.5), stats.binom(20, 0.5)),
        ("binomial", (200, 0.13), stats.binom(200, 0.13)),
    ],
)
def test_rejection_gives_every_count_its_probability(ours, name, parameters, law):
    low, high = law.ppf([1e-5, 1 - 1e-5]).astype(int)
    x = getattr(ours, name)(*parameters, 1_000_000).numpy().clip(low, high - 1)
    expected = np.diff([0, *law.cdf(np.arange(low, high - 1)), 1]) * x.size
    assert stats.chisquare(np.bincount(x - low), expected).pvalue > LEVEL


@on_any_device
@pytest.mark.needs_gpu
@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_reach_both_ends_of_a_dtype(ours, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = host(ours.integers(low, high + 1, COUNT, dtype))
    assert x.dtype == dtype and fit(x + 0.5, stats.uniform(float(low), high + 1.0 - low)) > LEVEL
    for bounds in ((low, low + 1), (high - 1, high)):
        for first in (bounds[0], np.array([bounds[0]], dtype)):
            assert {*ours.integers(first, bounds[1], 70, dtype, True).tolist()} == {*bounds}
    assert {*ours.integers(2, size=70, dtype=bool).view("uint8").tolist()} == {0, 1}


@pytest.mark.once
@pytest.mark.parametrize(
    "call",
    """normal(0, -1); normal(0, [1, -1]); normal([1, 2], [1, 2, 3]); normal(1j); normal(size=-1)
    normal(size=2.5); uniform(2, 1); uniform(0, np.inf); uniform([0], np.nan); exponential(-1)
    random(3, 'int32'); random(3, 'float16'); random(out=np.ones(3, 'f')); random(2, out=np.ones(3))
    random(out=np.frombuffer(bytes(8))); gamma(-1); gamma(1, -1); standard_gamma([-1]); beta(0, 1)
    chisquare(0); f(1, 0); standard_t(0); noncentral_chisquare(1, -1); poisson(-1); poisson(np.nan)
    poisson(1e19); poisson([np.inf]); binomial(-1, 0.5); binomial(3, 1.5); binomial(3, [np.nan])
    geometric(0); negative_binomial(0, 0.5); negative_binomial(1e18, 1e-9); pareto(0); weibull(-1)
    triangular(1, 0, 2); triangular(1, 1, 1); wald(0, 1); lognormal(0, -1); zipf(1); integers(0)
    integers(5, 5); integers(3, 2, endpoint=True); integers(300, dtype='uint8'); integers([2, 0])
    integers(-1, 3, dtype='uint8'); integers([0, 4], [5, 3]); integers(2**63 + 1); choice(2.5)
    integers(3, dtype=float); integers(3, dtype=bool); choice(0); choice([]); choice(3, 4, False)
    choice(2, p=[0.5, 0.6]); choice(2, p=[1.5, -0.5]); choice(2, p=[1]); choice(2, p=[np.nan, 1])
    choice(3, 2, False, [1, 0, 0]); shuffle((1, 2)); shuffle(np.ones(2), 1)
    shuffle(np.frombuffer(bytes(16))); permutation(2.5); permuted([1, 2], out=np.ones(3))
    dirichlet([1, -1]); dirichlet([[1]]); multinomial(3, [0.9, 0.9, 0]); multinomial(-1, [1])
    multinomial(3, []); multinomial(3, [-0.5, 0.5]); multivariate_normal([0], [1])
    multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid='raise')
    multivariate_normal([0], [[1]], method='qr')""".replace("\n    ", "; ").split("; "),
)
def test_what_numpy_refuses_is_refused_alike(ours, rng, call):
    with pytest.raises((TypeError, ValueError, OverflowError)) as theirs:
        eval(f"rng.{call}")
    with pytest.raises(theirs.type):
        eval(f"ours.{call}")


@pytest.mark.once
@pytest.mark.parametrize(
    "call",
    """normal(2, 0, 2); normal(0, np.nan, 2); uniform(3, 3); gamma(0, 1, 2); gamma(np.nan, 1, 2)
    gamma(np.inf); weibull(0, 2); poisson(0, 2); binomial(0, 0.5, 2); binomial(7, [0, 1])
    geometric(1, 2); negative_binomial(2, 1, 2); integers(4, 5, 2); integers(0, size=0)
    integers(1.0); noncentral_chisquare(1, np.nan); dirichlet([0, 1e-9]); dirichlet([0, 0])
    multinomial(5, [1]); multinomial([2, 3], [0, 1, 0]); multinomial(4, [[1, 0], [0, 0]], (3, 2))
    multinomial(5, [0.5, 0.5], 0); choice(1); choice([[4, 5]], (2, 1)); choice([[4], [5]], axis=1)
    choice([], 0); choice(3, 2, p=[0, 1, 0]); choice(['a']); choice([None], 2); permutation(0)
    choice(range(1)); choice((7,), 2); shuffle([]); permutation(np.int8(1)); random(np.int8(0))
    permutation(['a']); permuted([[1], [2]], axis=1); bytes(0)
    multivariate_normal([1, 2], np.zeros((2, 2)), 3)""".replace("\n    ", "; ").split("; "),
)
def test_what_is_certain_is_numpy_s(ours, rng, call):
    got, want = (np.asarray(eval(f"each.{call}", {"each": g, "np": np})) for g in (ours, rng))
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.once
def test_the_methods_have_numpy_s_signatures():
    for kind in ("Generator", "RandomState"):
        theirs, mine = getattr(np.random, kind)(np.random.PCG64()), getattr(tn.random, kind)()
        for name in (name for name in dir(theirs) if name[0] != "_"):
            if not callable(method := getattr(mine, name)) or name in ("rand", "randn"):
                continue
            try:
                wanted = inspect.signature(getattr(theirs, name)).parameters
            except ValueError:  # An older NumPy states none.
                continue
            taken = list(inspect.signature(method).parameters.values())[: len(wanted)]
            assert [(p.name, p.default) for p in taken] == [
                (p.name, p.default) for p in wanted.values()
            ]


@on_any_device
@pytest.mark.once
def test_out_is_filled_in_any_layout(ours):
    state, want = ours.bit_generator.state, ours.random((3, 5)).tolist()
    whole = tn.zeros(17, device=DEVICE)
    for out in (whole[1:16].view(3, 5), tn.empty((5, 3), device=DEVICE).T, np.empty((3, 5))):
        ours.bit_generator.state = state
        assert ours.random(out=out) is out and out.tolist() == want
    assert whole[::16].tolist() == [0, 0]
    assert ours.standard_gamma(2, out=whole) is whole and whole.all()


@on_any_device
@pytest.mark.once
@pytest.mark.needs_gpu
def test_vectors_have_their_marginals(ours):
    alpha, p = np.array([0.05, 2, 5]), np.array([0.1, 0.2, 0, 0.3, 0.4])
    for a in (alpha, alpha / 25):
        x = host(ours.dirichlet(a, COUNT))
        assert np.allclose(x.sum(1), 1) and fit(x[:, 1], stats.beta(a[1], a[0] + a[2])) > LEVEL
    x = host(ours.multinomial(60, p, COUNT))
    assert (x.sum(1) == 60).all() and not x[:, 2].any()
    assert all(fit(x[:, k], stats.binom(60, p[k])) > LEVEL for k in (0, 1, 3, 4))
    assert fit(x[:, 1] + x[:, 4], stats.binom(60, 0.6)) > LEVEL
    x = host(ours.multivariate_hypergeometric([30, 20, 30], 20, COUNT))
    assert fit(x[:, 0], stats.hypergeom(80, 30, 20)) > LEVEL


@on_any_device
@pytest.mark.once
@pytest.mark.needs_gpu
@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_any_direction_of_a_normal_vector_is_normal(ours, rng, method):
    root, mean = rng.standard_normal((3, 3)), rng.standard_normal(3)
    x = host(ours.multivariate_normal(mean, root @ root.T, COUNT, method=method))
    for v in rng.standard_normal((3, 3)):
        assert fit(x @ v, stats.norm(mean @ v, np.linalg.norm(v @ root))) > LEVEL


@pytest.mark.once
def test_every_order_is_as_likely(ours):
    def shuffled(x):
        ours.shuffle(x)
        return x

    for draw in (
        lambda: ours.permutation(3),
        lambda: ours.permutation([0, 1, 2]),
        lambda: ours.choice(3, 3, replace=False),
        lambda: ours.choice(3, 3, replace=False, p=[1 / 3] * 3),
        *(lambda f=f: shuffled(f([0, 1, 2])) for f in (list, bytearray, np.array, tn.asarray)),
    ):
        seen = collections.Counter(tuple(map(int, draw())) for _ in range(300))
        counts = [seen[each] for each in itertools.permutations(range(3))]
        assert sum(counts) == 300 and stats.chisquare(counts).pvalue > LEVEL


def test_a_short_permutation_sends_each_item_everywhere_alike(ours):
    places = np.stack([host(ours.permutation(40)) for _ in range(1000)])
    assert (np.sort(places) == np.arange(40)).all()
    counts = np.stack([(places == item).sum(0) for item in range(40)])
    assert 1e-4 < stats.chisquare(counts.ravel(), ddof=78).pvalue < 1 - 1e-4


@on_any_device
@pytest.mark.once
@pytest.mark.needs_gpu
def test_permutations_keep_what_they_move(ours):
    x = np.arange(600).reshape(200, 3)
    t = tn.asarray(x.copy(), device=DEVICE)
    lines = host(ours.permuted(t, axis=1))
    assert (np.sort(lines) == x).all() and fit(lines[:, 0] % 3, stats.randint(0, 3)) > LEVEL
    ours.shuffle(t.T, axis=1)
    assert t.tolist() != x.tolist() == sorted(t.tolist())
    assert ours.permuted(t, out=t) is t and sorted(t.ravel().tolist()) == list(range(600))
    order = host(ours.permutation(COUNT))
    assert (np.sort(order) == np.arange(COUNT)).all()
    assert stats.pearsonr(order, np.arange(COUNT)).pvalue > LEVEL


@pytest.mark.once
@pytest.mark.parametrize(("count", "wanted"), [(100, 20), (2000, 500), (2000, 900), (10**15, 500)])
def test_a_choice_without_replacement_differs_and_is_even(ours, count, wanted):
    x = host(ours.choice(count, wanted, replace=False))
    assert len(set(x)) == wanted and x.min() >= 0 and x.max() < count
    assert stats.kstest(x / count, "uniform").pvalue > LEVEL
    assert stats.pearsonr(x, np.arange(wanted)).pvalue > LEVEL


@on_any_device
@pytest.mark.once
@pytest.mark.needs_gpu
def test_a_choice_follows_p(ours):
    assert len(set(host(ours.choice(120, 30, replace=False)))) == 30
    law = stats.binom(7, 0.4)
    assert fit(host(ours.choice(np.arange(8), COUNT, p=law.pmf(np.arange(8)))), law) > LEVEL


def test_the_older_spellings():
    state = tn.random.RandomState(0)
    assert [type(x) for x in (state.rand(), state.randn(), state.randint(9))] == [float, float, int]
    assert (state.rand(2, 3).shape, state.randn(4).shape) == ((2, 3), (4,))
    assert {state.randint(-2, 1) for _ in range(60)} == {-2, -1, 0}
    assert {*state.random_integers(2, size=60).tolist()} == {1, 2}
    assert 1 < state.uniform(2, 1) <= 2 and 0 <= state.tomaxint() < 2**63


@on_any_device
@pytest.mark.once
@pytest.mark.needs_gpu
def test_a_location_and_a_scale_have_gradients_and_a_shape_has_none(ours):
    x, state = tn.asarray([1.0, 2.0], device=DEVICE), ours.bit_generator.state
    z = host(ours.standard_normal(2))
    for f in (lambda x: ours.normal(x, x).sum(), tn.checkpoint(lambda x: ours.normal(x, x).sum())):
        ours.bit_generator.state = state
        np.testing.assert_allclose(host(tn.grad(f)(x)), 1 + z)
    with pytest.raises(NotImplementedError, match="draw"):
        tn.grad(lambda x: ours.gamma(x).sum())(x)

    def overwritten(x):
        y = x * 3
        ours.random(out=y[:1])
        return y.sum()

    assert tn.grad(overwritten)(x).tolist() == [0, 3]
