"""The dict that `load` gives."""

from typing import Any, Self

from tensorn.io._entries import Origin


class Loaded(dict[str, Any]):
    """A file's tensors, with its `metadata`, which `save` writes back."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.metadata: dict[str, Any] = {}
        self._origin: Origin | None = None

    # What NumPy's `load` gives for an archive has these.

    @property
    def files(self) -> list[str]:
        return list(self)

    def close(self) -> None:
        """Nothing is left to do: the file was closed once it had been read."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def copy(self) -> Self:
        result = type(self)(self)
        result.metadata, result._origin = self.metadata.copy(), self._origin
        return result

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        result = self.copy()
        result.update(other)
        return result

    __copy__ = copy

    def __reduce__(self) -> Any:
        return rebuild_mapping, (self.metadata,), None, None, iter(self.items())


def rebuild_mapping(metadata: dict[str, Any]) -> Loaded:
    """Return the dict that `load` gave, for a pickle to put the tensors in."""
    loaded = Loaded()
    loaded.metadata = metadata
    return loaded


rebuild_mapping.__module__ = "tensorn._serialize"  # The only module that pickles may name.
