"""Optimisers, losses, norms and their gradients mean what PyTorch's do."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, random_values

import tensorn as tn
from tensorn import optim
from tensorn._core.layers.training import cross_entropy, group_norm
from tensorn._layers.index_add import index_add

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.4, 0.7), "weight_decay": 0.2, "amsgrad": True}),
    ("Adam", {"eps": 0.1, "weight_decay": 0.2, "maximize": True, "decoupled_weight_decay": True}),
    ("AdamW", {}),
]


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizers(name, options, rng):
    kinds = [((9, 7), "float64"), ((5,), "complex128"), ((40,), "float32")]
    theirs = [torch.from_numpy(random_values(rng, *kind)) for kind in kinds]
    ours = [tn.array(t.numpy()) for t in theirs]
    peer, optimizer = (
        getattr(torch.optim, name)(theirs, **options),
        getattr(optim, name)(ours, **options),
    )
    for step in range(12):
        grads = [random_values(rng, *kind) if rng.random() < 0.8 else None for kind in kinds]
        for t, g in zip(theirs, grads, strict=True):
            t.grad = None if g is None else torch.from_numpy(g.conj().copy())
        if step == 6:
            optimizer.lr = peer.param_groups[0]["lr"] = 0.03
        peer.step()
        optimizer.step(grads)
    for got, want, bound in zip(ours, theirs, (1e-13, 1e-13, 3e-6), strict=True):
        assert_matches(got, want.numpy(), rtol=bound, atol=bound)


def test_clipping(rng):
    theirs = [torch.zeros(n, dtype=torch.float64) for n in (3, 50)]
    grads = [rng.standard_normal(len(t)) for t in theirs]
    for t, g in zip(theirs, grads, strict=True):
        t.grad = torch.tensor(g)
    clipped, norm = optim.clip_by_global_norm(grads, 2.0)
    assert_matches(norm, torch.nn.utils.clip_grad_norm_(theirs, 2.0).numpy(), rtol=1e-14)
    for got, t in zip(clipped, theirs, strict=True):
        assert_matches(got, t.grad.numpy(), rtol=1e-6)  # PyTorch adds 1e-6 to the norm.


X, ROW, CHANNELS = (5, 6, 37), (37,), (6,)
LABELS = np.arange(30).reshape(5, 6) % 11
INDEX = np.array([2, 0, 2, 5])
LAYERS = {
    "softmax": (lambda x: tn.softmax(x, 1), lambda x: x.softmax(1), [X]),
    "log_softmax": (tn.log_softmax, lambda x: x.log_softmax(-1), [X]),
    "layer_norm": (tn.layer_norm, lambda x, *p: F.layer_norm(x, ROW, *p), [X, ROW, ROW]),
    "rms_norm": (tn.rms_norm, lambda x, w: F.rms_norm(x, ROW, w, 1e-6), [X, ROW]),
    "group_norm": (
        lambda x, *p: group_norm(x, 2, *p),
        lambda x, *p: F.group_norm(x, 2, *p),
        [X, CHANNELS, CHANNELS],
    ),
    "index_add": (
        lambda x, s: index_add(x, 1, INDEX, s, alpha=3),
        lambda x, s: torch.index_add(x, 1, torch.tensor(INDEX), s, alpha=3),
        [X, (5, 4, 37)],
    ),
} | {
    f"cross_entropy {options}": (
        lambda x, o=options: cross_entropy(x, LABELS, **o),
        lambda x, o=options: F.cross_entropy(x.movedim(-1, 1), torch.tensor(LABELS), **o),
        [X],
    )
    for options in (
        {},
        {"ignore_index": 3, "label_smoothing": 0.1},
        {"ignore_index": 0, "reduction": "none"},
        {"label_smoothing": 1.0, "reduction": "sum"},
    )
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(name, rng):
    ours, theirs, shapes = LAYERS[name]
    arrays = [rng.standard_normal(shape) for shape in shapes]
    y, backward = tn.vjp(ours, *arrays)
    g = np.asarray(rng.standard_normal(y.shape))
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    want = theirs(*leaves)
    wanted = want, *torch.autograd.grad(want, leaves, torch.tensor(g))
    for got, each in zip((y, *backward(g)), wanted, strict=True):
        assert_matches(got, each.detach().numpy(), rtol=1e-12, atol=1e-12)
