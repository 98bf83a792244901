"""The work of the models group: each function loads a model and returns the call to time."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import OURS
from bench.session import Missing

sys.path.append(str(Path(__file__).parent.parent / "examples"))

from _hub import Unavailable, fetch

Call = Callable[[], Any]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET18 = "timm/resnet18.a1_in1k"
GPT2 = "distilbert/distilgpt2"


def minilm(xp: Any) -> Call:
    """Embeds 8 sentences of 18 to 32 tokens."""
    mask = np.arange(32) < np.arange(18, 34, 2)[:, None]
    ids = np.random.default_rng(0).integers(2000, 20000, mask.shape) * mask
    if xp.__name__ == "onnxruntime":
        from bench import onnx_models

        embed = onnx_models.minilm()
        return lambda: embed(ids, mask)
    inputs = xp.asarray(ids), xp.asarray(mask)
    if xp.__name__ == OURS:
        from minilm import MiniLM

        ours = MiniLM()
        return lambda: ours.embed(*inputs)
    from bench.torch_models import minilm_embed, pretrained

    fetch(MINILM, "config.json")
    theirs = pretrained("AutoModel", MINILM)
    return lambda: minilm_embed(theirs, *inputs)


def resnet18(xp: Any) -> Call:
    """Classifies one 224 x 224 image."""
    images = xp.asarray(np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32))
    if xp.__name__ == OURS:
        from resnet18 import ResNet18

        ours = ResNet18()
        return lambda: ours.logits(images)
    from bench.torch_models import resnet18_logits, resnet18_weights

    weights = resnet18_weights(fetch(RESNET18, "model.safetensors"))
    return lambda: resnet18_logits(weights, images)


def gpt2(xp: Any) -> Call:
    """Decodes 16 tokens after "The best way to learn a new language is"."""
    prompt, count = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318], 16
    if xp.__name__ == OURS:
        import gpt2

        ours = gpt2.GPT2()
        return lambda: xp.asarray(list(ours.generate(prompt, count)))
    from bench.torch_models import gpt2_generate, pretrained

    fetch(GPT2, "config.json")
    theirs = pretrained("AutoModelForCausalLM", GPT2)
    return lambda: xp.asarray(gpt2_generate(theirs, prompt, count))


def load(workload: Callable[[Any], Call], xp: Any) -> Call:
    try:
        return workload(xp)
    except Unavailable as reason:
        raise Missing(reason) from reason
