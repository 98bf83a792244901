"""Each rule against PyTorch, in float64. Its complex gradients are the conjugates of ours."""

import gradient_cases
import numpy as np
import pytest
import torch
from gradient_support import floats_in, noise
from support import host, random_layout, tensor

import tensorn as tn

pytestmark = pytest.mark.any_device


def flattened(result):
    return (
        [t for x in result for t in flattened(x)] if isinstance(result, tuple | list) else [result]
    )


@pytest.mark.parametrize(("case", "is_complex"), gradient_cases.CASES)
def test_a_rule_matches_pytorch(case, is_complex, rng):
    source, *_, theirs = [*case.split(" | ")] * 2
    arrays, indices = gradient_cases.operands(rng, source, is_complex)
    ours = gradient_cases.as_function(source, arrays, tn=tn, i=tensor(indices))
    scope = {"tn": torch, "F": torch.nn.functional, "i": torch.tensor(indices)}
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays.values()]
    wants = flattened(gradient_cases.as_function(theirs, arrays, **scope)(*leaves))
    given = [tensor(random_layout(rng, x)) for x in arrays.values()]
    results, back = tn.vjp(lambda *args: floats_in(ours(*args)), *given)
    weights = [noise(rng, t) for t in results]
    loss = 0
    for got, want, w in zip(results, wants, weights, strict=True):
        np.testing.assert_allclose(host(got), want.detach().resolve_conj(), rtol=1e-8, atol=1e-10)
        loss += (want * torch.tensor(w)).real.sum()
    for got, want in zip(
        back(weights), torch.autograd.grad(loss, leaves, materialize_grads=True), strict=True
    ):
        np.testing.assert_allclose(host(got), want.conj().resolve_conj(), rtol=1e-7, atol=1e-8)
