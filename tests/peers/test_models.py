"""The examples, against the same models in PyTorch on the CPU."""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from huggingface_hub import constants
from support import DEVICE, ROOT, assert_matches, host, tensor

sys.path += [str(ROOT), str(ROOT / "examples")]

import gpt2
import minilm
import resnet18
import whisper
from _hub import Unavailable, fetch

from bench.cases import torch_models

pytestmark = [pytest.mark.any_device, pytest.mark.needs_gpu]

# The seeded weights of checks/stand_in_models.py must still equal PyTorch's, but mean nothing.
REAL_MODELS = not os.environ.get("TENSORN_STAND_IN_MODELS")


@contextmanager
def fetching_models() -> Iterator[None]:
    """A failed download fails the test, unless the user has set HF_HUB_OFFLINE."""
    try:
        with torch.inference_mode():
            yield
    except Unavailable as reason:
        if constants.HF_HUB_OFFLINE:
            pytest.skip(str(reason))
        pytest.fail(f"{reason}. Set HF_HUB_OFFLINE=1 to skip what is not cached.", pytrace=False)


def run_example(name: str, *arguments: str, **environment: str) -> list[str]:
    command = [sys.executable, str(ROOT / "examples" / f"{name}.py"), *arguments]
    command += ["--device", DEVICE]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_minilm() -> None:
    with fetching_models():
        ours = minilm.MiniLM(DEVICE)
        fetch(minilm.REPO, "config.json")
        theirs = torch_models.pretrained("AutoModel", minilm.REPO)
        for texts in ([minilm.QUERY, *minilm.SENTENCES], [""], ["A long text. " * 99, "Hi"]):
            ids, mask = ours.tokenize(texts)
            want = torch_models.minilm_embed(
                theirs, torch.tensor(host(ids)), torch.tensor(host(mask))
            )
            assert_matches(ours.embed(ids, mask), want.numpy(), atol=1e-4)
    lines = run_example("minilm", "a pet", "The tax is due.", "My dog barks.", "It may rain.")
    assert len(lines) == 4
    if REAL_MODELS:
        assert lines[1].endswith("My dog barks.")


def test_minilm_says_in_one_line_that_it_has_no_model(tmp_path: Path) -> None:
    (line,) = run_example("minilm", HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    assert line.startswith(f"Could not fetch {minilm.REPO}")


@pytest.mark.skipif(not REAL_MODELS, reason="Whisper has no stand-in")
def test_whisper(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    from transformers import WhisperFeatureExtractor

    path, speaker = str(tmp_path / "speech.wav"), shutil.which("espeak-ng")
    if speaker:
        subprocess.run([speaker, "-s", "130", "-w", path, "Good morning, how are you?"], check=True)
    else:
        soundfile.write(path, np.sin(np.linspace(30, 110, 44_100) ** 2) / 4, 22_050)
    audio = whisper.read_audio(path)
    with fetching_models():
        ours = whisper.Whisper(DEVICE)
        fetch(whisper.REPO, "config.json")
        theirs = torch_models.pretrained("AutoModelForSpeechSeq2Seq", whisper.REPO)
        mel = WhisperFeatureExtractor()(audio.numpy(), sampling_rate=whisper.RATE).input_features[0]
        assert_matches(ours.log_mel(audio), mel, atol=1e-3)
        states = theirs.model.encoder(torch.tensor(mel)[None])
        (tokens,) = theirs.generate(encoder_outputs=states, max_new_tokens=10).tolist()
    assert tokens and list(itertools.islice(ours.tokens(audio), 10)) == tokens
    if speaker:
        monkeypatch.setattr(whisper, "Whisper", lambda device: ours)
        monkeypatch.setattr(sys, "argv", ["whisper.py", path, "--language", "en"])
        whisper.main()
        assert "morning" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("subtype", "rate", "channels"),
    [("PCM_U8", 8000, 1), ("PCM_16", 44_100, 2), ("PCM_24", 96_000, 6), ("FLOAT", 16_000, 1)],
)
def test_whisper_reads_any_wav(subtype: str, rate: int, channels: int, tmp_path: Path) -> None:
    def tone(rate: int) -> np.ndarray:
        return np.sin(2 * np.pi * 440 * np.arange(rate // 4) / rate) / 2

    soundfile.write(tmp_path / "a.wav", np.tile(tone(rate)[:, None], channels), rate, subtype)
    audio = whisper.read_audio(str(tmp_path / "a.wav")).numpy()
    np.testing.assert_allclose(audio[200:-200], tone(whisper.RATE)[200:-200], atol=0.02)


def test_whisper_cuts_long_sound_in_pauses(rng: np.random.Generator) -> None:
    audio = rng.standard_normal(70 * whisper.RATE, np.float32)
    for second in (27, 53):
        audio[second * whisper.RATE :][: whisper.RATE // 2] = 0
    parts = [host(part) for part in whisper.pieces(tensor(audio))]
    assert [round(len(part) / whisper.RATE) for part in parts] == [27, 26, 17]
    np.testing.assert_array_equal(np.concatenate(parts), audio)


def test_resnet18(rng: np.random.Generator) -> None:
    with fetching_models():
        ours = resnet18.ResNet18(DEVICE)
        fetch(resnet18.LABELS_REPO, "config.json")
        weights = torch_models.resnet18_weights(fetch(resnet18.REPO, "model.safetensors"))
        photo = resnet18.read_photo(resnet18.sample_photo()).numpy()
        for images in (photo, rng.standard_normal((3, 3, 97, 131), np.float32)):
            want = torch_models.resnet18_logits(weights, torch.tensor(images))
            assert_matches(ours.logits(tensor(images)), want.numpy(), atol=1e-4)
    lines = run_example("resnet18")
    assert lines
    if REAL_MODELS:
        assert "daisy" in " ".join(lines)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gpt2(dtype: str) -> None:
    with fetching_models():
        ours = gpt2.GPT2(dtype, DEVICE)
        fetch(gpt2.REPO, "config.json")
        theirs = torch_models.pretrained("AutoModelForCausalLM", gpt2.REPO)
        for weight in theirs.parameters():
            if weight.ndim == 2:
                weight.data = weight.to(getattr(torch, dtype)).float()
        ids = ours.tokenizer.encode(gpt2.PROMPT).ids
        want = theirs(torch.tensor([ids])).logits[0].numpy()
        cache = ours.new_cache(len(ids))
        for start, end in ((0, 4), (4, 5), (5, len(ids))):
            assert_matches(ours.logits(ids[start:end], cache, start), want[end - 1], atol=1e-3)
        tokens = torch_models.gpt2_generate(theirs, ids, 12)
        assert list(ours.generate(ids, 12)) == tokens
    text = "\n".join(run_example("gpt2", "--tokens", "12", "--dtype", dtype))
    assert text.strip() == ours.tokenizer.decode(ids + tokens).strip()
