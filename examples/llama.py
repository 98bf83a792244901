"""Chats with a Llama-family model, from a GGUF file or a Hugging Face folder."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from _hub import Unavailable
from _llama_files import Chat, read_chat, read_model
from tokenizers.decoders import DecodeStream

import tensorn as tn

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
Cache = list[tuple[tn.Tensor, tn.Tensor]]


class Llama:
    """The weights have GGUF's names and stay as they are stored. Activations are float32."""

    def __init__(self, source: str = REPO, device: tn.Device | str = "cpu") -> None:
        self.device = device
        self.config, self.weights = read_model(source, device)

    def project(self, x: tn.Tensor, name: str, **options: Any) -> tn.Tensor:
        """Applies a matrix, such as "blk.0.attn_q". The options are `activation` and `residual`."""
        w = self.weights
        return tn.linear(x, w[name + ".weight"], w.get(name + ".bias"), **options)

    def norm(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return tn.rms_norm(x, self.weights[name + ".weight"], self.config.epsilon)

    def new_cache(self, length: int, dtype: str = "float32") -> Cache:
        """Room for every layer's keys and values of `length` tokens."""
        c = self.config
        room = tn.empty((c.layers, 2, c.key_heads, length, c.head_width), dtype, device=self.device)
        return [(keys, values) for keys, values in room]

    def states(self, ids: Any, cache: Cache | None = None, start: int = 0) -> tn.Tensor:
        """The final state of each token of (..., length) ids; with a cache, of the last only."""
        c, ids = self.config, tn.asarray(ids, device=self.device)
        x = self.weights["token_embd.weight"][ids].astype(tn.float32, copy=False)
        end, heads = start + ids.shape[-1], (*ids.shape, -1, c.head_width)
        positions = tn.arange(start, end, device=self.device)
        for i in range(c.layers):
            at = f"blk.{i}."
            y = self.norm(x, at + "attn_norm")
            q = self.project(y, at + "attn_q").reshape(heads).swapaxes(-3, -2)
            k = self.project(y, at + "attn_k").reshape(heads).swapaxes(-3, -2)
            v = self.project(y, at + "attn_v").reshape(heads).swapaxes(-3, -2)
            q, k = tn.rope(q, positions, **c.rotation), tn.rope(k, positions, **c.rotation)
            if cache is not None:
                keys, values = cache[i]
                keys[:, start:end], values[:, start:end] = k, v
                k, v = keys[:, :end], values[:, :end]
                if i == c.layers - 1:  # Nothing more is needed of the earlier tokens.
                    x, q = x[-1:], q[:, -1:]
            y = tn.attention(q, k, v, causal=True).swapaxes(-3, -2).reshape(*x.shape[:-1], -1)
            x = self.project(y, at + "attn_output", residual=x)
            y = self.norm(x, at + "ffn_norm")
            y = self.project(y, at + "ffn_gate", activation="silu") * self.project(y, at + "ffn_up")
            x = self.project(y, at + "ffn_down", residual=x)
        return self.norm(x, "output_norm")

    def all_logits(self, ids: Any) -> tn.Tensor:
        """Scores for the token after each of (..., length) ids: (..., length, vocabulary)."""
        return self.project(self.states(ids), "output")

    def logits(self, ids: list[int], cache: Cache, start: int) -> tn.Tensor:
        """Scores for the token after `ids`, which follow `start` tokens already in the cache."""
        return self.project(self.states(ids, cache, start)[0], "output")


def sample(logits: tn.Tensor, temperature: float, top_p: float, rng: np.random.Generator) -> int:
    """Draws from the fewest likeliest tokens whose chances add up to `top_p`."""
    if temperature < 1e-6:
        return int(logits.argmax())
    everything = tn.softmax(logits / temperature)
    chances, tokens = tn.topk(everything, min(64, logits.size))
    if chances.sum() < top_p:  # Seldom do more of them need sorting.
        chances, tokens = tn.topk(everything, logits.size)
    kept = tn.where(chances.cumsum() - chances < top_p, chances, 0)
    return int(tokens[tn.multinomial(kept, 1, rng=rng)[0]])


class Conversation:
    """The messages so far. The cache keeps their tokens from one turn to the next."""

    def __init__(self, model: Llama, chat: Chat, context: int) -> None:
        self.model, self.chat, self.context = model, chat, context
        self.cache = model.new_cache(context)
        self.cached: list[int] = []
        self.messages: list[dict[str, str]] = []

    def reply(self, text: str, count: int, *sampling: Any) -> Iterator[str]:
        """The answer's text, for each of up to `count` tokens."""
        self.messages.append({"role": "user", "content": text})
        ids = self.chat.encode(self.messages)
        if not 0 < len(ids) < self.context:
            raise ValueError(f"the chat has {len(ids)} tokens, and --context is {self.context}")
        start, stream, answer = 0, DecodeStream(skip_special_tokens=True), ""
        while start < min(len(self.cached), len(ids) - 1) and self.cached[start] == ids[start]:
            start += 1
        for _ in range(min(count, self.context - len(ids))):
            token = sample(self.model.logits(ids[start:], self.cache, start), *sampling)
            self.cached, start, ids = ids, len(ids), [*ids, token]
            if token in self.chat.stops:
                break
            answer += (piece := stream.step(self.chat.tokenizer, token) or "")
            yield piece
        self.messages.append({"role": "assistant", "content": answer})


def typed_lines() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", help="answer this and end; otherwise, type your turns")
    parser.add_argument("--model", default=REPO, help="a GGUF file, a folder or a name on the Hub")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument("--context", type=int, default=2048, help="the most in the whole chat")
    parser.add_argument("--temperature", type=float, default=0.4, help="0 takes the likeliest")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--device", type=tn.Device, default="cpu", help="cpu, cuda, cuda:1, ...")
    options = parser.parse_args()
    if not (options.tokens > 0 and options.context > 0 and options.top_p > 0):
        parser.error("--tokens, --context and --top-p must be positive")
    if not (options.temperature >= 0 and (options.seed or 0) >= 0):
        parser.error("--temperature and --seed must be 0 or more")
    sampling = options.temperature, options.top_p, np.random.default_rng(options.seed)
    try:
        model = Llama(options.model, options.device)
        conversation = Conversation(model, read_chat(options.model), options.context)
        for text in typed_lines() if options.prompt is None else [options.prompt]:
            count, began = 0, time.perf_counter()
            for piece in conversation.reply(text, options.tokens, *sampling):
                print(piece, end="", flush=True)
                count += 1
            print(flush=True)
            rate = count / (time.perf_counter() - began)
            print(f"{count} tokens, {rate:.0f} a second", file=sys.stderr)
    except (Unavailable, MemoryError, OSError, RuntimeError, ValueError) as reason:
        raise SystemExit(reason) from None
    except KeyboardInterrupt:
        print()


if __name__ == "__main__":
    main()
