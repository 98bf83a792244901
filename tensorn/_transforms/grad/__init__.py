"""Reverse-mode differentiation: a tape, its backward sweep, and a rule for each primitive."""
