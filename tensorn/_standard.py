"""The rest of the Array API standard's namespace."""

__all__: list[str] = []
