"""The CPU's shorter ways in `_numpy`, which a differentiated operand never takes."""

from tensorn._transforms.grad.steps import reasons

# They load on first use.
for name in ("fold_along", "fold_at", "fold_runs", "partition"):
    reasons[name] = "this kernel has no derivative; its function composes other primitives"
