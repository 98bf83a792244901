"""Names what a photo shows, with ResNet-18."""

import argparse
import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np
from _hub import Unavailable, fetch
from PIL import Image, ImageOps

import tensorn as tn

REPO = "timm/resnet18.a1_in1k"
LABELS_REPO = "microsoft/resnet-50"  # Its configuration names the same 1,000 ImageNet classes.
SIDE, CROP = 224, 0.95
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet18:
    def __init__(self, device: tn.Device | str = "cpu") -> None:
        w = tn.load(fetch(REPO, "model.safetensors"), device=device)
        self.head = tn.pack(w["fc.weight"]), w["fc.bias"]
        # A batch norm scales and shifts each channel, which the convolution before it can do.
        self.filters = {}
        for conv in (key.removesuffix(".weight") for key in w if w[key].ndim == 4):
            norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = w[f"{norm}.weight"] * tn.rsqrt(w[f"{norm}.running_var"] + 1e-5)
            shift = w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * scale
            self.filters[conv] = tn.pack(w[f"{conv}.weight"] * scale[:, None, None, None]), shift

    def conv(self, x: tn.Tensor, name: str, stride: int = 1, **epilogue: Any) -> tn.Tensor:
        weight, bias = self.filters[name]
        return tn.conv2d(x, weight, bias, stride, weight.shape[-1] // 2, **epilogue)

    def block(self, x: tn.Tensor, name: str, stride: int) -> tn.Tensor:
        skip = x if stride == 1 else self.conv(x, f"{name}.downsample.0", stride)
        x = self.conv(x, f"{name}.conv1", stride, activation="relu")
        return self.conv(x, f"{name}.conv2", activation="relu", residual=skip)

    def logits(self, images: tn.Tensor) -> tn.Tensor:
        """From (batch, 3, height, width) to (batch, 1000)."""
        x = tn.max_pool2d(self.conv(images, "conv1", 2, activation="relu"), 3, 2, 1)
        for stage, stride in enumerate((1, 2, 2, 2), start=1):
            x = self.block(self.block(x, f"layer{stage}.0", stride), f"layer{stage}.1", 1)
        return tn.linear(x.mean(axis=(2, 3)), *self.head)


def read_photo(path: Path) -> tn.Tensor:
    """The middle of a photo, scaled and normalised as in training: (1, 3, SIDE, SIDE)."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file).convert("RGB")
    half, x, y = min(photo.size) * CROP / 2, photo.width / 2, photo.height / 2
    middle = (x - half, y - half, x + half, y + half)
    pixels = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC, middle))
    mean, std = tn.asarray([MEAN, STD], dtype=tn.float32)
    normalised = (tn.asarray(pixels, dtype=tn.float32) / 255 - mean) / std
    return normalised.transpose(2, 0, 1)[None].contiguous()


def sample_photo() -> Path | None:
    """A photo of a flower that comes with scikit-learn, if that is installed."""
    spec = importlib.util.find_spec("sklearn")
    return Path(spec.origin).parent / "datasets/images/flower.jpg" if spec and spec.origin else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, default=sample_photo())
    parser.add_argument("--device", type=tn.Device, default="cpu", help="cpu, cuda, cuda:1, ...")
    options = parser.parse_args()
    photo = options.photo
    if photo is None:
        parser.error("give the path of a photo, or install scikit-learn for a sample")
    try:
        images = read_photo(photo).to(options.device)
        model = ResNet18(options.device)
        labels = json.loads(Path(fetch(LABELS_REPO, "config.json")).read_bytes())["id2label"]
    except (OSError, Unavailable) as reason:
        raise SystemExit(reason) from None
    chances, classes = tn.topk(tn.softmax(model.logits(images)[0]), 5)
    print(photo.name)
    for chance, index in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:7.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
