"""linear's gradients against finite differences."""

import pytest
from gradient_support import check_gradient
from on_device import tn

pytestmark = [pytest.mark.any_device, pytest.mark.once]


@pytest.mark.parametrize(
    ("activation", "spread"), [(None, (2, 3, 5)), ("relu", (3, 1)), ("gelu", (5,))]
)
def test_gradients_of_linear_with_a_residual(rng, activation, spread):
    arrays = [rng.standard_normal(shape) for shape in [(2, 3, 4), (5, 4), (5,), spread]]
    check_gradient(
        lambda x, w, b, r: tn.linear(x, w, b, residual=r, activation=activation), *arrays, rng=rng
    )


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", ["tensor", "pack", "quantize"])
def test_an_activation_gets_sums_that_are_not_rounded(kind):
    x, w = (
        tn.full(shape, value, dtype="float16") for shape, value in [((2, 32), 50), ((64, 32), -100)]
    )
    w = tn.pack(w) if kind == "pack" else tn.quantize(w, "q8_0") if kind == "quantize" else w
    got, _ = tn.vjp(lambda x: tn.linear(x, w, activation="leaky_relu"), x)
    assert got.dtype == tn.linear(x, w, activation="leaky_relu").dtype
    assert got[0, 0].item() == pytest.approx(-1600, rel=1e-2)
