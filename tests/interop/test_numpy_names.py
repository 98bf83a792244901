"""Every name of NumPy's is ours too, or the manual says why not; and what no table can test."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest
from support import DTYPES, ROOT, assert_matches, run_python

import tensorn as tn
from tensorn._numpy import HOMES

pytestmark = pytest.mark.once
PAGE = ROOT / "docs/numpy.md"
PAIRS = {
    "": (np, tn),
    "linalg.": (np.linalg, tn.linalg),
    "fft.": (np.fft, tn.fft),
    "random.": (np.random, tn.random),
    "random.Generator.": (np.random.default_rng(), tn.random.default_rng()),
    "ndarray.": (np.ndarray, tn.Tensor),
}


def public(owner):
    return [name for name in getattr(owner, "__all__", None) or dir(owner) if name[0] != "_"]


def section(title):
    if not PAGE.exists():
        pytest.skip("needs the manual")
    return PAGE.read_text().partition(f"## {title}\n")[2].partition("\n## ")[0]


def test_each_name_is_present_or_excused():
    rows = re.findall(r"^\| (`.*?) \| \w.* \|$", section("What is missing"), re.MULTILINE)
    excused = set(re.findall(r"`([\w.]+)`", " ".join(rows)))
    present = {
        prefix + name: hasattr(ours, name)
        for prefix, (theirs, ours) in PAIRS.items()
        for name in public(theirs)
    }
    assert len(present) > 550
    assert {name for name, is_there in present.items() if not is_there} - excused == set()
    assert {name for name in excused if present.get(name)} == set()


def test_the_manual_lists_what_numpy_computes():
    hosted = {name for name, home in HOMES.items() if home.endswith("hosted")}
    assert hosted - set(re.findall(r"`(\w+)`", section("Who computes"))) == set()


def test_each_option_is_taken():
    """NumPy's optional parameters, but for those that the manual excuses everywhere."""
    excused = set(re.findall(r"`(\w+)=`", section("What is missing")))
    lacking = []
    for prefix, (theirs, ours) in PAIRS.items():
        for name in public(theirs):
            functions = [getattr(owner, name, None) for owner in (theirs, ours)]
            if isinstance(functions[0], type) or name in ("load", "save", "show_config"):
                continue
            if getattr(functions[0], "signature", None):  # A product.
                continue
            try:
                wanted, taken = (inspect.signature(f).parameters for f in functions)
            except (TypeError, ValueError):
                continue
            if not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
                lacking += [
                    f"{prefix}{name}({key}=)"
                    for key, each in wanted.items()
                    if each.default is not each.empty
                    and each.kind is not each.POSITIONAL_ONLY
                    and key not in {*taken, *excused}
                ]
    assert not lacking, " ".join(lacking)


def test_an_alias_is_the_function_that_numpy_has_it_for():
    for name in (name for name, home in HOMES.items() if home.endswith("aliases")):
        theirs, ours = getattr(np, name), getattr(tn, name)
        if isinstance(theirs, type):
            assert ours == np.dtype(theirs)
        elif isinstance(theirs, np.ufunc):
            assert theirs is getattr(np, ours.__name__)


def test_importing_loads_none_of_them():
    code = "import sys, tensorn; print([name for name in sys.modules if '._numpy.' in name])"
    assert run_python(code) == "[]"


@pytest.mark.parametrize("name", [name for name in DTYPES if name != "tf32"])
def test_a_callable_dtype_is_still_a_dtype(name):
    ours = getattr(tn, name)
    dtype = np.dtype(name)
    assert ours == dtype == ours == name == tn.zeros(1, ours).dtype == np.zeros(1, ours).dtype
    assert ours != tn.tf32 and tn.tf32 != ours and not ours != dtype  # noqa: SIM202
    assert isinstance(ours, tn.dtype) and {ours: 1}[dtype] == {dtype: 1}[ours]
    assert (str(ours), repr(ours), f"{ours}") == (str(dtype), repr(dtype), f"{dtype}")
    assert (ours.name, ours.itemsize, ours.type) == (name, dtype.itemsize, dtype.type)
    assert pickle.loads(pickle.dumps(ours)) is copy.deepcopy(ours) is ours
    assert np.ones(1).astype(ours).dtype == np.result_type(ours) == tn.result_type(ours) == dtype
    assert tn.zeros(16, tn.uint8).view(ours).dtype == dtype
    assert (ours(1).dtype, ours(1).item()) == (dtype, 1) and isinstance(ours(1), ours)


def test_the_narrow_floats_are_known_by_name():
    code = "import tensorn as tn; print(tn.dtype('bfloat16'))"
    assert run_python(code) == "bfloat16"
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "tf32"):
        assert tn.dtype(name) is tn.dtype(getattr(tn, name)) is tn.zeros(1, name).dtype
        assert tn.promote_types(name, "f8") == np.float64 and tn.issubdtype(name, name)
        for kind in (np.floating, np.number, np.integer, np.complexfloating, np.float64):
            assert tn.issubdtype(tn.dtype(name), kind) == np.issubdtype(np.float16, kind)


def test_files_of_text_and_of_bare_elements(tmp_path):
    x = np.arange(6.0).reshape(2, 3)
    t, path = tn.asarray(x), tmp_path / "x.npz"
    tn.savetxt(path, t)
    assert np.loadtxt(path).tolist() == x.tolist()
    t.T.tofile(path)
    assert_matches(tn.fromfile(path, tn.float64), x.T.ravel())
    for save in (tn.savez, tn.savez_compressed):
        save(path, t, named=t[0])
        with np.load(path) as saved:
            assert (saved["arr_0"] == x).all() and (saved["named"] == x[0]).all()


def test_a_buffer_outlives_a_change_of_shape():
    t = tn.arange(6).reshape(2, 3)
    view, row = memoryview(t), t[1]
    for shape in [6, (3, 2), (1, 6)] * 3:
        t.shape = shape
    assert np.asarray(view).tolist() == [[0, 1, 2], [3, 4, 5]] and row.tolist() == [3, 4, 5]


def test_a_strided_view_stays_in_its_storage():
    for strides in [(1 << 20,), (-8,), (3,), (8, 8)]:
        with pytest.raises(ValueError):
            tn.lib.stride_tricks.as_strided(tn.ones(2), (2,), strides)


def test_a_repeating_view_does_not_become_writable():
    for t in (tn.broadcast_to(tn.ones(2), (2, 2)), tn.frombuffer(bytes(8))):
        with pytest.raises(ValueError, match="setflags"):
            t.flags.writeable = True


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("i0", tn.i0),
        ("polyfit", lambda x: np.polyfit(x, x, 1)),
        ("spacing", np.spacing),
        ("pad", lambda x: tn.pad(x, 1, "mean")),
        ("vectorize", tn.vectorize(abs)),
        ("histogram", lambda x: tn.histogram(x)[1]),
        ("numpy.linalg.eigvals", lambda x: np.linalg.eigvals(tn.diag(x))),
        ("numpy.add", lambda x: np.add(x, x, signature="dd->d")),
        ("numpy.lib._?scimath.*sqrt", np.emath.sqrt),
        ("as_strided", lambda x: tn.lib.stride_tricks.as_strided(x[:1], (3,))),
        ("var", lambda x: x.var(ddof=x[0])),
        ("vector_norm", lambda x: tn.linalg.vector_norm(x, ord=x[1])),
        ("shape", lambda x: setattr(x, "shape", (1, 3))),
    ],
)
def test_what_has_no_gradient_is_refused_by_name(name, f):
    with pytest.raises(TypeError, match=name):
        tn.grad(lambda x: f(x).sum())(tn.asarray([1.0, 2.0, 4.0]))


@pytest.mark.parametrize(
    ("f", "x", "gradient"),
    [
        (tn.nansum, [1, np.nan], [1, 0]),
        (tn.nanmean, [1, np.nan, 3], [0.5, 0, 0.5]),
        (tn.nanvar, [1, np.nan, 3], [-1, 0, 1]),
        (tn.nanstd, [2, np.nan, 2], [0, 0, 0]),
        (tn.nanmedian, [1, np.nan, 3], [0.5, 0, 0.5]),
        (lambda x: tn.nanquantile(x, 0.25), [1, np.nan, 3], [0.75, 0, 0.25]),
        (lambda x: tn.sinc(x).sum(), [0], [0]),
        (lambda x: tn.linalg.norm(x, 3), [0, 0], [0, 0]),
        (lambda x: tn.interp(x, [0, 1, 2], [0, 3, 4]).sum(), [-1, 0.5, 1.5, 3], [0, 3, 1, 0]),
        (lambda x: tn.interp(x, [0, 1, 2, 3], [0, 2, 4, 6]).sum(), [0.5, 1, 2], [2, 2, 2]),
    ],
)
def test_what_is_left_out_adds_no_nan_to_a_gradient(f, x, gradient):
    assert tn.grad(f)(tn.asarray(x, tn.float64)).tolist() == gradient


def test_every_function_can_be_pickled():
    for name in dir(tn):
        if callable(f := getattr(tn, name)) and not name.startswith("_"):
            assert pickle.loads(pickle.dumps(f)) == f, name


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "float64", "complex128"])
def test_a_scalar_is_an_instance_of_what_numpy_s_is(dtype):
    for name in (
        "generic",
        "number",
        "integer",
        "signedinteger",
        "unsignedinteger",
        "inexact",
        "floating",
        "complexfloating",
    ):
        kind, numpys = getattr(tn, name), getattr(np, name)
        assert kind == numpys and pickle.loads(pickle.dumps(kind)) is kind
        assert (
            np.issubdtype(dtype, kind) == tn.issubdtype(dtype, kind) == np.issubdtype(dtype, numpys)
        )
        for pick in (lambda x: x[0], lambda x: x[0, ...], lambda x: x):
            ours, theirs = (pick(xp.ones(1, dtype)) for xp in (tn, np))
            assert isinstance(ours, kind) == isinstance(theirs, kind) == isinstance(theirs, numpys)


def test_a_scalar_can_stand_for_a_number():
    assert pytest.approx(tn.sqrt(2.0)) == 2**0.5
    assert tn.float64(0.75).as_integer_ratio() == (3, 4)
    assert tn.float32(2).is_integer() and not tn.float64(2.5).is_integer()


def test_the_assertions_of_testing_take_tensors():
    t = tn.arange(3.0)
    tn.testing.assert_equal({"a": t, "b": t[1]}, {"a": np.arange(3), "b": 1})
    tn.testing.assert_almost_equal(t, t + 1e-9)
    with tn.testing.assert_raises(AssertionError):
        tn.testing.assert_equal(t, desired=t + 1)


def test_nditer_writes_to_a_tensor():
    t = tn.ones((2, 2))
    for each in (walk := tn.nditer(t, flags=["multi_index"], op_flags=["readwrite"])):
        each[...] = sum(walk.multi_index)
    assert t.tolist() == [[0, 1], [1, 2]]


def test_files_are_saved_and_loaded_with_numpy_s_spellings(tmp_path):
    tn.save(tmp_path / "one", tn.arange(3), allow_pickle=False)
    assert np.load(tmp_path / "one.npy").tolist() == [0, 1, 2]
    assert tn.load(tmp_path / "one.npy", mmap_mode="r", allow_pickle=True).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="never reach the file"):
        tn.load(tmp_path / "one.npy", mmap_mode="r+")
    np.savez(tmp_path / "two", a=[1], b=[2.0])
    with tn.load(tmp_path / "two.npz") as archive:
        assert archive.files == ["a", "b"] and archive["b"].tolist() == [2]


def test_a_range_without_a_dtype_does_not_wrap():
    with pytest.raises(OverflowError):
        tn.arange(0, 2**64, 2**62)


def test_numpy_is_not_left_to_sum_or_save_bfloat16(tmp_path):
    t = tn.ones(2000, "bfloat16")
    assert np.nanmean(t) == np.average(t) == tn.pad(t, 1, "mean")[0] == 1 and np.nansum(t) == 2000
    for savez in (tn.savez, tn.savez_compressed):
        with pytest.raises(TypeError, match="no bfloat16"):
            savez(tmp_path / "a.npz", a=t)
    assert not list(tmp_path.iterdir())
