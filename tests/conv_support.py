"""What the tests of convolution share: its definitions, as loops over the kernel's taps."""

import numpy as np
from support import INTEGERS, pick, random_array


def taps(kernel, size, stride, dilation):
    """Each tap, with the cells of a padded image that it meets in `size` positions."""
    for tap in np.ndindex(*kernel):
        parts = zip(tap, size, stride, dilation, strict=True)
        yield tap, (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in parts))


def conv2d(x, w, b=None, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    size = (x.shape[2:] - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    x, w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    y = np.zeros((len(x), *w.shape[:2], size.prod()), x.dtype)
    for tap, cells in taps(w.shape[3:], size, stride, dilation):
        y += w[..., *tap] @ x[cells].reshape(*x.shape[:3], -1)
    y = y.reshape(len(x), -1, *size)
    return y if b is None else y + b[:, None, None]


def conv_transpose2d(x, w, b, stride, padding, output_padding, groups, dilation):
    size = x.shape[2:]
    full = (np.array(size) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    x, w = x.reshape(len(x), groups, -1, np.prod(size)), w.reshape(groups, -1, *w.shape[1:])
    y = np.zeros((len(x), groups * w.shape[2], *(full + output_padding)), x.dtype)
    for tap, cells in taps(w.shape[3:], size, stride, dilation):
        y[cells] += (w[..., *tap].mT @ x).reshape(len(x), -1, *size)
    y = y[..., padding[0] : y.shape[2] - padding[0], padding[1] : y.shape[3] - padding[1]]
    return y + b[:, None, None]


def pair(rng, choices):
    return pick(rng, choices), pick(rng, choices)


def random_layer(rng, dtype, transposed=False, depthwise=False):
    """Operands and options for which the output is not empty."""
    groups, inputs, outputs = (pick(rng, c) for c in ([1, 1, 2, 5], [1, 2, 3, 9], [1, 2, 7, 20]))
    if depthwise:
        groups, inputs, outputs = pick(rng, [2, 4, 8, 16, 17, 31, 45]), 1, 1
    kernel, dilation = pair(rng, [1, 1, 2, 3, 3, 5]), pair(rng, [1, 1, 1, 2, 3, 7])
    stride, padding = pair(rng, [1, 1, 1, 2, 2, 3, 4]), pair(rng, [0, 0, 1, 2, 4])
    span = (np.array(kernel) - 1) * dilation + 1
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed:
        least = (2 * np.array(padding) - span) // stride + 2
        options["output_padding"] = tuple(rng.integers(np.maximum(stride, dilation)))
        shape = (groups * inputs, outputs, *kernel)
    else:
        least = span - 2 * np.array(padding)
        shape = (groups * outputs, inputs, *kernel)
    size = np.maximum(least, 1) + pair(rng, [0, 0, 1, 4, 13, 32])
    shapes = (pick(rng, [1, 3]), groups * inputs, *size), shape, (groups * outputs,)
    return [random_array(rng, shape, dtype, dtype in INTEGERS) for shape in shapes], options


def windows(x, kernel, stride, padding, fill):
    """The cells of each window, along a new first axis."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    size = (x.shape[2:] - np.array(kernel)) // stride + 1
    return np.stack([x[cells] for _, cells in taps(kernel, size, stride, (1, 1))])


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def of_weight(x, g, shape, stride, padding, dilation):
    """The gradient of a weight of this shape, given that of the result."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    groups = x.shape[1] // shape[1]
    rows = g.swapaxes(0, 1).reshape(groups, shape[0] // groups, -1)
    columns = (
        rows @ x[cells].swapaxes(0, 1).reshape(groups, shape[1], -1).mT
        for _, cells in taps(shape[2:], g.shape[2:], stride, dilation)
    )
    return np.stack(list(columns), -1).reshape(shape)
