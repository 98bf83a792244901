"""Whole trainings: the examples, and the benchmark's models beside PyTorch."""

import sys

import numpy as np
import pytest
import torch
from support import DEVICE, ROOT

sys.path += [str(ROOT), str(ROOT / "examples")]

import digits
import lora
import minimize
from _llama_files import read_chat
from peft import PeftModel
from transformers import AutoModelForCausalLM

import tensorn as tn
from bench.cases import training

pytestmark = [pytest.mark.any_device, pytest.mark.needs_gpu]


@pytest.mark.parametrize("name", training.JOBS)
def test_the_losses_follow_pytorchs(name):
    ours, theirs = (training.load(name, xp, DEVICE, steps=0) for xp in (tn, torch))
    losses = [(ours().item(), theirs().item()) for _ in range(3)]
    np.testing.assert_allclose(*zip(*losses, strict=True), rtol=1e-3)


def test_the_network_learns_the_digits():
    assert digits.train(3, DEVICE) > 0.95


@pytest.mark.cpu_only
def test_scipy_finds_the_noise_that_was_added(capsys):
    minimize.main()
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(0.3, abs=0.03)


def test_lora_follows_peft_from_the_adapter_that_it_saves(tmp_path):
    model = lora.AdaptedLlama(device=DEVICE)
    model.add_adapter(4, np.random.default_rng(0))
    model.save_adapter(tmp_path, lora.REPO)
    chat = read_chat(lora.REPO)._replace(template=None)  # Without a system prompt, it is quicker.
    ids, labels = lora.as_batch(chat, lora.LESSONS[:1])
    losses = list(lora.train(model, [(ids, labels)], 3, 2e-3))

    base = AutoModelForCausalLM.from_pretrained(lora.REPO, dtype=torch.float32)
    theirs = PeftModel.from_pretrained(base, tmp_path, is_trainable=True)
    params = [each for each in theirs.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(params, lr=2e-3)
    for ours in losses:
        logits = theirs(torch.tensor(ids)).logits
        loss = torch.nn.functional.cross_entropy(logits[0], torch.tensor(labels[0]))
        assert ours == pytest.approx(loss.item(), rel=1e-3)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimiser.step()
    assert losses[-1] < losses[0] - 0.1
