"""The Llama example against transformers, on tiny models."""

import json
import sys

import numpy as np
import pytest
import torch
import transformers
from llama_cpp_support import METADATA, SPECIAL, WORDS, llama as llama_cpp, needs_llama_cpp
from support import DEVICE, ROOT, assert_matches, host, tensor
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tensorn as tn

sys.path.append(str(ROOT / "examples"))

import llama
import lora
from _llama_files import GGUF_NAMES, read_chat

TEXT = "In 2024, they'll  count 1234567 naïve cats.\n\nThe cat's hat isn't there; the end"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}\n{{ m.role }}: {{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
SIZES = {
    **{"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2},
}
LLAMA3 = {
    **{"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    **{"original_max_position_embeddings": 32, "rope_theta": 500.0},
}


def trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=300, initial_alphabet=alphabet, special_tokens=SPECIAL[:3], show_progress=False
    )
    tokenizer.train_from_iterator([TEXT, "1234567 " * 9], trainer)
    return tokenizer


def saved(folder, family="llama", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **options)
    theirs = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for vector in (w for w in theirs.parameters() if w.ndim == 1):
        vector += 0.3 * torch.randn_like(vector)
    theirs.save_pretrained(folder)
    return theirs


def saved_as_gguf(tmp_path):
    """A model whose weights are rounded to q8_0, and its file."""
    theirs, tensors = saved(tmp_path), {}
    for name, w in theirs.state_dict().items():
        value, order = w.numpy(), np.arange(len(w))
        if "q_proj" in name or "k_proj" in name:
            order = order.reshape(-1, 2, 8).swapaxes(1, 2).ravel()
        if w.ndim == 2:
            value = tn.quantize(value[order], "q8_0")
            w[order] = torch.from_dlpack(value.dequantize())
        for old, new in GGUF_NAMES.items():
            name = name.replace(old, new)
        tensors[name] = value
    sizes = {
        "llama.embedding_length": 64,
        "llama.block_count": 2,
        "llama.attention.head_count_kv": 2,
    }
    tn.save(path := tmp_path / "x.gguf", tensors, metadata=METADATA | sizes)
    return theirs, path


@pytest.mark.any_device
@pytest.mark.needs_gpu
@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {"rope_scaling": LLAMA3}), ("qwen2", {"tie_word_embeddings": True})],
)
def test_logits_match_transformers(family, options, tmp_path, rng):
    theirs, ids = saved(tmp_path, family, **options), rng.integers(0, 300, (2, 12))
    want, ours = theirs(torch.tensor(ids)).logits.numpy(), llama.Llama(str(tmp_path), DEVICE)
    assert_matches(ours.all_logits(ids), want, atol=2e-4)
    cache = ours.new_cache(12)
    for start, end in ((0, 5), (5, 6), (6, 12)):
        got = ours.logits(ids[0, start:end].tolist(), cache, start)
        assert_matches(got, want[0, end - 1], atol=2e-4)


@pytest.mark.any_device
@pytest.mark.needs_gpu
def test_a_quantised_file_and_a_gradient_through_it(tmp_path, rng):
    (theirs, path), ids = saved_as_gguf(tmp_path), rng.integers(0, 300, (2, 9))
    ours, gain = llama.Llama(str(path), DEVICE), theirs.model.layers[0].input_layernorm.weight

    def loss(weight):
        ours.weights["blk.0.attn_norm.weight"] = weight
        logits = ours.all_logits(ids)
        return tn.logsumexp(logits, -1).sum(), logits

    got, logits = tn.grad(loss, has_aux=True)(tensor(gain.numpy()))
    gain.requires_grad_()
    (want := theirs(torch.tensor(ids)).logits).logsumexp(-1).sum().backward()
    for a, b in ((logits, want.detach()), (got, gain.grad)):  # Rounding x costs a few percent.
        assert np.linalg.norm(host(a) - b.numpy()) < 0.08 * np.linalg.norm(b)


def test_peft_takes_an_adapter_of_a_gguf_file(tmp_path, rng):
    from peft import PeftModel

    (theirs, path), ids = saved_as_gguf(tmp_path), rng.integers(0, 300, (2, 9))
    ours = lora.AdaptedLlama(str(path))
    for name, w in ours.weights.items():  # So that x is not rounded.
        ours.weights[name] = w.dequantize() if w.ndim == 2 else w
    ours.add_adapter(3, rng)
    for factors in ours.adapter.values():
        factors["B"] += rng.standard_normal(factors["B"].shape, "f")
    ours.save_adapter(tmp_path / "adapter", str(tmp_path))
    want = PeftModel.from_pretrained(theirs, tmp_path / "adapter")(torch.tensor(ids)).logits
    assert_matches(ours.all_logits(ids), want.numpy(), atol=5e-4)


def test_lessons_are_text_or_refused(tmp_path):
    path = tmp_path / "x.jsonl"
    path.write_bytes('\ufeff{"prompt": "é", "completion": 4}\r\n\r\n'.encode())
    assert lora.read_lessons(path) == [("é", "4")]
    for value in ("null", '[{"role": "user", "content": "a"}]', "NaN", r'"\ud83d"'):
        path.write_text(f'\n{{"prompt": "a", "completion": {value}}}')
        with pytest.raises(ValueError, match=r"line 2.*not (a string|valid UTF-8)"):
            lora.read_lessons(path)


def test_a_model_that_would_be_misread_is_refused(tmp_path):
    _, path = saved_as_gguf(tmp_path)
    tensors = tn.load(path, quantized=True)
    tn.save(path, tensors, metadata=tensors.metadata | {"llama.rope.scale_linear": 4.0})
    with pytest.raises(ValueError, match="scaling of positions"):
        llama.Llama(str(path))
    del tensors["blk.1.ffn_up.weight"]
    tn.save(part := tmp_path / "part.gguf", tensors)
    with pytest.raises(ValueError, match=r"has no 'blk\.1\.ffn_up\.weight'"):
        llama.Llama(str(part))
    config = tmp_path / "config.json"
    scaled = {"quantization_config": {"quant_method": "fp8"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | scaled))
    with pytest.raises(ValueError, match="quantised weights"):
        llama.Llama(str(tmp_path))


def test_a_chat_reuses_its_cache(tmp_path, capsys, monkeypatch):
    theirs = saved(tmp_path)
    marks = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=trained_tokenizer(), **marks)
    tokenizer.save_pretrained(tmp_path)
    chat = llama.Conversation(llama.Llama(str(tmp_path), DEVICE), read_chat(str(tmp_path)), 200)
    for text in ("the cat", "and the hat?"):
        messages = [*chat.messages, {"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.encode(prompt, add_special_tokens=False)
        want = theirs.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)[0].tolist()
        answer = "".join(chat.reply(text, 6, 0, 1, None))
        assert chat.cached == want[:-1]
        assert tokenizer.decode(want[len(ids) :], skip_special_tokens=True).startswith(answer)
    monkeypatch.setattr(
        sys, "argv", ["llama", "the cat", "--model", str(tmp_path), "--tokens", "4"]
    )
    llama.main()
    assert "tokens" in capsys.readouterr().err
    sys.argv += ["--context", "5"]
    with pytest.raises(SystemExit, match="--context is 5"):
        llama.main()


def test_top_p_keeps_the_fewest_that_reach_it(rng):
    logits = tensor(np.log(np.float32([0.05, 0.5, 0.15, 0.3])))
    assert {llama.sample(logits, 1, 0.7, rng) for _ in range(50)} == {1, 3}
    flat = tensor(np.linspace(0, -0.01, 200, dtype="f"))
    assert 64 < max(llama.sample(flat, 1, 0.5, rng) for _ in range(50)) < 101


@needs_llama_cpp
@pytest.mark.parametrize("pre", ["gpt-2", "smollm", "llama-bpe", "qwen2", "sentencepiece"])
def test_a_files_tokenizer_agrees_with_llama_cpp(pre, tmp_path, rng):
    if pre == "sentencepiece":
        pieces = {TEXT.replace(" ", "▁")[i : i + n] for i in range(50) for n in (1, 2, 3)}
        tokens = SPECIAL + sorted(p for p in pieces.union(WORDS, TEXT) if not {"\n", "ï"} & set(p))
        own = {"scores": (-rng.random(len(tokens), "f")).tolist()}
    else:
        model = json.loads(trained_tokenizer().to_str())["model"]
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        own = {"model": "gpt2", "pre": pre, "merges": [" ".join(pair) for pair in model["merges"]]}
    bytes_ = [6] * 256 if pre == "sentencepiece" else []
    kinds = [2, 3, 3, *bytes_] + [1] * (len(tokens) - 3 - len(bytes_))
    own = {"scores": [0.0] * len(tokens), "tokens": tokens, "token_type": kinds} | own
    own |= {"bos_token_id": 1, "eos_token_id": 2}
    metadata = METADATA | {f"tokenizer.ggml.{key}": value for key, value in own.items()}
    tn.save(path := tmp_path / "x.gguf", {}, metadata=metadata)
    text = f"{TEXT}</s>the cat"
    want = llama_cpp("tokenize", "-m", path, "--ids", "--log-disable", "-p", text)
    assert str(read_chat(str(path)).tokenizer.encode(text).ids) == want.strip()
