"""Random numbers. A location or a scale is differentiated as the sum or product that applies it."""

import tensorn._core.layers.random  # noqa: F401
from tensorn._transforms.grad.steps import refuse

refuse("draw", "a random draw has no derivative by its shape or rate; give it stop_gradient(x)")
