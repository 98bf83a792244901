"""Every row of the op table against its oracle, and the operators that spell them."""

import operator
import re

import numpy as np
import pytest
from numpy.random import Generator
from on_device import tn
from oracles import ORACLES, check, operands, ours, result_dtype
from support import (
    DEVICE,
    DTYPES,
    EDGE_SHAPES,
    LARGE_SHAPES,
    NUMPY_DTYPES,
    ROOT,
    Array,
    assert_matches,
    broadcastable_shape,
    described,
    few,
    host,
    may_share,
    memory_of,
    numpy_dtype,
    pick,
    random_array,
    random_layout,
    random_shape,
    random_values,
    rounded,
    tensor,
    written,
)

pytestmark = pytest.mark.any_device

BINARY = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "bitwise_invert"}
every_op = pytest.mark.parametrize("name", ORACLES)


def accepted_dtypes(name: str, among: list[str] = DTYPES) -> list[str]:
    return [dtype for dtype in among if result_dtype(name, [dtype] * ORACLES[name].arity)]


def run_and_check(name: str, arrays: list[Array], dtypes: list[str]) -> None:
    with described(dtypes, *arrays):
        tensors = list(map(tensor, arrays, dtypes))
        before = [x.tobytes() for x in arrays]
        if (dtype := result_dtype(name, dtypes)) is None:
            with pytest.raises(TypeError, match=name.removesuffix("_tanh")):
                ours(name)(*tensors)
            return
        got = ours(name)(*tensors)
        check(name, got, arrays, dtype)
        assert got.writable and not any(may_share(got, t) for t in tensors)
        assert [host(t).tobytes() for t in tensors] == before


@pytest.mark.cpu_only
def test_every_row_of_the_op_table_has_an_oracle() -> None:
    table = (ROOT / "ccore/include/tensorn/op_table.h").read_text()
    assert set(re.findall(r"^TN_OP\((\w+),", table, re.MULTILINE)) == set(ORACLES)


@every_op
def test_every_dtype(rng: Generator, name: str) -> None:
    arity = ORACLES[name].arity
    for dtype in few(DTYPES):
        dtypes = [dtype] * arity
        for shape in (pick(rng, EDGE_SHAPES), (int(rng.integers(130, 260)),)):
            run_and_check(name, operands(rng, name, [shape] * arity, dtypes, dense=True), dtypes)
        run_and_check(name, operands(rng, name, [random_shape(rng)] * arity, dtypes), dtypes)


@pytest.mark.parametrize("dtype", [name for name in NUMPY_DTYPES if "int" in name])
def test_division_by_one_integer(rng: Generator, dtype: str) -> None:
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    powers = [2**k + step for k in range(most.bit_length()) for step in (-1, 0, 1)]
    drawn = rng.integers(least, most, 75, dtype, endpoint=True).tolist()
    drawn += [v >> np.iinfo(dtype).bits // 2 for v in drawn]
    for y in {*powers, *drawn[:8], 3, 7, 10, most - 1, most, least}:
        multiples = [k * y + step for k in (1, -1, most // (y or 1)) for step in (-1, 0, 1)]
        x = np.array([v for v in (*drawn, *multiples, 0, least, most) if least <= v <= most], dtype)
        with np.errstate(all="ignore"), described(dtype, y):
            assert_matches(tensor(x, dtype) // y, x // y)
            assert_matches(tensor(x, dtype) % y, x % y)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int16"])
def test_division_by_a_power_of_two_is_exact(rng: Generator, dtype: str) -> None:
    x = np.frombuffer(rng.bytes(8000), dtype)  # Subnormals, infinite quotients and NaN too.
    scale = 14 if dtype == "float16" else 51
    for y in (1, True, 2, -4, 0.5, 256, 2.0**scale, -(2.0 ** (1 - scale)), 3, 0, np.inf, 2.0**-14):
        for part in (slice(None), slice(None, None, 2), slice(9)):
            with np.errstate(all="ignore"), described(dtype, y, part):
                t, want = tensor(x, dtype)[part], x[part] / y
                for got in (t / y, tn.fuse(lambda t, y: t / y)(t, y)):
                    np.testing.assert_array_equal(host(got), want, strict=True)


@pytest.mark.parametrize("name", [name for name in ORACLES if ORACLES[name].arity > 1])
def test_broadcasting_and_mixed_dtypes(rng: Generator, name: str) -> None:
    accepted = accepted_dtypes(name)
    for turn in few(range(60)):
        shape = random_shape(rng)
        shapes = [broadcastable_shape(rng, shape) for _ in range(ORACLES[name].arity)]
        dtypes = [pick(rng, accepted)] * len(shapes)
        if turn % 2:
            dtypes[rng.integers(len(shapes))] = pick(rng, DTYPES)
        arrays = operands(rng, name, shapes, dtypes)
        if turn % 5 == 0:
            arrays[0] = np.broadcast_to(arrays[0], shape)
        run_and_check(name, arrays, dtypes)


@every_op
def test_enough_elements_for_threads(rng: Generator, name: str) -> None:
    arity = ORACLES[name].arity
    dtypes = accepted_dtypes(name, ["float32", "int32"])[:1] * arity
    run_and_check(name, operands(rng, name, [(263, 401)] * arity, dtypes), dtypes)


@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_large_operands_in_any_layout(rng: Generator, shape: tuple[int, ...]) -> None:
    for dtypes in (["float32"] * 2, ["uint8"] * 2, ["bfloat16", "int8"], ["int16", "float64"]):
        other = shape if rng.random() < 0.6 else broadcastable_shape(rng, shape)
        arrays = [random_array(rng, shape, dtypes[0]), random_array(rng, other, dtypes[1])]
        run_and_check(pick(rng, ["subtract", "less"]), arrays, dtypes)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_operands_that_disagree_on_the_fast_axis(rng: Generator, dtype: str) -> None:
    for rows, columns in ((16, 16), (33, 70), (256, 512), (419, 301)):
        a = random_values(rng, (rows, columns), dtype)
        b = random_values(rng, (columns, rows), dtype).T
        for arrays in ([a, b], [b, a], [b, b], [a[::-1], b[:, ::-1]]):
            run_and_check("subtract", arrays, [dtype] * 2)
        assert_matches(tensor(b).contiguous(), b)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
def test_every_tail_length_leaves_its_neighbours_alone(rng: Generator, dtype: str) -> None:
    a, b = (random_values(rng, (140,), dtype) for _ in "ab")
    for n in few(range(131), 8):
        for name, result in (("subtract", dtype), ("less", "bool")):
            out = np.ones(140, result)
            whole = tensor(out)
            got = ours(name)(tensor(a)[1 : n + 1], tensor(b)[:n], out=whole[3 : n + 3])
            out = host(whole)
            with described(name, n):
                check(name, got, [a[1 : n + 1], b[:n]], result)
                assert (out[:3] == 1).all() and (out[n + 3 :] == 1).all()


@every_op
def test_out_receives_the_result_and_nothing_else_changes(rng: Generator, name: str) -> None:
    arity = ORACLES[name].arity
    for _ in few(range(4)):
        shape, dtypes = random_shape(rng), [pick(rng, accepted_dtypes(name))] * arity
        arrays = operands(rng, name, [broadcastable_shape(rng, shape) for _ in dtypes], dtypes)
        dtype = result_dtype(name, dtypes)
        memory = random_layout(rng, np.ones(shape, numpy_dtype(dtype)))
        out = tensor(memory, dtype)
        with described(dtypes, *arrays, memory):
            assert ours(name)(*map(tensor, arrays, dtypes), out=out) is out
            check(name, out, [np.broadcast_to(x, shape) for x in arrays], dtype)
            written(memory, out)[...] = 0
            assert not memory_of(memory).astype(bool).any()


def test_out_is_cast_by_the_same_kind_rule(rng: Generator) -> None:
    for source in few(NUMPY_DTYPES):
        a, b = (random_array(rng, (5, 19), source) for _ in "ab")
        for target in few(NUMPY_DTYPES):
            out = tn.ones((5, 19), dtype=target)
            with described(source, target):
                if np.can_cast(source, target, "same_kind"):
                    assert_matches(tn.maximum(a, b, out=out), np.maximum(a, b).astype(target))
                else:
                    with pytest.raises(TypeError, match=target):
                        tn.maximum(a, b, out=out)
                    assert_matches(out, np.ones((5, 19), target))


@pytest.mark.parametrize(("symbol", "name"), (BINARY | COMPARISONS | UNARY).items())
def test_operators(rng: Generator, symbol: str, name: str) -> None:
    apply, arity = getattr(operator, f"__{symbol}__"), ORACLES[name].arity
    for dtype in few(accepted_dtypes(name)):
        arrays = operands(rng, name, [random_shape(rng)] * arity, [dtype] * arity)
        tensors = [tensor(x, dtype) for x in arrays]
        spellings = [tensors]
        if arity == 2 and dtype != "tf32":
            spellings += [[arrays[0], tensors[1]], [tensors[0], arrays[1]]]
        for arguments in spellings:
            with described(dtype, *map(type, arguments), *arrays):
                check(name, apply(*arguments), arrays, result_dtype(name, [dtype] * arity))


@pytest.mark.parametrize(("symbol", "name"), (BINARY | COMPARISONS).items())
def test_operators_with_a_python_number(rng: Generator, symbol: str, name: str) -> None:
    apply = getattr(operator, f"__{symbol}__")
    for dtype in few(accepted_dtypes(name, DTYPES[1:])):
        numbers = [1, 2, 3] if "int" in dtype else [2, -1, 3, 0.5, -0.1, 1 / 3]
        for number in few(numbers):
            x = operands(rng, name, [random_shape(rng)] * 2, [dtype] * 2)[1]
            result = result_dtype(name, [dtype] * 2)
            held = rounded(number, dtype) if symbol in COMPARISONS else number
            with described(dtype, number, x):
                check(name, apply(tensor(x, dtype), number), [x, held], result)
                check(name, apply(number, tensor(x, dtype)), [held, x], result)


@pytest.mark.parametrize(("symbol", "name"), BINARY.items())
def test_in_place_operators(rng: Generator, symbol: str, name: str) -> None:
    forms = [getattr(operator, f"__i{symbol}__")]
    methods = {"add": "add_", "sub": "sub_", "mul": "mul_", "truediv": "div_"}
    if symbol in methods:
        forms.append(getattr(tn.Tensor, methods[symbol]))
    for dtype in few(accepted_dtypes(name)):
        for apply in forms:
            shape = random_shape(rng)
            a, b = operands(rng, name, [shape, broadcastable_shape(rng, shape)], [dtype] * 2)
            before, target = a.copy(), tensor(a, dtype)
            with described(apply, dtype, a, b):
                if result_dtype(name, [dtype] * 2) == dtype:
                    assert apply(target, tensor(b, dtype)) is target
                    check(name, target, [before, b], dtype)
                else:
                    with pytest.raises(TypeError):
                        apply(target, tensor(b, dtype))
                    assert_matches(target, before, dtype)


def test_in_place_operations_allocate_no_data() -> None:
    a, b = tn.ones((300, 300), dtype=tn.float32), tn.ones((300, 300), dtype=tn.int8).T
    before = tn.default_pool(DEVICE).stats()
    a.add_(b).mul_(3).sub_(a[0, 0].item() / 2).div_(b).add_(a)
    after = tn.default_pool(DEVICE).stats()
    assert (after.in_use, after.peak) == (before.in_use, before.peak)
    assert after.hits + after.misses <= before.hits + before.misses + 2  # Room for the numbers.
    assert_matches(a, np.full((300, 300), 6, np.float32))


def test_fill_zero_and_copy(rng: Generator) -> None:
    for dtype in few(DTYPES):
        shape = random_shape(rng)
        target = tensor(random_layout(rng, random_values(rng, shape, dtype)), dtype)
        source = random_array(rng, broadcastable_shape(rng, shape), dtype, extremes=True)
        with described(dtype, host(target), source):
            assert target.fill_(True) is target
            assert_matches(target, np.ones(shape), dtype)
            assert target.copy_(tensor(source, dtype)) is target
            assert_matches(target, np.broadcast_to(source, shape), dtype)
            assert target.zero_() is target
            assert_matches(target, np.zeros(shape), dtype)
            tensor(source, dtype).copy_to(target)
            assert_matches(target, np.broadcast_to(source, shape), dtype)


def test_lists_and_numpy_scalars_are_operands() -> None:
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for other in ([1, 2, 3], [[0.5], [1.5]], (1j, 2, 3), np.float64(0.1), np.int8(3), np.True_):
        with described(other):
            assert_matches(tensor(x) - other, x - other)
            assert_matches(other - tensor(x), other - x)


@pytest.mark.cpu_only
def test_no_operand_need_be_a_tensor() -> None:
    assert_matches(tn.add(1, 2.5), np.add(1, 2.5))
    assert_matches(tn.negative([1, 2]), np.negative([1, 2]))


def test_clip_with_either_bound_missing(rng: Generator) -> None:
    for dtype in ("int8", "uint16", "float32"):
        x = random_array(rng, (7, 9), dtype, extremes=True)
        for bounds in ((1, 5), (None, 5), (1, None), (None, None), (5, 1), (-1000, 10**6)):
            with described(dtype, bounds):
                assert_matches(tn.clip(tensor(x), *bounds), np.clip(x, *bounds))
                assert_matches(tensor(x).clip(*bounds), np.clip(x, *bounds))
        assert_matches(tn.clip(tensor(x), max=3), np.clip(x, max=3))


def test_where_with_python_numbers() -> None:
    mask, x = np.array([True, False, True]), np.array([1, 2, 3], np.float32)
    for choices in ((x, 0), (-np.inf, x), (1, 0), (1, 0.5), (x, 1j)):
        assert_matches(tn.where(tensor(mask), *choices), np.where(mask, *choices))


def test_activation_defaults_and_other_spellings() -> None:
    x = np.linspace(-3, 3, 13)
    assert_matches(tn.leaky_relu(x), np.where(x > 0, x, 0.01 * x))
    assert_matches(tn.elu(x), np.where(x > 0, x, np.expm1(x)), rtol=1e-15)
    assert_matches(tn.negate(x), -x)
    assert_matches(tn.power(x, 2), x * x)


def test_closeness(rng: Generator) -> None:
    a = random_array(rng, (40, 9), "float64", extremes=True)
    b = a * (1 + rng.choice([0, 1e-7, 1e-3], a.shape))
    for options in ({}, {"equal_nan": True}, {"rtol": 1e-2, "equal_nan": True}, {"atol": 1e-3}):
        assert_matches(tn.isclose(a, b, **options), np.isclose(a, b, **options))
        assert tn.allclose(a, b, **options) is np.allclose(a, b, **options)
    for x, y in ((a, a), ([1, 2], [1.0, 2.0]), ([1, 1], [1]), ([], [])):
        assert tn.array_equal(x, y) is np.array_equal(x, y)
