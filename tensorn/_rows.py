"""Operations along one axis."""

__all__: list[str] = []
