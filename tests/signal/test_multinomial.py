"""multinomial draws with the odds that its weights give."""

import itertools
import os

import numpy as np
import pytest
from scipy.stats import chisquare
from support import DEVICE, FLOATS, host, rounded, tensor

import tensorn as tn

pytestmark = [pytest.mark.any_device, pytest.mark.once]
DRAWS = 20_000 if DEVICE == "cpu" else 600
WEIGHTS = np.array([[0, 1, 2, 0, 4, 0], [3, 0, 0, 1, 1, 2]], float)


def assert_drawn_by(indices, odds):
    counts = np.bincount(indices.ravel(), minlength=len(odds))
    assert not counts[odds == 0].any()
    assert chisquare(counts[odds > 0], odds[odds > 0] / odds.sum() * counts.sum()).pvalue > 1e-6


@pytest.mark.parametrize("dtype", [*FLOATS, "int32"] if DEVICE == "cpu" else ["float64"])
def test_with_replacement(dtype, rng):
    drawn = tn.multinomial(tensor(rounded(WEIGHTS, dtype), dtype), DRAWS, replacement=True, rng=rng)
    assert (drawn.shape, drawn.dtype, drawn.device.type) == ((2, DRAWS), np.int64, DEVICE)
    for indices, odds in zip(host(drawn), WEIGHTS, strict=True):
        assert_drawn_by(indices, odds)


@pytest.mark.parametrize("scale", [1, 5e-324, 4e307])
@pytest.mark.needs_gpu  # On the double it would mostly compile kernels that others test.
def test_without_replacement_each_draw_is_among_the_rest(scale, rng):
    w = WEIGHTS[1]
    weights = tensor(np.broadcast_to(w * scale, (DRAWS, 6)))
    assert_drawn_by(host(tn.multinomial(weights, 1, rng=rng)), w)
    first, second = host(tn.multinomial(weights, 2, rng=rng)).T
    pairs = itertools.product(range(6), repeat=2)
    odds = np.array([(i != j) * w[i] * w[j] / (w.sum() - w[i]) for i, j in pairs])
    assert_drawn_by(first * 6 + second, odds)


@pytest.mark.skipif(DEVICE != "cpu", reason="it adds nothing on a GPU")
def test_seeds_shapes_and_gradients():
    w = tn.ones((2, 3, 50))
    assert tn.multinomial(w, 5, rng=1).tolist() == tn.multinomial(w, 5, rng=1).tolist()
    assert tn.multinomial(w, 50).tolist() != tn.multinomial(w, 50).tolist()
    assert sorted(tn.multinomial([1, 0, 2, 3], 3).tolist()) == [0, 2, 3]
    assert (tn.multinomial(w, 0).shape, tn.multinomial(w[:0], 2).shape) == ((2, 3, 0), (0, 3, 2))
    g = tn.grad(lambda p: tn.log(p[tn.multinomial(p, 1)]).sum())(np.array([0, 4.0]))
    assert g.tolist() == [0, 0.25]


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU does not survive a fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_process_draws_numbers_of_its_own():
    def draw():
        return host(tn.multinomial(tn.ones(99), 20)).tobytes()

    draw()
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, draw())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == 160 and theirs != draw()


@pytest.mark.parametrize(
    ("weights", "n", "message"),
    [
        ([1, -1.0], 1, r"weights \(2,\) has a NaN, an infinity or a negative"),
        ([1, np.nan], 1, "has a NaN"),
        ([1, np.inf], 1, "has a NaN"),
        ([[1.0, 1], [0, 0]], 1, r"a row of weights \(2, 2\) is all 0"),
        ([1.0, 0, 1], 3, r"cannot draw 3 without replacement.* \(3,\) has only 2"),
        (1.0, 1, "no last axis"),
        ([], 1, "no last axis"),
        ([1.0], -1, "n must be at least 0"),
        ([1j], 1, "not defined for complex"),
    ],
)
def test_errors(weights, n, message):
    with pytest.raises((ValueError, TypeError), match=f"^multinomial: .*{message}"):
        tn.multinomial(tn.asarray(weights, device=DEVICE), n)
