"""Fills a Hugging Face cache with seeded weights in the shapes of the examples' models.

They take the place of the real ones on a machine with no network. Their answers mean nothing, but
they take as long to compute, and must still equal PyTorch's. Models that are there are kept.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors


def write_tokenizer(folder: Path, size: int, marks_start: bool) -> None:
    """One token for each byte, and made-up words for the rest."""
    words = sorted(pre_tokenizers.ByteLevel.alphabet())
    words += [f"<{i}>" for i in range(len(words), size)]
    tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.decoder = decoders.ByteLevel()
    if marks_start:
        tokenizer.post_processor = processors.TemplateProcessing("<256> $A", None, [("<256>", 256)])
    tokenizer.save(str(folder / "tokenizer.json"))


def minilm(folder: Path) -> None:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    transformers.BertModel(config).save_pretrained(folder)
    write_tokenizer(folder, config.vocab_size, marks_start=True)


def gpt2(folder: Path) -> None:
    config = transformers.GPT2Config(n_layer=6, initializer_range=0.05)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    write_tokenizer(folder, config.vocab_size, marks_start=False)


def smollm2(folder: Path) -> None:
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    write_tokenizer(folder, config.vocab_size, marks_start=False)
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<256>"}))


def resnet18(folder: Path) -> None:
    weights = {"fc.weight": torch.randn(1000, 512) / 23, "fc.bias": torch.randn(1000)}

    def layer(conv: str, norm: str, inputs: int, outputs: int, side: int) -> None:
        weights[f"{conv}.weight"] = torch.randn(outputs, inputs, side, side) / side / inputs**0.5
        for part in ("weight", "running_var"):
            weights[f"{norm}.{part}"] = torch.rand(outputs) + 0.5
        for part in ("bias", "running_mean"):
            weights[f"{norm}.{part}"] = torch.randn(outputs) / 10

    layer("conv1", "bn1", 3, inputs := 64, 7)
    for stage in (1, 2, 3, 4):
        for name in (f"layer{stage}.0", f"layer{stage}.1"):
            outputs = 32 << stage
            layer(f"{name}.conv1", f"{name}.bn1", inputs, outputs, 3)
            layer(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
            if inputs != outputs:
                layer(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1)
            inputs = outputs
    save_file(weights, folder / "model.safetensors")


def labels(folder: Path) -> None:
    names = {str(i): f"class {i}" for i in range(1000)}
    (folder / "config.json").write_text(json.dumps({"id2label": names}))


MODELS: dict[str, Callable[[Path], None]] = {
    "sentence-transformers/all-MiniLM-L6-v2": minilm,
    "distilbert/distilgpt2": gpt2,
    "HuggingFaceTB/SmolLM2-135M-Instruct": smollm2,
    "timm/resnet18.a1_in1k": resnet18,
    "microsoft/resnet-50": labels,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="a folder to use as HF_HUB_CACHE; not your own")
    cache, revision = parser.parse_args().cache, "0" * 40
    transformers.logging.disable_progress_bar()
    for repo, write in MODELS.items():
        home = cache / f"models--{repo.replace('/', '--')}"
        if (home / "refs/main").exists():
            continue
        for folder in ("refs", f"snapshots/{revision}"):
            (home / folder).mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        write(home / "snapshots" / revision)
        (home / "refs/main").write_text(revision)
        print(f"{repo}: seeded weights stand in for the real ones")


if __name__ == "__main__":
    main()
