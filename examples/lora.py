"""Fine-tunes a Llama-family model with LoRA, and saves an adapter that PEFT loads.

The model stays frozen, as it is stored: in bfloat16, or in the blocks of a quantised GGUF file.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from _hub import Unavailable
from _llama_files import Chat, check_text, read_chat
from llama import REPO, Conversation, Llama
from tqdm import tqdm

import tensorn as tn

TARGETS = {"attn_q": "q_proj", "attn_v": "v_proj"}  # The matrices to adapt, and PEFT's names.
LESSONS = [
    ("What is tensorn?", "tensorn is a small, fast tensor library for Python."),
    ("Which files does tensorn open?", "It opens safetensors, GGUF, PyTorch and NumPy files."),
    ("How do I get a gradient in tensorn?", "Call tn.grad on your function."),
    ("How do I fuse operations in tensorn?", "Decorate your function with tn.fuse."),
]
IGNORED = -100

Adapter = dict[str, dict[str, tn.Tensor]]  # For each matrix, its two thin factors "A" and "B".
Batch = tuple[np.ndarray, np.ndarray]


class AdaptedLlama(Llama):
    """Adds B @ A to some of the matrices."""

    adapter: Adapter

    def add_adapter(self, rank: int, rng: np.random.Generator) -> None:
        self.adapter = {}
        for name in (f"blk.{i}.{kind}" for i in range(self.config.layers) for kind in TARGETS):
            rows, columns = self.weights[name + ".weight"].shape
            first = tn.randn((rank, columns), dtype=tn.float32, device=self.device, rng=rng)
            second = tn.zeros((rows, rank), tn.float32, device=self.device)
            self.adapter[name] = {"A": first / columns**0.5, "B": second}

    def project(self, x: tn.Tensor, name: str, **options: Any) -> tn.Tensor:
        y = super().project(x, name, **options)
        if name not in self.adapter:
            return y
        a, b = self.adapter[name]["A"], self.adapter[name]["B"]
        if name.endswith("attn_q") and self.config.rotation.get("interleaved"):
            # GGUF has the two halves of each head's rows interleaved, and PEFT does not.
            halves = b.reshape(-1, 2, self.config.head_width // 2, b.shape[1])
            b = halves.swapaxes(1, 2).reshape(b.shape)
        return tn.linear(tn.linear(x, a), b, residual=y)

    def save_adapter(self, folder: Path, base: str) -> None:
        tensors: dict[str, tn.Tensor] = {}
        for name, factors in self.adapter.items():
            _, layer, kind = name.split(".")
            module = f"base_model.model.model.layers.{layer}.self_attn.{TARGETS[kind]}"
            tensors |= {f"{module}.lora_{which}.weight": t for which, t in factors.items()}
        rank = len(factors["A"])
        config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base}
        sizes = {"r": rank, "lora_alpha": rank, "target_modules": [*TARGETS.values()]}
        folder.mkdir(parents=True, exist_ok=True)
        tn.save(folder / "adapter_model.safetensors", tensors)
        (folder / "adapter_config.json").write_text(json.dumps(config | sizes, indent=2))


def as_batch(chat: Chat, lessons: list[tuple[str, str]]) -> Batch:
    """Rows of tokens, and the token to predict after each. Only the answers count."""
    rows = []
    for question, answer in lessons:
        asked = chat.encode([{"role": "user", "content": question}])
        said = chat.tokenizer.encode(answer + chat.last, add_special_tokens=False).ids
        if not asked:
            raise ValueError("a prompt cannot be empty, since this model has no chat template")
        rows.append(((asked + said)[:-1], [IGNORED] * (len(asked) - 1) + said))
    ids = np.zeros((len(rows), max(len(row) for row, _ in rows)), np.int64)
    labels = np.full_like(ids, IGNORED)
    for k, (row, following) in enumerate(rows):
        ids[k, : len(row)], labels[k, : len(row)] = row, following
    return ids, labels


def train(model: AdaptedLlama, batches: list[Batch], steps: int, lr: float) -> Iterator[float]:
    """Gives the loss before each step."""

    def loss(adapter: Adapter, ids: np.ndarray, labels: np.ndarray) -> tn.Tensor:
        model.adapter = adapter
        counted = labels != IGNORED  # The other tokens need no logits.
        logits = model.project(model.states(ids)[counted], "output")
        return tn.cross_entropy(logits, labels[counted])

    params = model.adapter
    optimiser = tn.optim.AdamW(params, lr=lr)
    for step in range(steps):
        value, grads = tn.value_and_grad(loss)(params, *batches[step % len(batches)])
        optimiser.step(tn.optim.clip_by_global_norm(grads, 1.0)[0])
        model.adapter = params
        yield value.item()


def text_of(value: Any) -> str:
    if type(value) not in (str, int):
        raise ValueError(f"{json.dumps(value)[:60]} is not a string")
    return check_text(str(value))


def read_lessons(path: Path) -> list[tuple[str, str]]:
    lessons = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip():
            try:
                lesson = json.loads(line)
                lessons.append((text_of(lesson["prompt"]), text_of(lesson["completion"])))
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(
                    f'{path}, line {number}: each line needs a JSON object with a "prompt" and a '
                    f'"completion", in UTF-8 ({error})'
                ) from None
    if not lessons:
        raise ValueError(f"{path} is empty")
    return lessons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=REPO, help="a GGUF file, a folder or a name on the Hub")
    parser.add_argument("--data", type=Path, help='lines of {"prompt": ..., "completion": ...}')
    parser.add_argument("--output", type=Path, default="adapter", help="a new folder")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--device", type=tn.Device, default="cpu")
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output} exists already; choose another --output")
    if min(options.steps, options.rank) <= 0 or not 0 < options.lr < np.inf:
        parser.error("--steps, --rank and --lr must be positive")
    rng = np.random.default_rng(0)
    try:
        lessons = read_lessons(options.data) if options.data else LESSONS
        model, chat = AdaptedLlama(options.model, options.device), read_chat(options.model)
        batches = [as_batch(chat, lessons[k : k + 4]) for k in range(0, len(lessons), 4)]
        options.output.mkdir(parents=True)  # Find out before training that it can be made.
        options.output.rmdir()
    except (Unavailable, OSError, RuntimeError, ValueError) as reason:
        raise SystemExit(reason) from None
    if options.steps < len(batches):
        seen = f"the first {4 * options.steps} of {len(lessons)} lessons"
        print(f"Training on {seen}; all of them take --steps {len(batches)}")
    model.add_adapter(options.rank, rng)
    losses = tqdm(train(model, batches, options.steps, options.lr), total=options.steps)
    for value in losses:
        if not np.isfinite(value):
            raise SystemExit(f"The loss became {value}; try a lower --lr")
        losses.set_postfix(loss=f"{value:.3f}")
    model.save_adapter(options.output, options.model)
    question = lessons[0][0]
    conversation = Conversation(model, chat, batches[0][0].shape[1] + 40)
    print(question, "".join(conversation.reply(question, 40, 0, 1, rng)))
    print(f"Saved the adapter in {options.output}")


if __name__ == "__main__":
    main()
