"""What llama.py needs of a GGUF file or a Hugging Face model: sizes, weights and tokenizer."""

import json
import math
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from _hub import Unavailable, fetch
from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE

import tensorn as tn

FAMILY = ("llama", "mistral", "qwen2")
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}
# A GGUF file only names the way that its text is cut into words.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITS = {
    "gpt-2": None,
    "smollm": r"\p{N}",
    "llama-bpe": WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": WORDS.replace("DIGITS", r"\p{N}"),
}
CONTROL, USER_DEFINED = 3, 4  # Among GGUF's kinds of tokens.


class Config(NamedTuple):
    layers: int
    key_heads: int
    head_width: int
    epsilon: float
    rotation: dict[str, Any]  # The keywords of tn.rope.


class Chat(NamedTuple):
    tokenizer: Tokenizer
    template: str | None
    first: str  # The tokens that begin and end a text.
    last: str
    stops: set[int]

    def encode(self, messages: list[dict[str, str]]) -> list[int]:
        """The tokens up to the start of the next answer. Without a template, of the plain text."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def refuse(reason: str) -> None:
            raise TemplateError(reason)

        for message in messages:
            check_text(message["content"])
        if not self.template:
            return list(self.tokenizer.encode("".join(m["content"] for m in messages)).ids)
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        try:
            text = environment.from_string(self.template).render(
                messages=messages,
                add_generation_prompt=True,
                bos_token=self.first,
                eos_token=self.last,
                strftime_now=datetime.now().strftime,
                raise_exception=refuse,
            )
        except TemplateError as error:
            raise ValueError(f"the model's chat template failed: {error}") from None
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def check_text(text: str) -> str:
    """Bytes that were not UTF-8 come as lone surrogates, which no tokenizer takes."""
    if any("\ud800" <= letter <= "\udfff" for letter in text):
        raise ValueError(f"the text {text[:60]!a} is not valid UTF-8")
    return text


def require(is_known: bool, source: str, what: str) -> None:
    if not is_known:
        raise ValueError(f"{source}: this example does not know {what}")


def is_gguf(source: str) -> bool:
    return Path(source).is_file() or source.endswith(".gguf")


def file_of(source: str, name: str, needed: bool = True) -> Path:
    """A file of a folder or of a model on the Hub. One that is not `needed` may not exist."""
    if Path(source).is_dir():
        return Path(source, name)
    try:
        return Path(fetch(source, name))
    except Unavailable:
        if needed:
            raise
        return Path(source, name)


def json_of(source: str, name: str, needed: bool = True) -> Any:
    path = file_of(source, name, needed)
    return json.loads(path.read_bytes()) if needed or path.exists() else {}


def frequencies(base: float, width: int, device: Any) -> tn.Tensor:
    return base ** (tn.arange(0, width, 2, dtype=tn.float64, device=device) / -width)


def gguf_model(source: str, device: Any) -> tuple[Config, dict[str, Any]]:
    weights = tn.load(source, quantized=True, device=device)
    family = getattr(weights, "metadata", {}).get("general.architecture")
    require(family in FAMILY, source, f"the architecture {family!r}")
    c = {key.removeprefix(f"{family}."): value for key, value in weights.metadata.items()}
    require(not c.get("expert_count"), source, "mixtures of experts")
    require(c.get("rope.scaling.type", "none") == "none", source, "this scaling of positions")
    heads, base = c["attention.head_count"], c.get("rope.freq_base", 10000.0)
    width = c.get("attention.key_length", c["embedding_length"] // heads)
    require(c.get("rope.scale_linear", 1) in (0, 1), source, "this scaling of positions")
    require(c.get("rope.dimension_count", width) == width, source, "rotating part of a head")
    # llama.cpp's converter reorders a Llama's queries and keys, so that neighbours are pairs.
    rotation: dict[str, Any] = {"base": base, "interleaved": family == "llama"}
    if "rope_freqs.weight" in weights:
        rotation["frequencies"] = frequencies(base, width, device) / weights["rope_freqs.weight"]
    key_heads, eps = c.get("attention.head_count_kv", heads), c["attention.layer_norm_rms_epsilon"]
    return Config(c["block_count"], key_heads, width, eps, rotation), dict(weights)


def hugging_face_model(source: str, device: Any) -> tuple[Config, dict[str, Any]]:
    c = json_of(source, "config.json")
    require(c.get("model_type") in FAMILY, source, f"the architecture {c.get('model_type')!r}")
    require(not c.get("quantization_config"), source, "quantised weights, except in a GGUF file")
    require(c.get("hidden_act", "silu") == "silu", source, "activations other than silu")
    slides = c.get("sliding_window") and c.get("use_sliding_window", True)
    require(not slides, source, "sliding windows")
    heads, rope = c["num_attention_heads"], c.get("rope_parameters") or c.get("rope_scaling") or {}
    width = c.get("head_dim") or c["hidden_size"] // heads
    rotation = {"base": rope.get("rope_theta", c.get("rope_theta", 10000.0))}
    kind = rope.get("rope_type", rope.get("type", "default"))
    require(kind in ("default", "llama3"), source, f"the scaling of positions {kind!r}")
    if kind == "llama3":  # Those that turned only a few times in the first context are slowed.
        plain = frequencies(rotation["base"], width, device)
        turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = ((turns - low) / (high - low)).clip(0, 1)
        rotation["frequencies"] = plain * (kept + (1 - kept) / rope["factor"])

    path = Path(source)
    if not path.is_dir():
        path = file_of(source, "model.safetensors", needed=False)
    if not path.exists():
        path = file_of(source, "model.safetensors.index.json")
        for shard in set(json.loads(path.read_bytes())["weight_map"].values()):
            file_of(source, shard)
    weights = {}
    for name, w in tn.load(path, device=device).items():
        for theirs, ours in GGUF_NAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = w if w.ndim > 1 else w.astype(tn.float32)
    key_heads = c.get("num_key_value_heads", heads)
    return Config(c["num_hidden_layers"], key_heads, width, c["rms_norm_eps"], rotation), weights


def read_model(source: str, device: Any) -> tuple[Config, dict[str, Any]]:
    """The sizes, and the weights under GGUF's names."""
    try:
        config, weights = (gguf_model if is_gguf(source) else hugging_face_model)(source, device)
        weights.setdefault("output.weight", weights["token_embd.weight"])
    except KeyError as key:
        raise ValueError(f"{source} is not a whole model: it has no {key}") from None
    parts = [name for name in GGUF_NAMES.values() if name.startswith(("attn", "ffn"))]
    for name in ("output_norm", *(f"blk.{i}.{p}" for i in range(config.layers) for p in parts)):
        if name + ".weight" not in weights:
            raise ValueError(f"{source} is not a whole model: it has no '{name}.weight'")
    return config, weights


def gguf_tokenizer(source: str, t: dict[str, Any]) -> Tokenizer:
    """`t` is the metadata under "tokenizer.ggml"."""
    require(t.get("model") in ("gpt2", "llama"), source, f"the tokenizer {t.get('model')!r}")
    tokens, ids = t["tokens"], {token: i for i, token in enumerate(t["tokens"])}
    if t["model"] == "gpt2":
        pre = t.get("pre", "gpt-2")
        require(pre in SPLITS, source, f"the pre-tokenizer {pre!r}")
        merges = [tuple(pair.split(" ")) for pair in t["merges"]]
        tokenizer = Tokenizer(BPE(ids, merges, ignore_merges=pre == "llama-bpe"))
        steps = [pre_tokenizers.Split(Regex(cut), "isolated")] if (cut := SPLITS[pre]) else []
        last = pre_tokenizers.ByteLevel(
            add_prefix_space=False, use_regex=pre in ("gpt-2", "smollm")
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
        tokenizer.decoder = decoders.ByteLevel()
    else:  # SentencePiece joins the two neighbours that make the token of the highest score.
        ranked = sorted(ids, key=lambda token: -t["scores"][ids[token]])
        cuts = ((token[:i], token[i:]) for token in ranked for i in range(1, len(token)))
        merges = [(a, b) for a, b in cuts if a in ids and b in ids]
        tokenizer = Tokenizer(BPE(ids, merges, byte_fallback=True))
        prefix = [normalizers.Prepend("▁")] if t.get("add_space_prefix", True) else []
        tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    kinds = list(zip(tokens, t.get("token_type", []), strict=False))
    tokenizer.add_special_tokens([token for token, kind in kinds if kind == CONTROL])
    tokenizer.add_tokens([token for token, kind in kinds if kind == USER_DEFINED])
    if t.get("add_bos_token", t["model"] == "llama" or t.get("pre") == "llama-bpe"):
        first = [("first", t.get("bos_token_id", 1))]
        tokenizer.post_processor = processors.TemplateProcessing("first $A", special_tokens=first)
    return tokenizer


def read_chat(source: str) -> Chat:
    """The tokenizer and the chat template."""
    if is_gguf(source):
        with tn.open(source) as file:
            t = {key.removeprefix("tokenizer.ggml."): value for key, value in file.metadata.items()}
        tokenizer = gguf_tokenizer(source, t)
        first, last = t.get("bos_token_id", 1), t.get("eos_token_id", 2)
        stops = {last, t.get("eot_token_id", last), t.get("eom_token_id", last)}
        template = t.get("tokenizer.chat_template")
        return Chat(tokenizer, template, t["tokens"][first], t["tokens"][last], stops)
    tokenizer = Tokenizer.from_str(file_of(source, "tokenizer.json").read_text("utf-8"))
    c = json_of(source, "tokenizer_config.json")
    marks = [c.get(key) or "" for key in ("bos_token", "eos_token")]
    first, last = [mark["content"] if isinstance(mark, dict) else mark for mark in marks]
    template = c.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    if template is None and (path := file_of(source, "chat_template.jinja", False)).exists():
        template = path.read_text("utf-8")
    ends = json_of(source, "generation_config.json", False).get("eos_token_id")
    stops = {tokenizer.token_to_id(last), *(ends if isinstance(ends, list) else [ends])}
    return Chat(tokenizer, template, first, last, stops - {None})
