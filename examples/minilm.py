"""Ranks sentences by how close their meaning is to a query, with all-MiniLM-L6-v2."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from _hub import Unavailable, fetch
from tokenizers import Tokenizer

import tensorn as tn

REPO = "sentence-transformers/all-MiniLM-L6-v2"
HEADS, MAX_TOKENS = 12, 256

QUERY = "How do I make my program run faster?"
SENTENCES = [
    "The cat slept all afternoon on the warm windowsill.",
    "Profile the code first, then optimise the loops that take the most time.",
    "Bread rises faster in a warm kitchen.",
    "Vector instructions let a processor work on many numbers at once.",
    "She trained for months to run her first marathon.",
    "Caching results avoids computing the same thing twice.",
    "The night train to Vienna leaves from platform nine.",
]


@tn.fuse
def masked_sum(x: tn.Tensor, mask: tn.Tensor) -> tn.Tensor:
    return (x * mask).sum(axis=1)


class Bert:
    """A BERT encoder: from token ids, and which of them are not padding, to a state for each."""

    def __init__(self, weights: Mapping[str, tn.Tensor], heads: int) -> None:
        w = dict(weights)
        self.heads = heads
        self.layers = [
            f"encoder.layer.{i}"
            for i in range(sum("intermediate.dense.bias" in name for name in w))
        ]
        for at in self.layers:  # Queries, keys and values come from one product.
            for kind in ("weight", "bias"):
                parts = [
                    w.pop(f"{at}.attention.self.{p}.{kind}") for p in ("query", "key", "value")
                ]
                w[f"{at}.attention.self.{kind}"] = tn.concat(parts)
        self.weights: dict[str, Any] = {
            name: tn.pack(t) if t.ndim == 2 and "encoder" in name else t for name, t in w.items()
        }

    def pair(self, name: str) -> tuple[Any, tn.Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def norm(self, x: tn.Tensor, name: str) -> tn.Tensor:
        return tn.layer_norm(x, *self.pair(f"{name}.LayerNorm"), 1e-12)

    def add_and_norm(self, x: tn.Tensor, branch: tn.Tensor, name: str) -> tn.Tensor:
        return self.norm(tn.linear(branch, *self.pair(f"{name}.dense"), residual=x), name)

    def __call__(self, ids: tn.Tensor, mask: tn.Tensor) -> tn.Tensor:
        w, (batch, length) = self.weights, ids.shape
        x = w["embeddings.word_embeddings.weight"][ids]
        x += w["embeddings.position_embeddings.weight"][:length]
        x += w["embeddings.token_type_embeddings.weight"][0]
        x, joined = self.norm(x, "embeddings"), tn.empty_like(x)
        heads = joined.reshape(batch, length, self.heads, -1).swapaxes(1, 2)
        for at in self.layers:
            qkv = tn.linear(x, *self.pair(f"{at}.attention.self"))
            q, k, v = qkv.reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
            tn.attention(q, k, v, mask[:, None, None, :], out=heads)
            x = self.add_and_norm(x, joined, f"{at}.attention.output")
            hidden = tn.linear(x, *self.pair(f"{at}.intermediate.dense"), activation="gelu")
            x = self.add_and_norm(x, hidden, f"{at}.output")
        return x


class MiniLM:
    """A small BERT, whose states are averaged into one unit vector for each sentence."""

    def __init__(self, device: tn.Device | str = "cpu") -> None:
        self.device = device
        self.tokenizer = Tokenizer.from_file(fetch(REPO, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.bert = Bert(tn.load(fetch(REPO, "model.safetensors"), device=device), HEADS)

    def tokenize(self, texts: Sequence[str]) -> tuple[tn.Tensor, tn.Tensor]:
        """Token ids, and which of them are not padding: both (sentences, tokens)."""
        rows = self.tokenizer.encode_batch(texts)
        mask = tn.asarray([row.attention_mask for row in rows], dtype=tn.bool, device=self.device)
        return tn.asarray([row.ids for row in rows], device=self.device), mask

    def embed(self, ids: tn.Tensor, mask: tn.Tensor) -> tn.Tensor:
        total = masked_sum(self.bert(ids, mask), mask[:, :, None])
        return total / tn.norm(total, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", type=tn.Device, default="cpu", help="cpu, cuda, cuda:1, ...")
    options = parser.parse_args()
    try:
        model = MiniLM(options.device)
    except Unavailable as reason:
        print(reason)
        return
    vectors = model.embed(*model.tokenize([options.query, *options.sentences]))
    scores = (vectors[1:] @ vectors[0]).tolist()
    print(options.query)
    for score, sentence in sorted(zip(scores, options.sentences, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")


if __name__ == "__main__":
    main()
