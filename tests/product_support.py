"""What the tests of products share: activations, and the error that a sum of products may have."""

import numpy as np
from scipy import special
from support import assert_matches, epsilon, host, numpy_dtype, precise

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, np.zeros((), x.dtype)),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "tanh": np.tanh,
}


def assert_sums(got, function, operands, dtype, activation=None, roundings=16):
    """`got` is the activation of `function(*operands)`, which only multiplies and adds.

    Integers must be exact. Floats may be off by a few roundings of the terms' magnitudes in the
    compute dtype, and one of the result in its own.
    """
    __tracebackhide__ = True
    activate = ACTIVATIONS[activation]
    if numpy_dtype(dtype).kind in "biu":
        assert_matches(got, activate(function(*(x.astype(dtype) for x in operands))), dtype)
        return
    want = activate(np.asarray(function(*map(precise, operands))))
    magnitude = function(*(np.abs(precise(x)) for x in operands))
    compute = "float64" if dtype in ("float64", "complex128") else "float32"
    atol = roundings * epsilon(compute) * (magnitude + 1)
    if dtype.startswith("float8"):  # Near the largest value, a tie may round either way.
        near = np.abs(np.abs(want) - (464 if "e4m3" in dtype else 61440)) <= atol
        want = np.where(near, precise(host(got)), want)
        atol += 2.0**-9
    assert_matches(got, want, dtype, rtol=epsilon(dtype), atol=atol)
