"""einsum, tensordot and vecdot, against NumPy's plain nested loops."""

import functools
import itertools

import numpy as np
import pytest
from on_device import tn
from product_support import assert_sums
from support import (
    BACKENDS,
    DEVICE,
    DTYPES,
    assert_matches,
    broadcastable_shape,
    described,
    few,
    pick,
    promoted,
    random_array,
    random_layout,
    random_shape,
    random_values,
    run_python,
    tensor,
)

pytestmark = [pytest.mark.once, pytest.mark.any_device]


def random_spec(rng, count):
    """Subscripts and shapes, with diagonals, ellipses and broadcasting."""
    sizes = {label: pick(rng, (1, 2, 2, 3, 3, 4, 5, 9)) for label in "abcdEF"}
    if rng.random() < 0.05:
        sizes["a"] = 0
    under_dots = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    terms, shapes = [], []
    for _ in range(count):
        labels = rng.choice(list(sizes), rng.integers(5), replace=rng.random() < 0.3).tolist()
        own = {label: 1 if rng.random() < 0.1 else sizes[label] for label in labels}
        shape = [own[label] for label in labels]
        if rng.random() < 0.25:
            at = rng.integers(len(labels) + 1)
            shape[at:at] = broadcastable_shape(rng, under_dots)
            labels.insert(at, "...")
        terms.append("".join(labels))
        shapes.append(tuple(shape))
    spec = ",".join(terms)
    if rng.random() < 0.75:
        output = [label for label in sizes if label in spec and rng.random() < 0.5]
        spec += "->" + "".join(rng.permutation(output + ["..."] * ("..." in spec)))
    return spec, shapes


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_random_subscripts(rng, count):
    for _ in few(range(600 if count == 2 else 150), 3):
        spec, shapes = random_spec(rng, count)
        arrays = [random_array(rng, shape, "int64") for shape in shapes]
        optimize = pick(rng, (True, True, False, "greedy", "optimal"))
        with described(spec, optimize, *arrays):
            want = np.asarray(np.einsum(spec, *arrays))
            assert_matches(tn.einsum(spec, *map(tensor, arrays), optimize=optimize), want)
            out = tensor(random_layout(rng, np.full(want.shape, np.nan)))
            assert tn.einsum(spec, *map(tensor, arrays), out=out) is out
            assert_matches(out, want, "float64")


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(rng, dtype):
    for _ in few(range(40)):
        spec, shapes = random_spec(rng, rng.integers(1, 4))
        names = [pick(rng, DTYPES) if i == 1 and rng.random() < 0.3 else dtype for i in range(3)]
        names = names[: len(shapes)]
        arrays = [random_array(rng, *each) for each in zip(shapes, names, strict=True)]
        with described(spec, names, *arrays):
            got = tn.einsum(spec, *map(tensor, arrays, names))
            result = functools.reduce(promoted, names)
            assert_sums(got, functools.partial(np.einsum, spec), arrays, result)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "spec",
    ["bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "qbk,hbd->khqd", "qbh,khb->kq", "bl,bl->b", "lb,lb->b"],
)
def test_larger_operands(rng, spec, backend):
    sizes = {"b": 3, "h": 5, "q": 37, "k": 41, "d": 19, "l": 301}
    shapes = [[sizes[label] for label in term] for term in spec.split("->")[0].split(",")]
    for make in (random_values, random_array, random_array):
        arrays = [make(rng, tuple(shape), "float32") for shape in shapes]
        with tn.backend(backend):
            got = tn.einsum(spec, *map(tensor, arrays))
        assert_sums(got, functools.partial(np.einsum, spec), arrays, "float32")


def test_corners_of_the_language():
    m = tn.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert tn.einsum("ij,j->i", m, [10.0]).tolist() == [30, 70]
    assert tn.einsum("i...->i", m).tolist() == [3, 7]
    assert tn.einsum("ii", m).tolist() == 5
    assert tn.einsum("ii,i->i", m, m[0]).tolist() == [1, 8]
    assert tn.einsum("ba", m).tolist() == tn.einsum("aB", m).tolist() == m.T.tolist()
    assert tn.einsum("i,i,i", m[0], m[0], m[0]).tolist() == 9
    assert tn.einsum(" i j , -> j i ", m, 2.0).tolist() == [[2, 6], [4, 8]]
    assert tn.einsum(m, [0, 1], m, [1, 51], [51, 0]).tolist() == [[7, 15], [10, 22]]
    assert tn.einsum(m, [..., 0], m[0], [0]).tolist() == [5, 11]
    tn.einsum("ii->i", m)[...] = 0
    assert m.tolist() == [[0, 2], [3, 0]]


@pytest.mark.parametrize("spec", ["ij,jk->ik", "ij,jk->ki", "ij,ji->ij", "ij,kj,kl->li", "ij->ji"])
def test_out_may_be_an_operand(rng, spec):
    x = random_values(rng, (20, 20), "int32")
    t, count = tn.array(x), spec.count(",") + 1
    assert_matches(tn.einsum(spec, *[t] * count, out=t), np.einsum(spec, *[x] * count))


@pytest.mark.parametrize("spec", ["ij,kj->ik", "ij->i", "ij,ij->ij", "ij,kj,kl->il"])
@pytest.mark.parametrize("wide", ["int32", "float64"])
def test_a_wider_out_keeps_integers_from_wrapping(rng, spec, wide):
    for dtype in "bool", "int8", "uint8":
        operands = [rng.integers(0, 120, (4, 5)).astype(dtype)] * (spec.count(",") + 1)
        want = np.zeros(np.einsum(spec, *operands).shape, wide)
        got = tn.einsum(spec, *map(tn.array, operands), out=tn.array(want))
        assert_matches(got, np.einsum(spec, *operands, out=want))


def test_the_order_is_planned():
    v = tn.ones(200_000)  # From left to right, the first step would need 320 GB.
    assert tn.einsum("i,j,j->i", v, v, v)[7].item() == 200_000
    assert tn.einsum("i,j,i,j", v, v, v, v).item() == 200_000**2


def test_a_path_from_numpy(rng):
    arrays = [random_values(rng, (4, 4), "int64") for _ in range(4)]
    spec = "ab,bc,cd,de->ae"
    for path in (np.einsum_path(spec, *arrays)[0], [(1,), (3, 0, 1), (0, 1)], [(2, 3)]):
        assert_matches(tn.einsum(spec, *arrays, optimize=path), np.einsum(spec, *arrays))


@pytest.mark.cpu_only
def test_no_copy_of_operands_that_are_strided_matrices():
    pool, x = tn.default_pool(DEVICE), tn.ones((16, 16, 64, 64), dtype="float32")
    pool.purge()
    result = tn.einsum("bqhd,bkhd->bhqk", x, x)
    assert result.is_contiguous and pool.stats().cached < x.nbytes / 4


@pytest.mark.cpu_only
def test_the_planner_is_imported_late_and_signals_are_heard():
    code = """
        import signal, sys
        import tensorn as tn
        m = tn.eye(1500)  # All the products would take a hundred times the timer's wait.
        tn.einsum("ij,jk", m[:2, :2], m[:2, :2])
        print("opt_einsum" in sys.modules)
        out = tn.zeros_like(m)
        spec = ",".join(chr(97 + i) + chr(98 + i) for i in range(25)) + "->az"
        tn.einsum(spec, *[m[:2, :2]] * 25, optimize=False)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            tn.einsum(spec, *[m] * 25, out=out, optimize=False)
        except KeyboardInterrupt:
            print(out.sum().item())
    """
    assert run_python(code).split() == ["False", "0.0"]


@pytest.mark.parametrize(
    ("spec", "shapes", "message"),
    [
        ("ij,jk", [(2, 3), (4, 5)], r"'j' has size 3 in operand 0 \(2, 3\) but 4 in operand 1"),
        ("ii", [(1, 3)], "'i' has size 1 in operand 0 .* but 3 in operand 0"),
        ("...,...", [(2,), (3,)], "under '...' has size 2 .* but 3"),
        ("ij,jk", [(2, 2)], "for 2 operands, not 1"),
        ("i", [], "for 1 operands, not 0"),
        ("ij", [(2,)], "operand 0 has 1 axes but 'ij' names 2"),
        ("i", [(2, 2)], "operand 0 has 2 axes but 'i' names 1"),
        ("i->j", [(2,)], "'j' .* is in no operand"),
        ("i->ii", [(2,)], "repeats the label 'i'"),
        ("i1", [(2, 2)], "has '1'"),
        ("i->i->i", [(2,)], "has '-'"),
        ("...i...", [(2,)], r"has a '\.'"),
    ],
)
def test_bad_subscripts(spec, shapes, message):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        tn.einsum(spec, *map(tn.ones, shapes))


def test_bad_options():
    v = tn.ones(2)
    with pytest.raises(ValueError, match=r"einsum: the result has shape \(\)"):
        tn.einsum("i,i", v, v, out=v)
    with pytest.raises(TypeError, match="einsum: cannot write float64 into int64"):
        tn.einsum("i,i", v, v, out=tn.asarray(0))
    with pytest.raises(ValueError, match="does not fit 2 operands"):
        tn.einsum("i,i", v, v, optimize=[(0, 2)])
    with pytest.raises(ValueError, match="optimize can be"):
        tn.einsum("i,i", v, v, optimize="best")
    with pytest.raises(ValueError, match="from 0 to 51"):
        tn.einsum(v, [52])
    with pytest.raises(TypeError, match="give a string first"):
        tn.einsum(v, v)
    assert v.tolist() == [1, 1]


def test_tensordot(rng):
    for _ in few(range(300), 3):
        a = random_array(rng, random_shape(rng), pick(rng, ("int32", "float32", "complex128")))
        left = rng.permutation(a.ndim)[: rng.integers(a.ndim + 1)].tolist()
        sizes = [a.shape[axis] for axis in left] + rng.integers(1, 4, rng.integers(3)).tolist()
        order = rng.permutation(len(sizes))
        b = random_array(rng, tuple(sizes[i] for i in order), a.dtype.name)
        axes = left, (np.argsort(order)[: len(left)] - b.ndim).tolist()
        with described(a, b, axes):
            got = tn.tensordot(tensor(a), tensor(b), axes=axes)
            assert_sums(got, functools.partial(np.tensordot, axes=axes), (a, b), a.dtype.name)
    x = random_values(rng, (3, 3, 3), "int64")
    for axes in (0, 1, 2, 3, (0, -1)):
        assert_matches(tn.tensordot(x, x, axes), np.tensordot(x, x, axes))


def test_vecdot(rng):
    for dtype, _ in few(itertools.product(("int16", "float32", "complex64"), range(100))):
        shape = random_shape(rng)
        length, place = pick(rng, (0, 1, 3, 17, 200)), rng.integers(len(shape) + 1)
        a, b = (
            random_array(rng, (*broadcastable_shape(rng, shape[:place]), length, *rest), dtype)
            for rest in (shape[place:], [pick(rng, (1, n)) for n in shape[place:]])
        )
        axis = place - len(shape) - 1
        with described(a, b, axis):
            got = tn.vecdot(tensor(a), tensor(b), axis=axis)
            assert_sums(got, functools.partial(np.vecdot, axis=axis), (a, b), dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tn.tensordot(x(2, 3), x(1, 2), 1), "axis 1 of x1 .* size 3 but .* size 1"),
        (lambda x: tn.tensordot(x(2), x(2)), "cannot share 2 axes"),
        (lambda x: tn.tensordot(x(2, 2), x(2, 2), ([0, 1], [0])), "differ in length"),
        (lambda x: tn.tensordot(x(2, 2), x(2, 2), ([0, 0], [0, 1])), "tensordot"),
        (lambda x: tn.tensordot(x(*[1] * 20), x(*[1] * 20), 0), "40 axes"),
        (lambda x: tn.vecdot(x(3), x(1)), r"size 3 in x1 \(3,\) but 1 in x2"),
        (lambda x: tn.vecdot(x(2, 3), x(4, 3)), "size 2 in x1 .* but 4"),
        (lambda x: tn.vecdot(x(), x(3)), "vecdot"),
    ],
)
def test_bad_axes(call, message):
    with pytest.raises(ValueError, match=message):
        call(lambda *shape: tn.ones(shape))
