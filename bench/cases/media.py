"""Rows for the layers of speech and vision models, against PyTorch. They have only a floor."""

from collections.abc import Iterator
from typing import Any

from bench.harness.case import Case, Input, operands, row

CHANNELS_LAST = "x = xp.moveaxis(x, -1, 1)"


def layer(name: str, inputs: dict[str, Input], call: str, theirs: str = "", **options: Any) -> Case:
    """A function of both `tensorn` and `torch.nn.functional`."""
    return row(name, inputs, f"xp.{call}", numpy=None, torch=theirs or f"F.{call}", **options)


def resizing() -> Iterator[Case]:
    smooth = "align_corners=False, antialias=True"
    for name, shape, arguments in (
        ("nearest, features x2", (1, 256, 40, 40), "scale_factor=2.0"),
        ("nearest, photo smaller", (1, 3, 1080, 1920), "(360, 640)"),
        ("linear, features", (4, 256, 500), "1200, mode='linear'"),
        ("linear, one signal", (1, 1, 441_000), "160_000, mode='linear'"),
        ("bilinear, features x2", (4, 64, 64, 64), "scale_factor=2.0, mode='bilinear'"),
        ("bilinear, small planes", (8, 512, 7, 7), "14, mode='bilinear', align_corners=True"),
        ("bilinear, logits x8", (1, 21, 65, 65), "513, mode='bilinear', align_corners=True"),
        ("bilinear, photo smaller", (1, 3, 1080, 1920), "224, mode='bilinear'"),
        ("bilinear, tiny", (1, 3, 8, 8), "16, mode='bilinear'"),
        ("bicubic, positions", (1, 384, 37, 37), "16, mode='bicubic'"),
        ("bicubic, photo antialiased", (1, 3, 1080, 1920), f"224, mode='bicubic', {smooth}"),
        ("trilinear x2", (1, 16, 24, 32, 32), "scale_factor=2.0, mode='trilinear'"),
        ("area", (1, 3, 720, 1280), "(200, 300), mode='area'"),
    ):
        # PyTorch finds positions in float32, which moves those far along an axis.
        tolerance = max(1e-4, max(shape) * 1e-6)
        call = f"interpolate(x, {arguments})"
        yield layer(f"interpolate {name}", operands(x=shape), call, tolerance=tolerance)
    for mode in ("nearest", "bilinear"):
        for name, shape in (("features", (2, 48, 48, 128)), ("photo", (1, 360, 640, 3))):
            call = f"interpolate(x, scale_factor=2.0, mode={mode!r})"
            title = f"interpolate {mode}, channels-last {name}"
            yield layer(title, operands(x=shape), call, setup=CHANNELS_LAST)


def signals() -> Iterator[Case]:
    for name, shape, n, hop in (
        ("400, 30 s", (480_000,), 400, 160),
        ("400, 1 s", (16_000,), 400, 160),
        ("512, batch of 8", (8, 64_000), 512, 128),
        ("512, many short", (500, 300), 512, 256),
        ("1102", (220_500,), 1102, 275),
        ("2048, stereo", (2, 220_500), 2048, 512),
        ("4096", (441_000,), 4096, 1024),
    ):
        code = f"xp.stft(x, {n}, {hop}, window=w, return_complex=True)"
        yield row(f"stft {name}", operands(x=shape, w=n), code, numpy=None)
    yield row(
        "sliding windows, mean of 64",
        operands(x=(16, 10_000)),
        "xp.sliding_window_view(x, 64, -1).mean(-1)",
        numpy="xp.lib.stride_tricks.sliding_window_view(x, 64, -1).mean(-1)",
        torch="x.unfold(-1, 64, 1).mean(-1)",
    )


def sampling() -> Iterator[Case]:
    for shape, n, replacement in (
        ((1, 10), 1, False),
        ((1, 50_257), 1, False),
        ((32, 32_000), 1, False),
        ((1000, 10), 1, False),
        ((64, 1000), 100, False),
        ((256, 1000), 100, True),
        ((1, 1000), 100_000, True),
    ):
        yield row(
            f"multinomial {n} of {shape[0]}x{shape[1]}{', replaced' * replacement}",
            {"w": Input(shape, positive=True)},
            f"xp.multinomial(w, {n}, replacement={replacement})",
            numpy=None,
            compared="result >= 0",
        )


def convolutions() -> Iterator[Case]:
    for name, x, w, arguments in (
        ("conv1d Whisper's first", (1, 80, 3000), (384, 80, 3), "padding=1"),
        ("conv1d wav2vec2's first", (1, 1, 80_000), (512, 1, 10), "stride=5"),
        ("conv1d stride 2", (1, 512, 2000), (512, 512, 3), "stride=2"),
        ("conv1d grouped", (1, 768, 250), (768, 48, 128), "padding=64, groups=16"),
        ("conv1d depthwise", (4, 256, 500), (256, 1, 31), "padding=15, groups=256"),
        ("conv3d 3x3x3", (1, 32, 16, 28, 28), (32, 32, 3, 3, 3), "padding=1"),
        ("conv3d patches", (1, 3, 8, 224, 224), (384, 3, 2, 16, 16), "stride=(2, 16, 16)"),
        ("conv_transpose1d x8", (1, 256, 400), (256, 128, 16), "stride=8, padding=4"),
        ("conv_transpose1d to a signal", (1, 1026, 200), (1026, 1, 1024), "stride=256"),
    ):
        yield layer(name, operands(x=x, w=w), f"{name.split()[0]}(x, w, {arguments})")


def others() -> Iterator[Case]:
    for name, shape, groups in (("images", (2, 320, 64, 64), 32), ("signals", (1, 512, 8000), 512)):
        inputs = operands(x=shape, w=shape[1], b=shape[1])
        yield layer(f"group_norm {name}", inputs, f"group_norm(x, {groups}, w, b)")
    inputs = operands(x=(1, 64, 64, 320), w=320, b=320)
    yield layer("group_norm channels-last", inputs, "group_norm(x, 32, w, b)", setup=CHANNELS_LAST)
    yield layer("max_pool1d", operands(x=(8, 128, 2000)), "max_pool1d(x, 3, 2, 1)")
    yield layer("avg_pool1d", operands(x=(8, 128, 2000)), "avg_pool1d(x, 2)")
    for size in (1, 6):
        call = f"adaptive_avg_pool2d(x, {size})"
        yield layer(f"adaptive_avg_pool2d to {size}", operands(x=(8, 512, 14, 14)), call)
    inputs = operands(x=(2000, 256), s=(8000, 256)) | {"i": Input((8000,), "int64", below=2000)}
    yield row("index_add", inputs, "xp.index_add(x, 0, i, s)", numpy=None)


def media() -> Iterator[Case]:
    for family in (resizing, signals, sampling, convolutions, others):
        yield from family()
