"""Transcribes a WAV file with Whisper, always choosing the likeliest next token."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import soundfile
import soxr
from _hub import Unavailable, fetch
from tokenizers import Tokenizer

import tensorn as tn

REPO = "openai/whisper-tiny"
RATE, FRAME, HOP, HEAD_WIDTH = 16_000, 400, 160, 64
WINDOW = 30 * RATE  # The model always hears this many samples.


def read_audio(path: str) -> tn.Tensor:
    """The file's sound as one channel of float32, at the model's rate."""
    with open(path, "rb") as file:
        samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    peak = abs(samples).max(initial=1)  # Floats are not always scaled to 1.
    if not tn.isfinite(peak):
        raise ValueError("some samples are not finite")
    return tn.asarray(soxr.resample((samples / peak).mean(axis=1), rate, RATE))


def pieces(audio: tn.Tensor) -> Iterator[tn.Tensor]:
    """Parts that fit the window, each cut in the quietest 0.2 s of its last 5 s."""
    searched, pause = 5 * RATE, RATE // 5
    while len(audio) > WINDOW:
        spans = tn.sliding_window_view(audio[WINDOW - searched : WINDOW], pause)[::HOP]
        cut = WINDOW - searched + int(tn.norm(spans, axis=1).argmin()) * HOP + pause // 2
        yield audio[:cut]
        audio = audio[cut:]
    yield audio


def split_heads(x: tn.Tensor, parts: int) -> tn.Tensor:
    """(batch, length, parts * width) as (parts, batch, heads, length, HEAD_WIDTH)."""
    return x.reshape(*x.shape[:2], parts, -1, HEAD_WIDTH).transpose(2, 0, 3, 1, 4)


class Stack:
    """What the encoder and the decoder share: their weights, and the parts of a layer."""

    def __init__(self, weights: Mapping[str, tn.Tensor], prefix: str) -> None:
        w = {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}
        self.layers = [f"layers.{i}" for i in range(sum(name.endswith("fc1.bias") for name in w))]
        for at in [name.removesuffix(".k_proj.weight") for name in w if ".k_proj." in name]:
            w[f"{at}.k_proj.bias"] = tn.zeros_like(w[f"{at}.v_proj.bias"])
            parts = "qkv" if at.endswith("self_attn") else "kv"  # These come from one product.
            for kind in ("weight", "bias"):
                w[f"{at}.{kind}"] = tn.concat([w.pop(f"{at}.{p}_proj.{kind}") for p in parts])
        self.weights: dict[str, Any] = {
            name: tn.pack(t) if t.ndim > 1 and "embed" not in name else t for name, t in w.items()
        }

    def pair(self, name: str) -> tuple[Any, tn.Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def project(self, x: tn.Tensor, norm: str, name: str, **options: Any) -> tn.Tensor:
        return tn.linear(tn.layer_norm(x, *self.pair(norm)), *self.pair(name), **options)

    def add_heads(self, x: tn.Tensor, heads: tn.Tensor, at: str) -> tn.Tensor:
        joined = heads.swapaxes(1, 2).reshape(x.shape)
        return tn.linear(joined, *self.pair(f"{at}.out_proj"), residual=x)

    def add_mlp(self, x: tn.Tensor, at: str) -> tn.Tensor:
        hidden = self.project(x, f"{at}.final_layer_norm", f"{at}.fc1", activation="gelu")
        return tn.linear(hidden, *self.pair(f"{at}.fc2"), residual=x)


class Encoder(Stack):
    """From log-mel spectrograms (batch, 80, 3000) to states (batch, 1500, width)."""

    def __init__(self, weights: Mapping[str, tn.Tensor]) -> None:
        super().__init__(weights, "model.encoder.")

    def __call__(self, mel: tn.Tensor) -> tn.Tensor:
        x = tn.conv1d(mel, *self.pair("conv1"), padding=1, activation="gelu")
        x = tn.conv1d(x, *self.pair("conv2"), stride=2, padding=1, activation="gelu")
        x = x.mT.contiguous().add_(self.weights["embed_positions.weight"])
        for at in self.layers:
            qkv = self.project(x, f"{at}.self_attn_layer_norm", f"{at}.self_attn")
            q, k, v = split_heads(qkv, 3)
            x = self.add_mlp(self.add_heads(x, tn.attention(q, k, v), f"{at}.self_attn"), at)
        return tn.layer_norm(x, *self.pair("layer_norm"))


class Decoder(Stack):
    """Scores the next token of one recording. Call `listen` first."""

    def __init__(self, weights: Mapping[str, tn.Tensor]) -> None:
        super().__init__(weights, "model.decoder.")
        self.context = len(self.weights["embed_positions.weight"])

    def listen(self, states: tn.Tensor) -> None:
        """Start a text about these states of the encoder."""
        heard = (tn.linear(states, *self.pair(f"{at}.encoder_attn")) for at in self.layers)
        self.heard = [split_heads(kv, 2).contiguous() for kv in heard]
        shape = (*self.heard[0].shape[:3], self.context, HEAD_WIDTH)
        self.said = [tn.empty(shape, dtype=states.dtype, device=states.device) for _ in self.layers]
        self.length = 0

    def __call__(self, ids: list[int]) -> tn.Tensor:
        """Add tokens to the text, and give the scores for the one after them."""
        w, start, end = self.weights, self.length, self.length + len(ids)
        x = (w["embed_tokens.weight"][ids] + w["embed_positions.weight"][start:end])[None]
        for at, said, heard in zip(self.layers, self.said, self.heard, strict=True):
            qkv = split_heads(self.project(x, f"{at}.self_attn_layer_norm", f"{at}.self_attn"), 3)
            said[..., start:end, :] = qkv[1:]
            k, v = said[..., :end, :]
            x = self.add_heads(x, tn.attention(qkv[0], k, v, causal=True), f"{at}.self_attn")
            q = self.project(x, f"{at}.encoder_attn_layer_norm", f"{at}.encoder_attn.q_proj")
            heads = tn.attention(split_heads(q, 1)[0], heard[0], heard[1])
            x = self.add_mlp(self.add_heads(x, heads, f"{at}.encoder_attn"), at)
        self.length = end
        last = tn.layer_norm(x[0, -1], *self.pair("layer_norm"))
        return tn.linear(last, w["embed_tokens.weight"])


class Whisper:
    def __init__(self, device: tn.Device | str = "cpu") -> None:
        self.device = device
        self.tokenizer = Tokenizer.from_file(fetch(REPO, "tokenizer.json"))
        self.rules = json.loads(Path(fetch(REPO, "generation_config.json")).read_bytes())
        features = json.loads(Path(fetch(REPO, "preprocessor_config.json")).read_bytes())
        self.filters = tn.asarray(features["mel_filters"], dtype=tn.float32, device=device)
        self.window = tn.hann_window(FRAME, dtype=tn.float32, device=device)
        weights = tn.load(fetch(REPO, "model.safetensors"), device=device)
        self.encoder, self.decoder = Encoder(weights), Decoder(weights)

    def log_mel(self, audio: tn.Tensor) -> tn.Tensor:
        """The spectrogram (80, 3000) of up to 30 s of sound."""
        padded = tn.pad(audio.to(self.device), (0, WINDOW - len(audio)))
        spectrum = tn.stft(padded, FRAME, HOP, window=self.window)[:, :-1]
        mel = tn.log10(tn.maximum(self.filters @ abs(spectrum) ** 2, 1e-10))
        return (tn.maximum(mel, mel.max() - 8) + 4) / 4

    def tokens(self, audio: tn.Tensor, language: str | None = None) -> Iterator[int]:
        """The text of up to 30 s of sound. Without a language, the model says which it hears."""
        rules, languages = self.rules, list(self.rules["lang_to_id"].values())
        self.decoder.listen(self.encoder(self.log_mel(audio)[None]))
        scores = self.decoder([rules["decoder_start_token_id"]])
        likeliest = languages[int(scores[languages].argmax())]
        spoken = rules["lang_to_id"][f"<|{language}|>"] if language else likeliest
        ids = [spoken, rules["task_to_id"]["transcribe"], rules["no_timestamps_token_id"]]
        banned = rules["suppress_tokens"] + rules["begin_suppress_tokens"]
        while self.decoder.length + len(ids) < self.decoder.context:
            scores = self.decoder(ids)
            scores[banned] = -tn.inf
            token = int(scores.argmax())
            if token == rules["eos_token_id"]:
                return
            yield token
            ids, banned = [token], rules["suppress_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a WAV file of any length; FLAC, Ogg and MP3 work too")
    parser.add_argument("--language", help="en, de, ja, ...; by default it is detected")
    parser.add_argument("--device", type=tn.Device, default="cpu", help="cpu, cuda, cuda:1, ...")
    options = parser.parse_args()
    try:
        audio = read_audio(options.file)
    except (OSError, TypeError, ValueError, soundfile.LibsndfileError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        raise SystemExit(f"Could not read {options.file} as sound: {cause}") from None
    if not audio.any():
        raise SystemExit(f"{options.file} has no sound in it.")
    try:
        model = Whisper(options.device)
    except Unavailable as reason:
        raise SystemExit(reason) from None
    known = [name.strip("<|>") for name in model.rules["lang_to_id"]]
    if options.language not in (None, *known):
        parser.error(f"--language must be one of {' '.join(known)}")
    for piece in pieces(audio):
        if piece.any():  # Of pure silence, the model would make up words.
            ids = list(model.tokens(piece, options.language))
            print(model.tokenizer.decode(ids).strip(), flush=True)


if __name__ == "__main__":
    main()
