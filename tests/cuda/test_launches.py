"""Operations that take one launch where they could take several, and what makes that safe."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from routes import route
from support import assert_matches, host, precise, random_layout, random_values, tensor

import tensorn as tn


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "var", "std", "norm"])
@pytest.mark.parametrize(("shape", "axis"), [((70_001,), 0), ((2001, 12), 0), ((3, 20_000), 1)])
def test_blocks_meet_in_a_reduction(rng, name, shape, axis):
    x = random_values(rng, shape, "float32")
    want = (np.linalg.norm if name == "norm" else getattr(np, name))(precise(x), axis=axis)
    t = tensor(x)
    getattr(tn, name)(t, axis=axis)  # The stream gets its counters, and must have them back at 0.
    with route(launches=1):
        got = getattr(tn, name)(t, axis=axis)
    assert_matches(got, want, "int64" if name == "argmin" else "float32", rtol=2e-7)


def test_variance_in_one_pass_survives_an_offset_and_an_outlier(rng):
    x = (1e6 + random_values(rng, (2, 50_000), "float32")).astype(np.float32)
    x[1, 0] = -1e12
    assert_matches(tensor(x).var(axis=1), precise(x).var(axis=1), "float32", rtol=2e-7)
    assert tn.full(50_000, 0.1, "float32", device="cuda").var().item() == 0


def test_streams_and_graphs_have_their_own_counters():
    x = tn.ones(70_000, "float32", device="cuda")
    with tn.cuda.Graph() as graph:
        captured = x.sum()

    def work(_):
        with tn.cuda.Stream():
            sums = [x.sum() for _ in range(3)]
            graph.replay()
            return [s.item() for s in sums]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[70_000] * 3] * 3
    assert captured.item() == 70_000


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "complex64"])
def test_parts_are_joined_together(rng, dtype):
    parts = [random_values(rng, (3, n % 5, 8), dtype) for n in range(20)]
    tensors = [*map(tensor, parts)]
    with route(launches=1):
        got = tn.concat(tensors, axis=1)
    assert_matches(got, np.concatenate(parts, axis=1))
    parts = [random_layout(rng, random_values(rng, (3, 4, 5), dtype)) for _ in range(17)]
    tensors = [*map(tensor, parts)]
    with route(launches=2):
        got = tn.stack(tensors, axis=2)
    assert_matches(got, np.stack(parts, axis=2))


def test_rows_are_gathered_by_their_indices(rng):
    x, rows = random_values(rng, (9, 7, 16), "bfloat16"), np.array([6, -7, 3])
    t, good, bad = tensor(x), tensor(rows), tensor(rows + 1)
    with route(launches=1):
        got = t[:, good]
    assert_matches(got, x[:, rows])
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 1 with size 7"):
        t[:, bad].tolist()


def test_a_norm_reads_narrow_weights(rng):
    x, w = (random_values(rng, shape, "bfloat16") for shape in [(3, 64), (64,)])
    tensors = tensor(x), tensor(w)
    with route(launches=1):
        got = tn.rms_norm(*tensors, 0)
    x = precise(x)
    want = x / np.sqrt((x * x).mean(1, keepdims=True)) * precise(w)
    assert_matches(got, want, "bfloat16", rtol=2**-7)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("uint8", (2, 9000)),
        ("float16", (17_000,)),
        ("float32", (33_001,)),
        pytest.param("int64", (3, 70_001), marks=pytest.mark.needs_gpu),
        pytest.param("float32", (5_000_001,), marks=pytest.mark.needs_gpu),
        pytest.param("float64", (1_000_001,), marks=pytest.mark.needs_gpu),
    ],
    ids=str,
)
def test_long_lines_are_sorted_by_digits(rng, dtype, shape):
    x = random_values(rng, shape, dtype, extremes=True)
    t = tensor(x)
    with route(launches=1 + x.itemsize):
        order = tn.argsort(t)
    assert_matches(order, np.argsort(x, kind="stable"))
    # Reversed twice, so that equal elements keep their order. Their bits show it.
    want = np.sort(x[..., ::-1], kind="stable")[..., ::-1]
    assert host(tn.sort(t, descending=True)).tobytes() == want.tobytes()


def test_a_few_of_a_long_line_are_sifted_out(rng):
    x = rng.integers(0, 3000, (2, 25_000)).astype(np.float32)
    t = tensor(x)
    with route(launches=3):
        values, indices = tn.topk(t, 250)
    assert_matches(indices, np.argsort(-x, kind="stable")[:, :250])
    assert_matches(values, -np.sort(-x)[:, :250])


@pytest.mark.parametrize("function", [tn.rand, tn.randn])
def test_numbers_without_a_seed_are_drawn_on_the_gpu(function):
    with route(launches=2):
        first, second = (function((3, 5), device="cuda") for _ in "ab")
    assert not (first == second).any()
    assert_matches(function(9, device="cuda", rng=5), host(function(9, rng=5)))
