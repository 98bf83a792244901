"""Inline Cython that spares `Tensor`'s operators and indexing some of their work."""
