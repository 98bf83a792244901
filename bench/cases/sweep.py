"""Rows that look for cliffs: sizes, layouts, dtypes and less usual work. They have only a floor."""

from collections.abc import Iterator

from bench.harness.case import Case, Input, operands, row

MILLION = 10**6


def sizes() -> Iterator[Case]:
    for name, code in (("add", "a + b"), ("exp", "xp.exp(a)"), ("sum", "a.sum()")):
        for power in range(9):
            inputs = {x: Input((10**power,), positive=True) for x in ("ab" if "b" in code else "a")}
            yield row(f"{name} 10^{power}", inputs, code)
    # Around the size at which threads start, steps that share out differently would move the data.
    for size in (20_000, 40_000, 80_000, 160_000):
        yield row(f"chain {size}", operands(a=size, b=size), "(xp.exp(a * 0.5) + b * a - 1).max()")


def layouts() -> Iterator[Case]:
    n = 300_000
    points = operands(a=(n, 3))
    yield row("(N, 3) + row", operands(a=(n, 3), b=3), "a + b")
    yield row("(N, 3) * column", operands(a=(n, 3), b=(n, 1)), "a * b")
    yield row("(N, 16) @ vector", operands(a=(100_000, 16), b=16), "a @ b")
    yield row("(N, 3) column", points, "a[:, 0] * a[:, 1]")
    yield row("(N, 3) transposed", points, "a.T.contiguous()", numpy="a.T.copy()")
    yield row("(3, N) transposed", operands(a=(3, n)), "a.T.contiguous()", numpy="a.T.copy()")
    yield row("(N, 3) reordered", points, "a[:, [2, 0, 1]]")
    stack = operands(a=(n // 3, 3, 3))
    yield row("(N, 3, 3) transposed", stack, "a.mT.contiguous()", numpy="a.mT.copy()")
    for axis in (0, 1):
        positive = {"a": Input((n, 3), positive=True)}
        yield row(f"(N, 3) sum {axis}", positive, f"a.sum({axis})", tolerance=1e-3)
        yield row(f"(N, 3) max {axis}", points, f"a.max({axis})", torch=f"a.amax({axis})")
    yield row("(N, 3) argmax 1", points, "a.argmax(1)")
    yield row("(N, 3) softmax", points, "xp.softmax(a, -1)", numpy="recipes.softmax(a)")
    yield row("(N, 20) + row", operands(a=(50_000, 20), b=20), "a + b")
    yield row("(N, 20) sum 1", operands(a=(50_000, 20)), "a.sum(1)")
    yield row("(N, 20) sum 0", operands(a=(50_000, 20)), "a.sum(0)")
    yield row("(N, 20) - column", operands(a=(50_000, 20), b=(50_000, 1)), "a - b")
    yield row("(N, 20) view's max", operands(a=(50_000, 21)), "a[:, 1:].max()")
    yield row("(N, 4, 8) sum 1", operands(a=(30_000, 4, 8)), "a.sum(1)")
    yield row("(3, N) sum 0", operands(a=(3, n)), "a.sum(0)")
    yield row("(N, 8) topk", operands(a=(50_000, 8)), "xp.topk(a, 2)[1]", numpy=None)

    image = {"a": Input((720, 1280, 3), "uint8")}
    yield row(
        "image to CHW float",
        image,
        "a.transpose(2, 0, 1).contiguous().astype(xp.float32)",
        numpy="a.transpose(2, 0, 1).astype(xp.float32, order='C')",
        torch="a.permute(2, 0, 1).contiguous().float()",
    )
    yield row(
        "image to BGR",
        image,
        "a[..., ::-1].contiguous()",
        numpy="a[..., ::-1].copy()",
        torch="a.flip(2)",
    )

    planes = {"a": Input((3, 720, 1280), "uint8")}
    yield row("image from planes", planes, "xp.stack((a[0], a[1], a[2]), -1)")
    yield row("image * mask", image | {"m": Input((720, 1280, 1), "uint8")}, "a * m")

    batch = operands(x=(8, 56, 56, 64), b=(64, 1, 1))
    last = "a = x.permute(0, 3, 1, 2) if hasattr(x, 'dim') else x.transpose(0, 3, 1, 2)"
    yield row("channels-last + bias", batch, "a + b", setup=last)
    yield row("channels-last mean", batch, "a.mean((2, 3))", setup=last)
    yield row("channels-last to first", batch, "a.contiguous()", numpy="a.copy()", setup=last)
    yield row("channel means", operands(a=(8, 64, 56, 56)), "a.mean((0, 2, 3))")
    yield row("7x7 means", operands(a=(32, 512, 7, 7)), "a.mean((2, 3))")

    square = operands(a=(1000, 1000))
    yield row("stencil", square, "a[1:-1, :-2] + a[1:-1, 2:]")
    yield row("every third", square, "a[:, ::3] * 2")
    yield row("reversed", square, "a[::-1, ::-1] * 2", torch="a.flip(0, 1).mul_(2)")
    yield row("strided sum", {"a": Input((1000, 1000), positive=True)}, "a[::2, ::2].sum()")
    yield row(
        "strided assignment", square, "a.__setitem__((..., slice(0, None, 2)), 1)", writes="a"
    )
    yield row("column + row", operands(a=(1000, 1), b=1000), "a + b")
    yield row("concat columns", operands(a=(n, 3), b=(n, 1)), "xp.concat((a, b), axis=1)")
    for axis in (0, 1):
        yield row(f"cumsum {axis}", square, f"xp.cumsum(a, {axis})", tolerance=1e-3)
    yield row("softmax 0", square, "xp.softmax(a, 0)", numpy=None)
    yield row("logsumexp 1", square, "xp.logsumexp(a, 1)", numpy=None)
    yield row("topk", operands(a=(20, 50_000)), "xp.topk(a, 10)[1]", numpy=None)


def dtypes() -> Iterator[Case]:
    for dtype in ("uint8", "int32", "int64", "float64"):
        one, two = operands(dtype, a=MILLION), operands(dtype, a=MILLION, b=MILLION)
        yield row(f"multiply {dtype}", two, "a * b")
        yield row(f"less {dtype}", two, "a < b")
        yield row(f"max {dtype}", one, "a.max()")
        yield row(f"sum {dtype}", one, "a.sum()", torch=None if dtype == "uint8" else "")
    for dtype in ("int32", "int64"):
        yield row(f"// 7 {dtype}", operands(dtype, a=MILLION), "a // 7")
    for source, target in (("uint8", "float32"), ("int64", "float64"), ("float32", "int64")):
        cast = f"a.astype(xp.{target})"
        inputs = operands(source, a=MILLION)
        yield row(f"{source} to {target}", inputs, cast, torch=f"a.to(xp.{target})")
    flags, floats = operands("bool", m=MILLION), operands(a=MILLION, b=MILLION)
    yield row("and bool", operands("bool", a=MILLION, b=MILLION), "a & b")
    yield row("sum bool", flags, "m.sum()")
    yield row("mean bool", flags, "m.mean()", torch="m.mean(dtype=xp.float64)")
    yield row("sum bool, axis 0", operands("bool", m=(1000, 1000)), "m.sum(0)")
    yield row("any, none true", flags, "m.any()", setup="m = m & ~m")
    yield row("any, half true", flags, "m.any()")
    yield row("where", floats | flags, "xp.where(m, a, b)")
    yield row("clip", floats, "xp.clip(a, -1, 1)")
    yield row("power 2", floats, "a ** 2")
    yield row("power 1.5", {"a": Input((MILLION,), positive=True)}, "a ** 1.5")
    yield row("power -0.5", {"a": Input((MILLION,), positive=True)}, "a ** -0.5")
    yield row(">> 4 uint8", operands("uint8", a=MILLION), "a >> 4")
    yield row("float32 + float64", operands(a=MILLION) | operands("float64", b=MILLION), "a + b")
    pair = operands("complex64", a=MILLION, b=MILLION)
    yield row("multiply complex64", pair, "a * b")
    yield row("abs complex64", pair, "xp.abs(a)")
    yield row("exp complex64", pair, "xp.exp(a)")
    yield row("sum complex64", pair, "a.sum()", tolerance=1e-3)


def indexing() -> Iterator[Case]:
    values, flags = operands(a=MILLION), operands("bool", m=MILLION)
    places = {"i": Input((MILLION,), "int64", below=900_000)}
    yield row("gather", values | places, "a[i]", numpy=("a[i]", "a.take(i)"))
    yield row("scatter", values | places, "a.__setitem__(i, 1)", writes="a")
    for width, count in ((3, 300_000), (384, 4096)):
        inputs = operands(a=(30_000, width)) | {"i": Input((count,), "int64", below=25_000)}
        spellings = ("a[i]", "a.index_select(0, i)")
        yield row(
            f"rows of {width}", inputs, "a[i]", numpy=("a[i]", "a.take(i, 0)"), torch=spellings
        )
    columns = operands(a=(1000, 1000)) | {"i": Input((500,), "int64", below=900)}
    yield row("columns", columns, "a[:, i]", numpy=("a[:, i]", "a.take(i, 1)"))
    yield row("scatter columns", columns, "a.__setitem__((..., i), 1)", writes="a")
    rows = operands(a=(300_000, 3)) | {"i": Input((100_000,), "int64", below=250_000)}
    yield row("scatter rows of 3", rows, "a.__setitem__(i, 1)", writes="a")
    pairs = operands(a=(1000, 1000)) | {k: Input((MILLION,), "int64", below=900) for k in "ij"}
    yield row("pairs", pairs, "a[i, j]")
    yield row("mask, half true", values | flags, "a[m]")
    yield row("mask, few true", values, "a[m]", setup="m = a > 2.5")
    yield row("mask, nearly all true", values, "a[m]", setup="m = a < 2.5")
    yield row("masked assignment", values | flags, "a.__setitem__(m, 0)", writes="a")
    yield row("masked rows", operands(a=(300_000, 3)) | operands("bool", m=300_000), "a[m]")


def layers() -> Iterator[Case]:
    for name, x, w, stride, dtype in (
        ("depthwise, small image", (4, 960, 7, 7), (960, 1, 3, 3), 1, "float32"),
        ("depthwise, strided", (4, 576, 14, 14), (576, 1, 3, 3), 2, "float32"),
        ("depthwise 7x7", (4, 192, 28, 28), (192, 1, 7, 7), 1, "float32"),
        ("grouped", (8, 256, 14, 14), (256, 8, 3, 3), 1, "float32"),
        ("grouped, small image", (8, 1024, 7, 7), (1024, 32, 3, 3), 1, "float32"),
        ("pointwise, small image", (8, 512, 7, 7), (2048, 512, 1, 1), 1, "float32"),
        ("3x3, tiny image", (128, 64, 4, 4), (64, 64, 3, 3), 1, "float32"),
        ("3x3 bfloat16", (4, 64, 56, 56), (64, 64, 3, 3), 1, "bfloat16"),
    ):
        call = f"conv2d(a, w, stride={stride}, padding={w[-1] // 2}, groups={x[1] // w[1]})"
        yield row(
            name,
            operands(dtype, a=x, w=w),
            f"xp.{call}",
            numpy=None,
            torch=f"F.{call}",
            tolerance=1e-4 if dtype == "float32" else 2e-2,
        )
    yield row(
        "depthwise, channels-last",
        operands(x=(4, 56, 56, 144), w=(144, 1, 3, 3)),
        "xp.conv2d(a, w, padding=1, groups=144)",
        numpy=None,
        torch="F.conv2d(a, w, padding=1, groups=144)",
        setup="a = xp.moveaxis(x, -1, 1)",
    )
    yield row("matmul, depth 8", operands(a=(128, 8), b=(8, 1024)), "a @ b")
    for m, k in ((3, 100_000), (16, 10_000)):
        yield row(f"matmul, {m} long rows", operands(a=(m, k), b=(k, m)), "a @ b", tolerance=1e-3)
    tiny = operands("bfloat16", a=(20_000, 4, 4), b=(20_000, 4, 4))
    yield row("matmul, 4x4 bfloat16", tiny, "a @ b", numpy=None, tolerance=2e-2)
    tiny = operands("complex64", a=(20_000, 2, 2), b=(20_000, 2, 2))
    yield row("matmul, 2x2 complex64", tiny, "a @ b")
    yield row("matmul, depth 8, wide", operands(a=(512, 8), b=(8, 2048)), "a @ b")
    yield row("matmul, 3 rows", operands(a=(3, 768), b=(768, 768)), "a @ b")
    pair = operands("complex64", a=(256, 256), b=(256, 256))
    yield row("matmul complex64, transposed", pair, "a.T @ b")
    yield row("matrix @ vector complex64", operands("complex64", a=(512, 512), b=512), "a @ b")


def utilities() -> Iterator[Case]:
    square = operands(a=(1000, 1000))
    yield row("roll", square, "xp.roll(a, 1, 1)")
    yield row("tril", square, "xp.tril(a)")
    yield row("tile", square, "xp.tile(a, (2, 2))")
    counts = operands(a=100_000) | {"n": Input((100_000,), "int64", below=5)}
    short_rows = operands(a=(30_000, 8))
    yield row(
        "repeat short rows", short_rows, "xp.repeat(a, 4, 0)", torch="a.repeat_interleave(4, 0)"
    )
    yield row("repeat by counts", counts, "xp.repeat(a, n)", torch="a.repeat_interleave(n)")
    places = square | {"i": Input((1000, 1000), "int64", below=900)}
    yield row("take_along_axis", places, "xp.take_along_axis(a, i, 1)", torch="a.gather(1, i)")
    labels = {name: Input((n,), "int64", below=10**5) for name, n in (("a", MILLION), ("b", 1000))}
    yield row("isin", labels, "xp.isin(a, b)")
    yield row("cumsum int64", operands("int64", a=MILLION), "xp.cumsum(a, 0)")
    yield row("cumsum rows", {"a": Input((1000, 1000), positive=True)}, "xp.cumsum(a, 1)")
    yield row("topk of a tenth", operands(a=100_000), "xp.topk(a, 10_000)[0]", numpy=None)
    yield row("divide complex64", operands("complex64", a=MILLION, b=MILLION), "a / b")
    halves = {"a": Input((MILLION,), "bfloat16", positive=True)}
    yield row("sum bfloat16", halves, "a.sum()", numpy=None, tolerance=1e-2)
    signal = operands("float64", a=100_000, b=7)
    yield row("convolve 7 taps", signal, "xp.convolve(a, b)", torch=None)
    yield row("insert", signal, "xp.insert(a, 1, b)", torch=None)
    yield row("interp", signal, "xp.interp(a, k, a)", setup="k = xp.sort(a)", torch=None)
    yield row("bincount of bytes", {"a": Input((MILLION,), "uint8", below=256)}, "xp.bincount(a)")
    yield row("nan_to_num", square, "xp.nan_to_num(a)")
    for dtype in ("float32", "float64"):
        yield row(f"sort 5000 {dtype}", operands(dtype, a=5000), "xp.sort(a)", torch="a.sort()[0]")
    yield row("bincount", {"a": Input((MILLION,), "int64", below=MILLION)}, "xp.bincount(a)")


def calls() -> Iterator[Case]:
    """NumPy's functions on a few elements, where the time is that of the Python around a kernel."""
    given = operands("float64", v=20, m=(4, 4)) | {"i": Input((8,), "int64", below=20)}
    for code in (
        "xp.ones(20)",
        "xp.arange(0.0, 2.0, 0.1)",
        "xp.array([1.0, 2.0, 3.0])",
        "v[i]",
        "v.argmax()",
        "v.std()",
        "xp.clip(v, 0, 1)",
        "xp.nonzero(i)[0]",
        "xp.cumsum(v)",
        "xp.stack((v, v))",
        "xp.append(v, 1.0)",
        "xp.bincount(i)",
        "xp.interp(v, xp.sort(v), v)",
        "xp.linalg.norm(v)",
        "xp.linalg.inv(m)",
        "xp.fft.rfft(v)",
    ):
        yield row(code.replace("xp.", ""), given, code, torch=None)


GROUPS = (sizes, layouts, dtypes, indexing, layers, utilities, calls)
