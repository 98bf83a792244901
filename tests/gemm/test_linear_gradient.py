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
