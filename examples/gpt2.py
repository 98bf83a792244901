"""Continues a text with DistilGPT-2, always choosing the likeliest next token."""

import argparse
import sys
import time
from collections.abc import Iterator

from _hub import Unavailable, fetch
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorn as tn

REPO = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_WIDTH, CONTEXT, END_OF_TEXT = 6, 12, 64, 1024, 50256
PROMPT = "The best way to learn a new language is"


class GPT2:
    """The matrices are kept in `dtype`; activations are always float32."""

    def __init__(self, dtype: str = "float32", device: tn.Device | str = "cpu") -> None:
        self.device = device
        self.tokenizer = Tokenizer.from_file(fetch(REPO, "tokenizer.json"))
        self.weights = {}
        for name, w in tn.open(fetch(REPO, "model.safetensors"), device=device).items():
            if w.ndim == 1:
                self.weights[name.removeprefix("transformer.")] = w
            elif w.ndim == 2:  # The blocks store their matrices as in x out.
                matrix = (w.T if ".h." in name else w).astype(dtype, copy=False).contiguous()
                self.weights[name.removeprefix("transformer.")] = matrix

    def linear(self, x: tn.Tensor, name: str, activation: str | None = None) -> tn.Tensor:
        w = self.weights
        return tn.linear(x, w[f"{name}.weight"], w[f"{name}.bias"], activation=activation)

    def norm(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return tn.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def new_cache(self, length: int) -> tn.Tensor:
        """Room for every layer's keys and values of `length` tokens."""
        return tn.empty(
            (LAYERS, 2, HEADS, length, HEAD_WIDTH), dtype=tn.float32, device=self.device
        )

    def logits(self, ids: list[int], cache: tn.Tensor, start: int) -> tn.Tensor:
        """Scores for the token after `ids`, which follow `start` tokens already in the cache."""
        w, end = self.weights, start + len(ids)
        x = w["wte.weight"][ids].astype(tn.float32).add_(w["wpe.weight"][start:end])
        for i in range(LAYERS):
            qkv = self.linear(self.norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
            qkv = qkv.reshape(-1, 3, HEADS, HEAD_WIDTH).transpose(1, 2, 0, 3)
            cache[i, :, :, start:end] = qkv[1:]
            heads = tn.attention(qkv[0], cache[i, 0, :, :end], cache[i, 1, :, :end], causal=True)
            x += self.linear(heads.transpose(1, 0, 2).reshape(x.shape), f"h.{i}.attn.c_proj")
            hidden = self.linear(self.norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc", "gelu_tanh")
            x += self.linear(hidden, f"h.{i}.mlp.c_proj")
        return tn.linear(self.norm(x[-1], "ln_f"), w["wte.weight"])

    def generate(self, ids: list[int], count: int) -> Iterator[int]:
        """Up to `count` tokens that follow `ids`."""
        cache, start = self.new_cache(len(ids) + count), 0
        for _ in range(count):
            token = int(self.logits(ids, cache, start).argmax())
            if token == END_OF_TEXT:
                return
            yield token
            start, ids = start + len(ids), [token]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate at most")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--device", type=tn.Device, default="cpu", help="cpu, cuda, cuda:1, ...")
    options = parser.parse_args()
    try:
        model = GPT2(options.dtype, options.device)
    except Unavailable as reason:
        raise SystemExit(reason) from None
    ids = model.tokenizer.encode(options.prompt).ids or [END_OF_TEXT]
    if not 0 < options.tokens <= CONTEXT - len(ids):
        parser.error(
            f"--tokens must be positive, and at most {CONTEXT} with the prompt's {len(ids)}"
        )

    print(options.prompt, end="", flush=True)
    stream, count, began = DecodeStream(), 0, time.perf_counter()
    for token in model.generate(ids, options.tokens):
        print(stream.step(model.tokenizer, token) or "", end="", flush=True)
        count += 1
    print(flush=True)
    print(f"{count} tokens, {count / (time.perf_counter() - began):.0f} a second", file=sys.stderr)


if __name__ == "__main__":
    main()
