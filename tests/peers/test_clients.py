"""Other libraries, working on tensors. Their results on NumPy arrays are the answers."""

import io

import cv2
import einops.array_api
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from scipy import integrate, interpolate, optimize, signal, sparse, stats
from sklearn import cluster, linear_model, metrics, model_selection, preprocessing
from support import DTYPES, assert_matches, random_values, run_python, widened

import tensorn as tn

pytestmark = pytest.mark.once

# SciPy reads its switch when it is imported, so these run in an interpreter of their own.
ARRAY_API_PROGRAM = """
import os, warnings
os.environ["SCIPY_ARRAY_API"] = "1"
warnings.simplefilter("ignore")
import numpy as np, tensorn as tn
{imports}
rng = np.random.default_rng(0)
labels = np.arange(90) % 3
data = rng.standard_normal((90, 5)) * [1, 2, 3, 4, 5] + labels[:, None]
for code in {cases!r}:
    try:
        want = eval(code, globals(), dict(x=data.copy(), y=labels))
        got = eval(code, globals(), dict(x=tn.Tensor(data), y=tn.Tensor(labels)))
        assert type(got) is (tn.Tensor if np.ndim(want) else type(got)), type(got)
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-6, atol=1e-8)
    except Exception as error:
        error.add_note(code)
        raise
"""


def test_scikit_learn():
    imports = """
import sklearn
from sklearn import metrics, preprocessing
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
sklearn.set_config(array_api_dispatch=True)
"""
    cases = [
        "PCA(3, svd_solver='full').fit_transform(x)",
        "PCA(3, svd_solver='covariance_eigh', whiten=True).fit(x).transform(x)",
        "PCA(2, svd_solver='randomized', power_iteration_normalizer='QR', random_state=0)"
        ".fit(x).components_",
        "PCA(2, svd_solver='full').fit(x).score_samples(x)",
        "LDA().fit(x, y).predict_proba(x)",
        "LDA().fit(x, y).predict(x)",
        "Ridge(solver='svd').fit(x, x[:, 0] - y).predict(x)",
        "Ridge(solver='svd').fit(x, x[:, 0] - y).score(x, x[:, 0])",
        "preprocessing.StandardScaler().fit_transform(x)",
        "preprocessing.MinMaxScaler().fit_transform(x)",
        "metrics.pairwise.rbf_kernel(x)",
        "metrics.f1_score(y, y[::-1], average=None)",
        "train_test_split(x, random_state=0)[1]",
    ]
    run_python(ARRAY_API_PROGRAM.format(imports=imports, cases=cases))


def plain_calls(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def on_both(rng, code):
    """The result from tensors, and from arrays. `y` has labels, and `u` a permutation."""
    x = rng.standard_normal((30, 3))
    arrays = {"x": x, "v": x @ [1, 2, 3], "y": np.arange(30) % 3, "u": rng.permutation(30)}
    libraries = (cluster, linear_model, metrics, model_selection, preprocessing)
    libraries += (integrate, interpolate, optimize, signal, sparse, stats)
    names = {"np": np, "pd": pd, **{each.__name__.split(".")[1]: each for each in libraries}}
    for make in (tn.array, np.array):
        frame = pd.DataFrame(x, columns=["a", "b", "c"], copy=True)
        yield eval(code, {**names, "df": frame, **{key: make(a) for key, a in arrays.items()}})


@pytest.mark.parametrize(
    "code",
    plain_calls("""
    pd.Series(v, index=u); pd.DataFrame(x); pd.DataFrame({"a": v, "b": y}); df.assign(d=v)
    df.a + v; v + df.a; df * x[0]; df.a * v[0]; df @ x.T; df.a > v; df.iloc[u]; df.loc[u]
    df.a.where(y > 0); df.mask(x > 0); df.a.isin(x[:5, 0]); df.reindex(u); df.a.repeat(y)
    pd.Series(pd.qcut(v, 2)); pd.get_dummies(y); pd.crosstab(y, v > 0); df.a.fillna(v[0])
    df[v > 0]; df.loc[v > 0, "a"]; df.iloc[v > 0]; df.a.iloc[y == 1]; df.iloc[:, x[0] > 0]
    df.iloc[v > 0, 0]; pd.Series(df.index[v > 0]); pd.Series(pd.unique(y))
    df[x > 0]; df.where(df > 0, -x); df[["a"]].where(df[["a"]] > 0, x[:, 1:2])
    """),
)
def test_pandas(rng, code):
    got, want = on_both(rng, code)
    is_frame = isinstance(want, pd.DataFrame)
    (pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal)(got, want)


def test_pandas_assigns_through_a_mask():
    mask = np.array([False, False, True, True])
    frames = [pd.DataFrame(np.ones((4, 2)), columns=["a", "b"]) for _ in range(2)]
    for df, key in zip(frames, (tn.array(mask), mask), strict=True):
        df.loc[key] = 2.0
        df.loc[~key, "b"] = 3.0
    pd.testing.assert_frame_equal(*frames)


@pytest.mark.parametrize(
    "code",
    plain_calls("""
    xp.log(abs(s)); xp.add(s, df.b); xp.maximum(v, s); xp.exp(df); xp.cbrt(s); xp.sinc(v) * s
    xp.mean(s); xp.sum(s); xp.max(s); xp.argmax(s); xp.std(s, ddof=1); xp.var(s); xp.any(s > 9)
    xp.mean(df, 0); xp.sum(df, axis=1); xp.cumsum(df); xp.cumprod(s); xp.clip(s, 0, v.max())
    xp.round(s, 1); xp.isnan(s); xp.modf(s)[0]; xp.sqrt(df.b**2, dtype="float32"); xp.rint(s)
    df.assign(d=xp.tanh(s)); xp.logaddexp2(s, 1); xp.nanmean(s); xp.median(df.b)
    df.assign(c=1, d="x").select_dtypes(xp.number); df.assign(c=1).select_dtypes(xp.integer)
    """),
)
def test_a_series_keeps_its_labels_and_skips_what_is_missing(rng, code):
    df = pd.DataFrame(rng.standard_normal((9, 2)), rng.permutation(9), ["a", "b"])
    df.iloc[2, 0] = np.nan
    names = {"df": df, "s": df.a.sort_values()}
    got, want = (eval(code, {**names, "xp": xp, "v": xp.linspace(0, 1, 9)}) for xp in (tn, np))
    if isinstance(want, pd.DataFrame | pd.Series):
        pd.testing.assert_frame_equal(pd.DataFrame(got), pd.DataFrame(want))
    else:
        assert got == pytest.approx(want)


def test_a_series_is_a_constant_beside_what_is_differentiated():
    s = pd.Series([1.0, 2.0], index=[1, 0])
    for f in (
        lambda w: tn.multiply(w, s),
        lambda w: w * s,
        lambda w: s * w,
        lambda w: (w != s * 0) * (w @ s) / 2,
    ):
        assert tn.grad(lambda w, f=f: f(w).sum())(tn.ones(2)).tolist() == [1, 2]


def test_a_missing_integer_is_not_taken_for_a_number():
    s = pd.Series([2**60 + 1, None], dtype="Int64")
    for convert in (
        lambda: tn.asarray(s, "int64"),
        lambda: tn.zeros(2, "int64").__setitem__(..., s),
    ):
        with pytest.raises(ValueError):
            convert()
    assert tn.asarray(pd.Series([1e30, np.nan]), "int32").tolist() == [2**31 - 1, 0]
    assert tn.asarray(s[:1], "int64").tolist() == [2**60 + 1]


def test_a_series_is_added_in_place():
    t = same = tn.ones(2)
    t += tn.square(pd.Series([1.0, 2.0], index=[1, 0]))
    assert t is same and t.tolist() == [2, 5]


@pytest.mark.parametrize("seed", [7, np.int64(7), 2**70, [1, 2]])
def test_seed_makes_other_libraries_repeat_their_draws(seed):
    def draw(random):
        random.seed(seed)
        return model_selection.train_test_split(range(50))

    assert draw(tn.random) == draw(tn.random if seed == 2**70 else np.random)


@pytest.mark.parametrize(
    "code",
    plain_calls("""
    linear_model.Ridge().fit(x, v, sample_weight=abs(v)).coef_; metrics.roc_auc_score(y > 0, v)
    linear_model.LogisticRegression().fit(x, y).predict_proba(x); metrics.confusion_matrix(y, u % 3)
    cluster.KMeans(2, init=x[:2], n_init=1).fit_predict(x); metrics.silhouette_score(x, y)
    model_selection.train_test_split(x, y, random_state=0, stratify=y)[1]
    model_selection.cross_val_score(linear_model.Ridge(), x, v, cv=2)
    preprocessing.LabelBinarizer().fit_transform(y); preprocessing.RobustScaler().fit_transform(x)
    """),
)
def test_scikit_learn_without_the_array_api(rng, code):
    np.testing.assert_allclose(*on_both(rng, code), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "code",
    plain_calls("""
    optimize.minimize(lambda p: (((x[0] - p) ** 2).sum(), 2 * (p - x[0])), x[1], jac=True).x
    optimize.minimize(lambda p: ((d := p - x[0]) @ d, 2 * d), x[1], (), "L-BFGS-B", True).x
    optimize.least_squares(lambda p: x @ p - v, x[0]).x; optimize.root(lambda p: p - x[0], x[1]).x
    optimize.curve_fit(lambda t, a: a * t, x[:, 0], v)[0]; optimize.nnls(x, v)[0]
    integrate.solve_ivp(lambda t, p: x[0] * p, (0, 1), x[1]).y[:, -1]; integrate.simpson(v)
    interpolate.CubicSpline(np.sort(u), v)(abs(v)); interpolate.interp1d(u, v)(abs(v))
    interpolate.splev(abs(v), interpolate.splrep(np.sort(u), v)); signal.find_peaks(v)[0]
    signal.lfilter(x[0], 1, v); signal.savgol_filter(v, 5, 2); signal.welch(v, nperseg=8)[1]
    stats.linregress(u, v).slope; stats.gaussian_kde(v)(x[0]); stats.norm.fit(v); stats.zscore(x)
    """),
)
def test_scipy_without_the_array_api(rng, code):
    np.testing.assert_allclose(*on_both(rng, code), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", ["csr_array", "coo_matrix"])
@pytest.mark.parametrize(
    "code",
    plain_calls("""
    A + x; x + A; x - A; A - x; A / v[0]; v[0] * A; A * x[0]; A / x; A > x; x <= A
    A > v[0]; A @ x[0]; v @ A; x == A
    """),
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arithmetic_with_a_sparse_matrix(rng, code, kind):
    got, want = on_both(rng, code.replace("A", f"sparse.{kind}(df.values.clip(0))"))
    assert sparse.issparse(got) == sparse.issparse(want)
    np.testing.assert_array_equal(*(m.toarray() if sparse.issparse(m) else m for m in (got, want)))


def test_scipy():
    imports = "from scipy import cluster, fft, integrate, ndimage, signal, special, stats"
    cases = [
        "special.softmax(x, axis=1)",
        "special.logsumexp(x, axis=0)",
        "special.erf(x)",
        "stats.zscore(x)",
        "stats.skew(x)",
        "stats.ttest_ind(x, x**2).pvalue",
        "stats.pearsonr(x, x**3, axis=0).statistic",
        "stats.rankdata(y)",
        "fft.irfft(fft.rfft(x, axis=0)[:9], axis=0)",
        "fft.dct(x)",
        "cluster.vq.whiten(x)",
        "integrate.trapezoid(x)",
        "signal.fftconvolve(x, x[:3])",
        "ndimage.gaussian_filter(x, 1)",
    ]
    run_python(ARRAY_API_PROGRAM.format(imports=imports, cases=cases))


def test_einops(rng):
    x = rng.standard_normal((2, 4, 6))
    for call in (
        lambda a: einops.array_api.rearrange(a, "b h (w k) -> (b k) w h", k=2),
        lambda a: einops.array_api.rearrange([a, a], "n b h w -> b (n h) w"),
        lambda a: einops.array_api.reduce(a, "b (h k) w -> h w", "mean", k=2),
        lambda a: einops.array_api.repeat(a, "b h w -> b h (w 3) 2"),
        lambda a: einops.array_api.pack([a, a[:, 0]], "b * w")[0],
    ):
        assert_matches(call(tn.asarray(x)), call(x), rtol=1e-14)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "tf32"])
def test_pytorch_shares_memory_both_ways(rng, dtype):
    x = random_values(rng, (4, 6), dtype)
    t = tn.asarray(x)[1:, ::2].T
    theirs = torch.from_dlpack(t)
    assert (theirs.dtype, theirs.data_ptr()) == (getattr(torch, dtype), x[1:].ctypes.data)
    assert theirs.tolist() == widened(x)[1:, ::2].T.tolist()
    back = tn.from_dlpack(theirs)
    assert_matches(back, x[1:, ::2].T)
    assert back.numpy().ctypes.data == theirs.data_ptr() and back.writable


@pytest.mark.parametrize("index", [[2, 0], [[1]], [True, False, True], 1, False])
def test_a_pytorch_tensor_is_an_index(index):
    table = torch.arange(6.0).reshape(3, 2)
    ours, index = tn.array(table), torch.tensor(index)
    assert_matches(ours[index], table[index].numpy())
    ours[index, 1] = table[index, 1] = -1
    assert_matches(ours, table.numpy())


def test_pytorch_gets_tf32_as_float32_and_a_copy_for_negative_strides():
    theirs = torch.from_dlpack(tn.arange(3, dtype=tn.tf32)[::-1])
    assert (theirs.dtype, theirs.tolist()) == (torch.float32, [2, 1, 0])


def test_pytorch_tensors_whose_memory_is_not_their_value():
    z = torch.tensor([1 + 2j])
    for lazy in (z.conj(), z.conj().imag):
        with pytest.raises(BufferError):
            tn.asarray(lazy)


def drawn(draw):
    figure = Figure(figsize=(1, 1))
    draw(figure.subplots())
    pixels = io.BytesIO()
    figure.savefig(pixels, format="raw")
    return pixels.getvalue()


@pytest.mark.parametrize(
    "draw",
    [
        lambda axes, x: axes.imshow(x),
        lambda axes, x: axes.imshow(x[..., 0].T),
        lambda axes, x: axes.plot(x[0]),
        lambda axes, x: axes.plot(x[0, :, 0], x[1, :, 1]),
        lambda axes, x: axes.scatter(x[0, :, 0], x[1, :, 1], c=x[2, :, 2]),
        lambda axes, x: axes.hist(x.flatten()),
        lambda axes, x: axes.hist(x[:, 0]),
        lambda axes, x: axes.boxplot(x[:, 0]),
        lambda axes, x: axes.contourf(x[..., 0]),
        lambda axes, x: axes.errorbar(*x[0].T),
        lambda axes, x: axes.hist2d(*x[0].T[:2]),
        lambda axes, x: axes.stackplot(x[0, :, 0], x[1].T),
    ],
)
def test_matplotlib_draws_the_same_pixels(rng, draw):
    x = rng.random((5, 6, 3), "float32")
    assert drawn(lambda axes: draw(axes, tn.asarray(x))) == drawn(lambda axes: draw(axes, x))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_an_image_passes_between_pillow_and_opencv(rng, tmp_path, mode):
    pixels = rng.integers(0, 256, (5, 7, len(mode)), "uint8").squeeze()
    path = tmp_path / "image.png"
    for part in (..., np.s_[::-2, 1:]):
        assert np.array_equal(Image.fromarray(tn.array(pixels)[part]), pixels[part])
    Image.fromarray(tn.to_image(pixels)).save(path)
    t = tn.from_image(cv2.imread(path, cv2.IMREAD_UNCHANGED), bgr=True)
    assert_matches(t, pixels)
    flipped = tn.to_image(t[::-1], bgr=True)
    cv2.rectangle(flipped, (0, 0), (6, 4), (0, 0, 0, 0))  # It draws only on contiguous arrays.
    cv2.imwrite(path, flipped)
    with Image.open(path) as image:
        assert_matches(tn.from_image(image)[1:-1, 1:-1], pixels[::-1][1:-1, 1:-1])


@pytest.mark.parametrize("mode", ["P", "CMYK", "HSV"])
def test_pillow_modes_that_are_not_rgb(mode):
    image = Image.new("RGB", (2, 1), (255, 0, 0)).convert(mode)
    assert tn.from_image(image).tolist() == [[[255, 0, 0]] * 2]
