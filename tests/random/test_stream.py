"""The stream that docs/random.md defines, and generators: seeds, threads, pickles, forks."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DEVICE, assert_matches, host, run_python

import tensorn as tn

M32, M64 = 2**32 - 1, 2**64 - 1
KEY, STREAM = 0x0123456789ABCDEF, 0xFEDCBA9876543210


def at(key=KEY, stream=STREAM, position=0):
    rng = tn.random.default_rng(device=DEVICE)
    state = {"key": key, "stream": stream & M64, "position": position}
    rng.bit_generator.state = {"bit_generator": "Philox4x32-10", "state": state}
    return rng


def philox(low, high, key):
    """From the paper, in Python's integers."""
    x, k = [low & M32, low >> 32, high & M32, high >> 32 & M32], [key & M32, key >> 32]
    for _ in range(10):
        a, b = x[0] * 0xD2511F53, x[2] * 0xCD9E8D57
        x = [b >> 32 ^ x[1] ^ k[0], b & M32, a >> 32 ^ x[3] ^ k[1], a & M32]
        k = [k[0] + 0x9E3779B9 & M32, k[1] + 0xBB67AE85 & M32]
    return x


def word(series, position):
    if series % 2 == 0:
        return philox(position // 4, STREAM + series, KEY)[position % 4]
    low, high = philox(position // 2, STREAM + series, KEY)[position % 2 * 2 :][:2]
    return high << 32 | low


# Random123's kat_vectors: counter, key and result.
PUBLISHED = [
    ("00000000 " * 4, "00000000 " * 2, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


def joined(text):
    return sum(int(each, 16) << 32 * i for i, each in enumerate(text.split()))


@pytest.mark.parametrize(("counter", "key", "result"), PUBLISHED)
def test_the_reference_gives_the_published_words(counter, key, result):
    high, low = divmod(joined(counter), 2**64)
    assert philox(low, high, joined(key)) == [int(each, 16) for each in result.split()]


@pytest.mark.any_device
@pytest.mark.parametrize("count", [2, 70])
def test_the_kernels_give_the_published_words(count):
    """Positions reach only the first vector's counter. The reference stands in for the others."""
    got = at(0, -7).integers(2**64, size=count, dtype="uint64").tolist()
    assert got[1] << 64 | got[0] == joined(PUBLISHED[0][2])


@pytest.mark.any_device
@pytest.mark.parametrize("start", [0, 1, 6, 2**34 - 21, 2**63 - 999])
def test_uniform_bits_are_as_the_manual_defines(start):
    places = range(start, start + 150)
    singles = at(position=start).random(150, "float32")
    assert_matches(singles, np.array([(word(0, n) >> 8) / 2**24 for n in places]), "float32")
    want = np.array([(word(1, n) >> 11) / 2**53 for n in places])
    assert host(at(position=start).random(150)).tolist() == want.tolist()
    assert host(at(position=start).uniform(0.1, 0.4, 150)).tolist() == list(
        want * (0.4 - 0.1) + 0.1
    )


def bounded(count, position):
    if count <= 2**26:
        result, rest = divmod(word(6, position) * count, 2**32)
        if rest >= 2**32 % count:
            return result
    for series in range(7, 999, 8):
        result, rest = divmod(word(series, position) * count, 2**64)
        if rest >= 2**64 % count:
            return result


@pytest.mark.any_device
@pytest.mark.parametrize("count", [1, 10, 2**32 // 65 + 1, 2**26, 2**26 + 1, 2**63 + 1, 2**64])
def test_integers_are_as_the_manual_defines(count):
    want = [bounded(count, n) for n in range(3, 303)]
    assert at(position=3).integers(count, size=300, dtype="uint64").tolist() == want
    spans = tn.full(300, count - 1, "uint64", device=DEVICE)
    assert at(position=3).integers(0, spans, dtype="uint64", endpoint=True).tolist() == want


@pytest.mark.any_device
@pytest.mark.parametrize(("dtype", "bits"), [("float32", 32), ("float64", 64)])
def test_normals_and_exponentials_are_as_the_manual_defines(dtype, bits):
    def units(series, half):
        words = [word(series + bits // 64, n) for n in range(200)]
        return np.array([(each + half) / 2**bits for each in words])

    close = {"rtol": 0, "atol": 2e-5 if bits == 32 else 1e-13}
    got = at().standard_exponential(200, dtype)
    np.testing.assert_allclose(host(got), -np.log(units(4, 0.5)), **close)
    pairs = np.sqrt(-2 * np.log(units(2, 0.5)[::2])) * np.exp(2j * np.pi * units(2, 0)[1::2])
    np.testing.assert_allclose(host(at().standard_normal(200, dtype)), pairs.view("d"), **close)


@pytest.mark.any_device
def test_the_stream_of_a_seed_never_changes():
    rng = tn.random.default_rng(2025, device=DEVICE)
    key, stream = np.random.SeedSequence(2025).generate_state(2, "uint64").tolist()
    assert rng.bit_generator.state["state"] == {"key": key, "stream": stream, "position": 0}
    assert rng.random(2).tolist() == [0.7311580433494208, 0.08385723859984329]
    assert rng.random(2, "float32").tolist() == [0.7817758321762085, 0.3686882257461548]
    assert rng.integers(1000, size=4).tolist() == [248, 997, 729, 19]
    assert rng.bytes(5).hex() == "4a1002ffff"


CALLS = {
    "float32": lambda rng, size: rng.random(size, "float32"),
    "normal32": lambda rng, size: rng.standard_normal(size, "float32"),
    "normal": lambda rng, size: rng.normal(1, 2, size),
    "exponential": lambda rng, size: rng.exponential(3, size),
    "int8": lambda rng, size: rng.integers(-100, 100, size, "int8"),
    "int32": lambda rng, size: rng.integers(-(2**31), 2**30, size, "int32"),
    "gamma": lambda rng, size: rng.gamma(0.7, 2, size),
    "poisson": lambda rng, size: rng.poisson(30, size),
    "binomial": lambda rng, size: rng.binomial(9, 0.7, size),
}


@pytest.mark.parametrize("name", CALLS)
def test_pieces_single_draws_and_threads_change_no_bit(name):
    call, before = CALLS[name], tn.get_num_threads()
    try:
        tn.set_num_threads(1)
        whole = call(at(), 120_001).numpy()
        tn.set_num_threads(3)
        rng = at()
        pieces = [call(rng, size) for size in (1, 2, 0, 7, 9, 17, 33, 130, 515)]
        singles = [call(rng, None) for _ in range(21)]
        pieces += [np.array([float(each) for each in singles]), call(rng, 120_001 - 735)]
    finally:
        tn.set_num_threads(before)
    assert (np.concatenate([np.asarray(each) for each in pieces]) == whole).all()


@pytest.mark.any_device
@pytest.mark.not_cpu
@pytest.mark.parametrize("name", CALLS)
def test_a_gpu_draws_the_cpu_s_numbers(name):
    ours, theirs = (tn.random.default_rng(5, device=each) for each in (DEVICE, "cpu"))
    for size in (3, 101, (4, 8)):
        got, want = CALLS[name](ours, size), CALLS[name](theirs, size).numpy()
        tolerance = {"normal32": 2e-5, "normal": 1e-12, "exponential": 1e-12, "gamma": 1e-12}
        np.testing.assert_allclose(host(got), want, rtol=0, atol=tolerance.get(name, 0))


@pytest.mark.once
def test_threads_that_share_a_generator_get_each_number_once():
    rng = at()

    def work(size):
        return np.hstack([np.asarray(rng.random(size)) for _ in range(20)])

    with ThreadPoolExecutor(4) as pool:
        got = np.hstack(list(pool.map(work, [None, 17_001, 5, 17_002] * 2)))
    assert (np.sort(got) == np.sort(at().random(got.size).numpy())).all()


@pytest.mark.any_device
@pytest.mark.parametrize("kind", [tn.random.Generator, tn.random.RandomState])
def test_a_copy_resumes_and_children_differ(kind):
    rng = kind(3, device=DEVICE)
    rng.random(5), rng.spawn(1)
    twins = [pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng), rng]
    assert all(type(each) is kind and each.device == DEVICE for each in twins + rng.spawn(0))
    draws = [[g.random(3).tolist() for g in (each, *each.spawn(2))] for each in twins]
    assert draws[0] == draws[1] == draws[2] and len(set(np.ravel(draws[0]))) == 9


def test_seeds_of_every_kind():
    def first(seed):
        return tn.random.default_rng(seed).random()

    same = [7, np.int8(7), [7], tn.asarray(7), np.array([7]), np.random.SeedSequence(7)]
    assert len({first(each) for each in same}) == 1
    assert first(np.random.PCG64(7)) == first(np.random.default_rng(7)) != first(7)
    assert len({first(each) for each in (None, None, 0, 1, 2**200, np.random.RandomState(1))}) == 6
    rng = at()
    assert tn.random.default_rng(rng) is rng
    for seed, error in ((-1, ValueError), (1.5, TypeError), ("a", TypeError)):
        with pytest.raises(error, match="seed"):
            first(seed)
    for state in (np.random.default_rng().bit_generator.state, {}):
        with pytest.raises(ValueError, match="state"):
            rng.bit_generator.state = state


@pytest.mark.any_device
def test_seed_reaches_all_that_is_given_no_generator():
    x = tn.ones(40, device=DEVICE)

    def draws(rng):
        results = [tn.rand(3, device=DEVICE, rng=rng), tn.randn(3, device=DEVICE, rng=rng)]
        results += [tn.dropout(x, rng=rng), tn.dropout(x, rng=rng), tn.multinomial(x, 5, rng=rng)]
        return [host(each).tolist() for each in results]

    tn.random.seed(4)
    state = tn.random.get_state()
    first = draws(None)
    assert first == draws(tn.random.default_rng(4)) != draws(None) and first[2] != first[3]
    tn.random.set_state(state)
    assert tn.random.rand(3).tolist() == first[0]
    assert tn.randn(2, rng=at()).device == DEVICE
    tn.random.seed()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rand_and_randn_give_numpy_s_numbers_for_a_seed_and_never_a_scalar(dtype):
    for function, method in ((tn.rand, "random"), (tn.randn, "standard_normal")):
        want = getattr(np.random.default_rng(3), method)((2, 3), dtype)
        assert function((2, 3), dtype=dtype, rng=3).tolist() == want.tolist()
        alias = t = function(dtype=dtype)
        t += 1
        assert alias is t and t.shape == ()


@pytest.mark.once
def test_a_child_parts_from_its_parent_unless_that_was_seeded():
    code = """
import os, tensorn as tn
for seed in (None, 1):
    tn.random.seed(seed)
    tn.random.randn(200_000)
    source, sink = os.pipe()
    if not os.fork():
        os.write(sink, repr(tn.random.randn(200_000)[-1].item()).encode())
        os._exit(0)
    os.wait()
    print(float(os.read(source, 99)) == tn.random.randn(200_000)[-1].item(), end=" ")
"""
    assert run_python(code, PYTHONWARNINGS="ignore").split() == ["False", "True"]


@pytest.mark.once
def test_a_seed_may_have_tensors_among_its_numbers():
    seed, legacy = [tn.int64(1), 2], tn.random.RandomState()
    legacy.seed(seed)
    for rng in (tn.random.default_rng(seed), legacy):
        key = rng.bit_generator.state["state"]["key"]
        assert key == np.random.SeedSequence([1, 2]).generate_state(1, np.uint64)[0]


@pytest.mark.once
def test_integers_that_no_tensor_holds_can_be_chosen():
    assert tn.random.default_rng(0).choice([2**70]) == np.random.default_rng(0).choice([2**70])
