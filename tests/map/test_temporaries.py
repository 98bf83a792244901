"""An operator writes its result over an operand only if nobody can see that operand again."""

import ctypes
import functools
import itertools
import operator
import platform
import sys
import weakref

import numpy as np
import pytest

import tensorn as tn

pytestmark = pytest.mark.once
N = 1 << 17


def fresh():
    return tn.ones(N) * 2.0


@pytest.fixture(autouse=True)
def learnt():
    fresh()


def blocks_taken(f):
    before = tn.default_pool().stats()
    result = f()
    after = tn.default_pool().stats()
    return result, after.hits + after.misses - before.hits - before.misses


@pytest.mark.skipif(
    sys.version_info >= (3, 14) or platform.libc_ver()[0] != "glibc", reason="nothing is reused"
)
def test_an_expression_takes_one_block(rng):
    def f(a, b):
        return 1.5 - b / ((a + b) * a - 3) / 0.7

    x, y = rng.random((2, N))
    a, b = tn.array(x), tn.array(y)
    result, taken = blocks_taken(lambda: f(a, b))
    assert taken == 1
    for got, want in (result, f(x, y)), (a, x), (b, y):
        np.testing.assert_array_equal(got, want)


def test_holders_of_the_only_reference_keep_their_values():
    named, pair, listed = fresh(), (fresh(), 1.0), [fresh()]
    bound, method = functools.partial(operator.add, fresh()), fresh().__add__
    objects, pointed = np.empty(1, object), [fresh()]
    objects[0] = fresh()
    add = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    add = add(("PyNumber_Add", ctypes.pythonapi))
    for _ in range(2):
        results = [named + 1.0, operator.add(*pair), *itertools.starmap(operator.add, [pair])]
        results += [sum(listed, 1.0), bound(1.0), method(1.0), (objects + 1.0)[0]]
        results += [add(id(pointed[0]), 1.0)]
        assert [result[0].item() for result in results] == [3] * 8


@pytest.mark.parametrize(
    "share", [lambda t: t[:], np.asarray, memoryview, np.from_dlpack, lambda t: t.storage]
)
def test_shared_memory_is_not_reused(share):
    kept = []

    def shared():
        t = fresh()
        kept.append(share(t))
        return t

    result = shared() + 1.0
    if isinstance(kept[0], tn.Storage):
        kept[0] = tn.Tensor.from_storage(kept[0], "float64", (N,))
    assert (result[0], kept[0][0]) == (3, 2)


def test_a_result_has_nothing_of_its_operand():
    def marked(mark):
        t = fresh()
        mark(t)
        return t

    x, watched = np.ones(N), []
    assert (tn.asarray(x) + 1.0)[0] == 2 and x[0] == 1
    result = marked(lambda t: watched.append(weakref.ref(t))) + 1.0
    assert watched[0]() is None and result[0] == 3
    assert (marked(lambda t: setattr(t, "name", "x")) + 1.0).name is None
    assert (marked(lambda t: t.setflags(write=False)) + 1.0).writable
    assert (fresh() + tn.ones((2, 1))).shape == (2, N)
    assert (tn.ones(2 * N, "float32") + tn.ones(1)).dtype == (fresh() * 1j).real.dtype == "float64"


def test_transformations_see_new_results():
    def f(x):
        return (tn.exp(x) * x + 1.0).sum()

    assert tn.grad(f)(tn.zeros(N))[0] == 1 and tn.fuse(f)(tn.zeros(N)) == N
