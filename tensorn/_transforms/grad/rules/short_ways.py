"""The CPU's shorter ways, which a differentiated operand never takes."""

from tensorn._numpy.primitives import FOLD_ALONG, FOLD_AT, FOLD_RUNS, PARTITION
from tensorn._transforms.grad.steps import refuse

refuse(
    " ".join(each.name for each in (FOLD_ALONG, FOLD_AT, FOLD_RUNS, PARTITION)),
    "this kernel has no derivative; its function composes other primitives under grad",
)
