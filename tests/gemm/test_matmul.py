"""matmul, linear and the algebra that is a product, against NumPy, on both back ends."""

import itertools
from collections.abc import Iterator

import numpy as np
import pytest
from on_device import tn
from product_support import ACTIVATIONS, assert_sums
from support import (
    BACKENDS,
    COMPLEX,
    DEVICE,
    DTYPES,
    INTEGERS,
    LOW,
    assert_matches,
    broadcastable_shape,
    described,
    few,
    host,
    memory_of,
    pick,
    precise,
    promoted,
    random_array,
    random_layout,
    random_values,
    rounded,
    tensor,
    written,
)

pytestmark = pytest.mark.any_device

# On both sides of the vector widths, the register tiles and the bounds between methods.
LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 25, 33, 64, 67, 130]
# (m, n, k) that take several blocks, tiles or threads in each method.
LARGE = [
    (150, 330, 600),
    (1100, 70, 40),
    (1, 4500, 70),
    (3, 300, 1100),
    (2300, 1, 65),
    (10, 77, 4200),
    (23, 200, 520),
    (13, 1301, 150),
    (700, 9, 131),
    (300, 7, 300),
    (70, 5000, 1),
    (131, 2100, 5),
    (3000, 3, 3),
    (4, 777, 5),
    (1, 1, 40_001),
    (2, 3, 70_001),
]


@pytest.fixture(params=BACKENDS, autouse=True)
def backend(request):
    with tn.backend(request.param):
        yield request.param


def check_matmul(a, b, first, second):
    dtype = promoted(first, second)
    # If both are broadcast along the sum, its terms are equal and their roundings do not cancel.
    equal_terms = a.strides[-1] == b.strides[max(b.ndim - 2, 0)] == 0
    roundings = max(16, min(a.shape[-1], 128)) if equal_terms else 16
    with described(a, b, first, second):
        got = tensor(a, first) @ tensor(b, second)
        assert_sums(got, np.matmul, (a, b), dtype, roundings=roundings)


def random_operands(rng, first, second):
    m, n, k = (pick(rng, LENGTHS) for _ in range(3))
    batch = pick(rng, [(), (), (), (3,), (2, 1, 3)])
    left = (k,) if rng.random() < 0.1 else (*broadcastable_shape(rng, batch), m, k)
    right = (k,) if rng.random() < 0.1 else (*broadcastable_shape(rng, batch), k, n)
    wraps = promoted(first, second) in INTEGERS
    return random_array(rng, left, first, wraps), random_array(rng, right, second, wraps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_matmul_on_random_shapes_and_strides(rng, dtype):
    for _ in few(range(150 if dtype in ("float32", "float64") else 25)):
        check_matmul(*random_operands(rng, dtype, dtype), dtype, dtype)


def test_matmul_promotes(rng):
    for first, second in few(itertools.product(DTYPES, DTYPES), 5):
        check_matmul(*random_operands(rng, first, second), first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [(dtype, dtype) for dtype in ("float32", "float64", "bfloat16", *COMPLEX, "int16")]
    + [("float32", "float16"), ("float8_e4m3fn", "float32"), ("complex64", "float32")],
)
def test_matmul_across_blocks_and_threads(rng, first, second):
    for m, n, k in few(LARGE):
        a, b = random_values(rng, (m, k), first), random_values(rng, (k, n), second)
        check_matmul(a, b, first, second)
        check_matmul(np.asarray(a, order=pick(rng, "CF")), np.asfortranarray(b), first, second)
        check_matmul(random_layout(rng, a), random_layout(rng, b), first, second)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", *COMPLEX])
def test_thin_products_in_each_order(rng, dtype):
    shapes = [(5, 7, 300), (2, 9, 1100), (3, 125, 70), (4, 256, 2100), (263, 5, 17), (101, 14, 40)]
    for m, n, k in few([*shapes, (47, 10, 64), (130, 20, 500), (32, 3, 40_000)]):
        a, b = random_values(rng, (m, k), dtype), random_values(rng, (k, n), dtype)
        for left, right in itertools.product("CF", "CF"):
            check_matmul(np.asarray(a, order=left), np.asarray(b, order=right), dtype, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", *COMPLEX])
def test_a_few_rows_times_a_row_major_matrix(rng, dtype):
    b = random_values(rng, (141, 599), dtype)
    for rows in few(range(2, 26)):
        check_matmul(random_values(rng, (rows, 141), dtype), b, dtype, dtype)
    check_matmul(random_values(rng, (4, 141), dtype), b[:, :512].copy(), dtype, dtype)


@pytest.mark.parametrize(
    ("first", "second"),
    [(dtype, dtype) for dtype in COMPLEX]
    + [("complex64", "float32"), ("float64", "complex128"), ("complex128", "complex64")],
)
def test_skinny_complex_products(rng, first, second):
    for rows, depth in few(itertools.product([1, 2, 3, 4, 8], [2, 5, 11, 14, 37, 2101])):
        a = random_values(rng, (rows, depth), first)
        b = random_values(rng, (depth, pick(rng, [3, 6, 23, 70, 301])), second)
        for order in "CF":
            check_matmul(a, np.asarray(b, order=order), first, second)
            check_matmul(np.asarray(b.T, order=order), a.T, second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [(dtype, dtype) for dtype in ["float32", "float64", "bfloat16", "int64", *COMPLEX]]
    + [("float32", "float16"), ("float16", "float32")],
)
def test_a_few_rows_times_deep_columns(rng, first, second):
    for rows, cols in few([(1, 32), (1, 75), (2, 33), (3, 38), (4, 67), (5, 40)]):
        depth = pick(rng, [4097, 8200, 9001])
        a, b = random_values(rng, (rows, depth), first), random_values(rng, (cols, depth), second)
        check_matmul(a, b.T, first, second)
        check_matmul(b[::-1], a[:, ::-1].T, second, first)


def test_a_few_rows_times_a_matrix_beyond_the_cache(rng):
    b = rng.integers(-3, 4, (1801, 4701), dtype=np.int8).astype(np.float32)
    for rows, matrix in few(itertools.product([1, 3, 7], [b, b.T, b.reshape(-1, 1567)[:, 1:]])):
        a = rng.integers(-3, 4, (rows, len(matrix))).astype(np.float32)
        assert_matches(tn.matmul(a, matrix), a @ matrix)
        got = tn.matmul(a.astype(np.int8), matrix.astype(np.int8), dtype="int32")
        assert_matches(got, (a @ matrix).astype(np.int32))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int32", "int64", *COMPLEX])
def test_stacks_of_shallow_products(rng, dtype):
    for k, n in few(itertools.product([2, 3, 4, 5], [1, 2, 3, 4, 8, 9, 16])):
        m, count = pick(rng, [1, 2, 3, 9]), pick(rng, [2, 7, 401])
        a, b = random_values(rng, (3, count, m, k), dtype), random_values(rng, (count, k, n), dtype)
        check_matmul(a, b, dtype, dtype)
        check_matmul(a[:, :1], b[::-1], dtype, dtype)
        check_matmul(random_layout(rng, a), random_layout(rng, b), dtype, dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_numbers_that_start_at_an_odd_part(rng, dtype):
    real = np.finfo(dtype).dtype
    a = rng.standard_normal(2 * 37 * 37 + 1).astype(real)[1:].view(dtype).reshape(37, 37)
    for left, right in itertools.product([a, a.T, a[:2], a[0]], [a, a.T, a[0]]):
        assert_sums(tn.matmul(left, right), np.matmul, (left, right), dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_dot_products_with_conjugates(rng, dtype):
    shapes = [(1,), (7,), (5, 3), (70, 3), (2, 3, 37), (900, 50), (8193,), (9, 8200), (600_011,)]
    for shape in few(shapes):
        a, b = (random_values(rng, shape, dtype) for _ in "ab")
        with described(a, b):
            assert_sums(tn.vecdot(tensor(a), tensor(b)), np.vecdot, (a, b), dtype)
            assert_sums(tn.vdot(tensor(a), tensor(b)), np.vdot, (a, b), dtype)
    with pytest.raises(ValueError, match=r"vdot: shapes \(2, 3\) and \(1,\)"):
        tn.vdot(tn.ones((2, 3), dtype), tn.ones(1, dtype))


@pytest.mark.parametrize("dtype", ["float32", "tf32", "float64"])
def test_dot_products_of_columns(rng, dtype):
    for k in few([300, 519, 1024, 5003, 70_001]):
        m = random_values(rng, (2, k, 5), dtype)
        check_matmul(m[0, :, 1], m[1, ::-1, 4], dtype, dtype)
        check_matmul(m[:, None, :, 0], m[:, :, 2, None], dtype, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64", "int8", "bool"])
def test_a_vector_weighs_many_short_rows(rng, dtype):
    for k, n in few([(256, 1023), (1031, 511), (9001, 61)]):
        v, m = random_values(rng, (k,), dtype), random_values(rng, (k, n + 1), dtype)[:, 1:]
        check_matmul(v, m, dtype, dtype)
        check_matmul(m[::-1].T, v, dtype, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_vector_weighs_each_of_many_short_rows(rng, dtype):
    for k in few(range(2, 50)):
        wide = random_values(rng, (pick(rng, [47, 260, 2051]), k + 1), dtype)
        wide[:, -1] = np.nan  # Between the rows.
        m, other = wide[:, :-1], pick(rng, [dtype, "float16"])
        v = random_array(rng, (k,), other)
        check_matmul(m, v, dtype, other)
        check_matmul(v, m[::-1].T, other, dtype)


def test_a_layer_of_short_rows_ends_once(rng):
    shapes = [(1, 700), (700, 300), (300,), (1, 300)]
    x, w, bias, r = operands = [random_values(rng, shape, "float32") for shape in shapes]
    total = tensor(r.copy())
    tn.linear(x, tensor(w).T, bias, activation="relu", residual=total, out=total)
    assert_sums(total, lambda x, w, bias, r: x @ w + bias + r, operands, "float32", "relu")


@pytest.mark.parametrize(("first", "second"), [("uint8", "float64"), ("bfloat16", "float32")])
def test_many_short_rows_of_another_dtype(rng, first, second):
    for n, k in few([(1, 3), (3, 3), (16, 16), (5, 1), (7, 13)]):
        a, b = random_values(rng, (2, 2501, k), first), random_values(rng, (k, n), second)
        check_matmul(a, b, first, second)
        check_matmul(random_layout(rng, a), random_layout(rng, b), first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [(dtype, dtype) for dtype in ("bfloat16", "int8", "bool", *COMPLEX)]
    + [("float16", "float64"), ("float32", "complex64")],
)
def test_stacks_of_tiny_products_in_other_dtypes(rng, first, second):
    for m, n, k in few([(3, 3, 3), (4, 1, 4), (1, 5, 2), (2, 3, 1), (16, 16, 16), (1, 1, 7)]):
        a, b = random_values(rng, (3, 401, m, k), first), random_values(rng, (401, k, n), second)
        check_matmul(a, b, first, second)
        check_matmul(random_layout(rng, a), random_layout(rng, b), first, second)


def test_matmul_agrees_with_nested_loops(rng):
    a, b = random_array(rng, (9, 20), "int32"), random_array(rng, (20, 18), "int32")
    want = [[sum(a[i, p] * b[p, j] for p in range(20)) for j in range(18)] for i in range(9)]
    for dtype in ("int64", "float32", "complex128"):
        assert_matches(tn.matmul(a.astype(dtype), b.astype(dtype)), want, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "complex128"])
def test_empty_products(dtype):
    shapes = [((2, 0), (0, 3)), ((0, 2), (2, 3)), ((0,), (0,)), ((0, 2, 3), (3, 4))]
    for left, right in [*shapes, ((3, 70, 0), (3, 0, 300))]:
        tn.full((3, 70, 300), 7, dtype=dtype)  # Leaves used memory in the pool.
        want = np.ones(left) @ np.ones(right)
        assert_matches(tn.ones(left, dtype=dtype) @ tn.ones(right, dtype=dtype), want, dtype)
    got = tn.linear(tn.ones((2, 0)), tn.ones((3, 0)), [-1.0, 2.0, 3.0], activation="relu")
    assert got.tolist() == [[0, 2, 3]] * 2


def test_strides_that_blas_cannot_take():
    m = tn.asarray([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    assert (m @ tn.broadcast_to(tn.asarray(2.0), (3,))).tolist() == [12, 30]
    assert (m[::-1, ::-1] @ tn.asarray([1.0, 10.0, 100.0])).tolist() == [456, 123]
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(60.0), 30)
    assert_matches(tn.matmul(windows, windows.T), windows.copy() @ windows.copy().T)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_nan_and_infinity_reach_their_own_rows_and_columns_only(rng, dtype):
    for m, n, k in [(3, 3, 3), (1, 70, 37), (70, 1, 37), (9, 70, 300), (40, 300, 1), (70, 70, 71)]:
        for order in "CF":
            a, b = (rng.integers(0, 3, shape).astype(float) for shape in ((m, k), (k, n)))
            a[rng.integers(m), rng.integers(k)] = pick(rng, [np.nan, np.inf])
            b[rng.integers(k), rng.integers(n)] = pick(rng, [np.nan, -np.inf])
            with described(m, n, k, order):
                want = (a[:, :, None] * b).sum(axis=1)
                got = tn.matmul(rounded(a, dtype), np.asarray(rounded(b, dtype), order=order))
                assert_matches(got, want, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_zero_times_nan_is_nan(dtype):
    shapes = [(1, 700, 1), (4, 300, 1), (300, 4, 1), (1, 70, 37), (70, 1, 37), (1, 1, 600)]
    for (m, n, k), order in itertools.product([*shapes, (3, 70, 5), (40, 50, 385)], "CF"):
        a, b = np.zeros((m, k), dtype, order), np.zeros((k, n), dtype, order)
        a[0, -1] = b[-1, -1] = np.nan
        with described(m, n, k, order):
            want = np.isnan((a[:, :, None] * b).sum(axis=1))
            assert_matches(tn.isnan(tn.matmul(a, b)), want)


@pytest.mark.parametrize("dtype", LOW)
def test_low_precision_is_summed_in_float32_and_rounded_once(rng, dtype):
    for m, n, k in [(1, 1, 3000), (1, 40, 700), (40, 1, 700), (30, 70, 701)]:
        a, b = (rounded(rng.integers(-1, 2, shape), dtype) for shape in ((m, k), (k, n)))
        want = precise(a) @ precise(b)
        left, right = tensor(a, dtype), tensor(b, dtype)
        assert_matches(left @ right, want, dtype)
        assert_matches(tn.matmul(left, right, dtype="float32"), want, "float32")
        assert_matches(tn.matmul(left, right, scale=0.25), want / 4, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_low_rank_products(rng, dtype):
    """Short rows are converted many at once, and x.T @ h is computed transposed."""
    for _ in few(range(60)):
        rank, side = int(rng.integers(1, 70)), pick(rng, [5, 19, 70, 300, 1024])
        shapes = (pick(rng, [30, 290]), side), (side, rank)
        x, w = (rng.integers(-2, 3, shape).astype(float) for shape in shapes)
        h = rng.integers(-2, 3, (len(x), rank)).astype(float)
        for a, b in [(x, w), (h, w.T), (x.T, h), (h.T, x)]:
            left, right = rounded(a, dtype), rounded(b, dtype)
            with described(left, right):
                assert_matches(tn.matmul(left, right), rounded(a @ b, dtype), dtype)


def test_bfloat16_products_keep_subnormals(rng):
    a, b = (rng.integers(-3, 4, (96, 96)).astype(float) for _ in "ab")
    for small, large in [(2.0**-133, 2.0**100), (2.0**-70, 2.0**-70)]:
        left, right = rounded(a * small, "bfloat16"), rounded(b * large, "bfloat16")
        want = a @ b * small * large
        assert_matches(tn.matmul(left, right, dtype="float32"), want, "float32")
        assert_matches(tn.matmul(right.T, left.T, dtype="float32"), want.T, "float32")


def test_dtype_and_scale(rng):
    a, b = (rng.integers(-128, 128, (20, 20), dtype=np.int8) for _ in "ab")
    want = a.astype(np.int64) @ b
    assert_matches(tn.matmul(a, b, dtype="int32"), want, "int32")
    assert_matches(tn.matmul(a, b, dtype="float32", scale=0.5), want / 2, "float32")
    assert_matches(tn.matmul(a > 0, b > 0, dtype="int64"), (a > 0).astype(np.int64) @ (b > 0))
    assert_matches(tn.matmul(a * 1j, b, scale=2), want * 2j)
    big = tn.full((8, 64), 100, dtype="float16")
    assert_matches(tn.matmul(big, big.T, scale=2**-10), np.full((8, 8), 625), "float16")


@pytest.mark.needs_gpu
def test_long_sums_do_not_stall():
    ones = tn.broadcast_to(tn.ones((), dtype="float32"), (2**25 + 2**12,))
    assert float(ones @ ones) == 2**25 + 2**12
    tenths = tn.full((2, 2**21), 0.1, dtype="float32")
    want = np.full((2, 2), 2**21 * float(np.float32(0.1)) ** 2)
    assert_matches(tenths @ tenths.T, want, "float32", rtol=2e-5)


@pytest.mark.needs_gpu
def test_long_sums_with_many_results(rng):
    a = np.broadcast_to(rng.integers(-2, 3, (257, 1)).astype(np.float32), (257, 33_000))
    b = np.broadcast_to(rng.integers(-2, 3, (260, 1)).astype(np.float32), (260, 33_000))
    bias = np.arange(260, dtype=np.float32)
    assert_matches(tn.linear(a, b, bias), 33_000 * np.outer(a[:, 0], b[:, 0]) + bias)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "complex128"])
def test_out_in_any_layout(rng, dtype):
    for _ in few(range(40)):
        a, b = random_operands(rng, dtype, dtype)
        out = random_layout(rng, np.ones(np.matmul(a, b).shape, dtype))
        target = tensor(out)
        with described(a, b, out):
            assert tn.matmul(a, b, out=target) is target
            assert_sums(target, np.matmul, (a, b), dtype)
            written(out, target)[...] = 0
            assert not memory_of(out).any()


@pytest.mark.parametrize(
    ("dtype", "value", "wider"),
    [
        ("int8", 100, "int32"),
        ("uint8", 200, "int64"),
        ("bool", 1, "int16"),
        ("int32", 1 << 20, "float32"),
        ("float16", 101, "float32"),
        ("bfloat16", 101, "float32"),
        ("float32", 2.0**100, "float64"),
        ("float32", 2.0**100, "complex128"),
    ],
)
def test_a_product_is_summed_in_the_dtype_of_a_wider_out(dtype, value, wider):
    a = tn.full((1, 63), value, dtype=dtype)
    image = a.reshape(1, 63, 1, 1)
    for product, shape in [
        (lambda out: tn.linear(a, a, out=out), (1, 1)),
        (lambda out: tn.matmul(a, a.T, out=out), (1, 1)),
        (lambda out: tn.gram(a, out=out), (1, 1)),
        (lambda out: tn.dot(a[0], a[0], out), ()),
        (lambda out: tn.vecdot(a, a, out=out), (1,)),
        (lambda out: tn.einsum("ij,kj->ik", a, a, out=out), (1, 1)),
        (lambda out: tn.conv2d(image, image, out=out), (1, 1, 1, 1)),
        (lambda out: tn.conv_transpose2d(image, a.reshape(63, 1, 1, 1), out=out), (1, 1, 1, 1)),
    ]:
        assert product(tn.empty(shape, dtype=wider)).item() == 63 * value * value


def test_out_may_be_an_operand(rng):
    a = rng.integers(-5, 6, (70, 70)).astype(float)
    t = tn.array(a)
    tn.matmul(t, t.T, out=t)
    assert_matches(t, a @ a.T)


def linear_cases(rng) -> Iterator[tuple[tuple[int, ...], int, int]]:
    yield from [((), 5, 7), ((2, 3), 70, 33), ((10,), 50, 384), ((100,), 300, 600)]
    for _ in range(4):
        yield (pick(rng, LENGTHS),), pick(rng, LENGTHS), pick(rng, LENGTHS)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear_with_each_activation(rng, activation):
    for leading, outputs, inputs in few(linear_cases(rng)):
        first, second = pick(rng, [("float32",) * 2, ("float64",) * 2, ("float32", "bfloat16")])
        x, w = (
            random_array(rng, (*leading, inputs), first),
            random_array(rng, (outputs, inputs), second),
        )
        bias = random_array(rng, (outputs,), second)
        with described(x, w, bias):
            got = tn.linear(x, w, bias, activation=activation)
            assert_sums(got, lambda x, w, b: x @ w.T + b, (x, w, bias), first, activation)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "tf32", *COMPLEX])
def test_linear_in_other_dtypes(rng, dtype):
    activation = None if dtype in COMPLEX else "relu"
    for leading, outputs, inputs in few(linear_cases(rng)):
        shapes = (*leading, inputs), (outputs, inputs), (outputs,)
        operands = [random_array(rng, shape, dtype) for shape in shapes]
        with described(*operands):
            got = tn.linear(*(tensor(x, dtype) for x in operands), activation=activation)
            assert_sums(got, lambda x, w, b: x @ w.T + b, operands, dtype, activation)


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_linear_with_a_residual_and_a_dtype(rng, activation):
    for leading, outputs, inputs in few(linear_cases(rng)):
        given, dtype = pick(
            rng, [("float32", None), ("bfloat16", "float32"), ("float32", "float16")]
        )
        spread = pick(rng, [(*leading, outputs), broadcastable_shape(rng, (*leading, outputs))])
        shapes = (*leading, inputs), (outputs, inputs), (outputs,), spread
        x, w, b, r = operands = [random_array(rng, shape, given) for shape in shapes]
        with described(*operands):
            got = tn.linear(x, w, b, activation=activation, residual=r, dtype=dtype)
            assert_sums(
                got, lambda x, w, b, r: x @ w.T + b + r, operands, dtype or given, activation
            )


def test_a_number_as_the_residual_widens_nothing():
    x = tensor(np.ones((2, 2), np.float32))
    for weight in (x, tn.pack(x)):
        assert_matches(tn.linear(x, weight, residual=0.5), np.full((2, 2), 2.5, np.float32))


def test_linear_may_write_over_its_residual(rng):
    x, w, r = (random_values(rng, shape, "float32") for shape in [(40, 700), (90, 700), (40, 90)])
    total = tensor(r.copy())
    tn.linear(x, w, residual=total, out=total)
    assert_sums(total, lambda x, w, r: x @ w.T + r, (x, w, r), "float32")


def test_fused_matmul_relu_keeps_nan(rng):
    a, b = random_values(rng, (30, 40), "float32"), random_values(rng, (40, 70), "float32")
    a[3, 5] = np.nan
    assert_sums(tn.fused_matmul_relu(a, b), np.matmul, (a, b), "float32", "relu")


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int32", "complex64"])
def test_algebra(rng, dtype):
    def check(function, oracle, *shapes):
        operands = [random_array(rng, shape, dtype) for shape in shapes]
        with described(function, *operands):
            assert_sums(function(*operands), oracle, operands, dtype)

    pairs = [((4099,), (4099,)), ((), (3,)), ((5, 3), (3,)), ((2, 5, 3), (3, 4))]
    for left, right in [*pairs, ((3,), (2, 3, 4)), ((2, 5, 3), (4, 1, 3, 6))]:
        check(tn.dot, np.dot, left, right)
    for left, right in [((3,), (4,)), ((40,), (700,)), ((2, 3), ()), ((0,), (3,))]:
        check(tn.outer, np.outer, left, right)
    for shape in [(3, 2), (40, 70), (129, 33), (333, 70)]:
        check(tn.gram, lambda x: x @ x.T, shape)
        check(tn.bilinear, lambda x, a, y: x @ a @ y, shape[:1], shape, shape[1:])
    check(tn.batched_matmul, np.matmul, (5, 7, 20), (5, 20, 33))
    check(lambda x: tn.matmul(x, x.mT), lambda x: x @ x.mT, (2, 140, 40))


def test_gram_is_exactly_symmetric(rng):
    got = host(tn.gram(random_values(rng, (300, 600), "float32")))
    assert (got == got.T).all()


@pytest.mark.cpu_only
def test_products_copy_no_whole_operand():
    weight = tn.ones((2048, 4096), dtype="bfloat16")
    pool = tn.default_pool(DEVICE)
    for rows in (1, 40):
        x = tn.ones((rows, 4096), dtype="float32")
        pool.purge()
        assert_matches(tn.linear(x, weight), np.full((rows, 2048), 4096), "float32")
        assert pool.stats().cached < weight.nbytes // 8 * tn.get_num_threads()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x(2, 3) @ x(4, 5), ValueError, r"matmul: a \(2, 3\) has 3 .* \(4, 5\) has 4"),
        (lambda x: x(2, 3, 3) @ x(4, 3, 3), ValueError, "matmul: the batch axes"),
        (lambda x: tn.matmul(x(), x(3)), ValueError, "at least one axis"),
        (lambda x: tn.matmul(x(2, 2), x(2, 2), out=x(3, 2)), ValueError, r"\(2, 2\).*\(3, 2\)"),
        (lambda x: tn.matmul(x(2), x(2), dtype="int32"), TypeError, "float64 cannot have dtype"),
        (lambda x: tn.matmul([1], [2], scale=0.5), TypeError, "int64 cannot be scaled"),
        (lambda x: tn.matmul(x(2), x(2), scale="2"), TypeError, "scale must be a real number"),
        (lambda x: tn.linear(x(2, 3), x(5, 4)), ValueError, r"x \(2, 3\) has 3 .* takes 4"),
        (lambda x: tn.linear(x(3), x(5, 3), residual=x(1, 5)), ValueError, r"\(1, 5\) .* \(5,\)"),
        (lambda x: tn.linear(x(3), x(5, 3), dtype="int32"), TypeError, "cannot have dtype int32"),
        (lambda x: tn.linear(x(2, 3), x(3)), ValueError, r"weight must be \(out, in\)"),
        (lambda x: tn.linear(x(3), x(5, 3), x(4)), ValueError, r"bias is \(4,\) .* gives 5"),
        (lambda x: tn.linear(x(3), x(5, 3), activation="swish"), ValueError, "'silu'.*'swish'"),
        (lambda x: tn.linear([1], [[2]], activation="gelu"), TypeError, "real floats, not int64"),
        (lambda x: tn.dot(x(3), x(4)), ValueError, r"dot: a \(3,\) has 3 .* has 4"),
        (lambda x: tn.dot(x(2, 3), x(2, 4, 5)), ValueError, r"dot: a \(2, 3\) has 3 .* has 4"),
        (lambda x: tn.gram(x(3)), ValueError, "gram: x must be a matrix"),
        (lambda x: tn.bilinear(x(2), x(3, 4), x(4)), ValueError, r"bilinear: .*\(2,\), \(3, 4\)"),
        (lambda x: tn.batched_matmul(x(2, 3, 3), x(3, 3)), ValueError, "batched_matmul"),
    ],
)
def test_bad_operands(call, error, words):
    with pytest.raises(error, match=words):
        call(lambda *shape: tn.ones(shape))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("rows", [1, 5, 40])
def test_every_fp8_code_is_read_exactly(dtype, rows):
    weights = np.zeros((256, 256), dtype)
    weights[np.diag_indices(256)] = np.arange(256, dtype=np.uint8).view(dtype)
    want = np.tile(weights.diagonal().astype(np.float32), (rows, 1))
    for w in (weights, weights.T):
        assert_matches(tn.ones((rows, 256), dtype="float32") @ tensor(w), want)
