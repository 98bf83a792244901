"""Values in any nest of dicts, lists and tuples. None is a nest with nothing in it."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Path = tuple[Any, ...]


def leaves(nest: Any, found: list[Any] | None = None) -> list[Any]:
    """Every value that is no nest, in order."""
    found = [] if found is None else found
    if isinstance(nest, (list, tuple)):
        for part in nest:
            leaves(part, found)
    elif isinstance(nest, dict):
        for part in nest.values():
            leaves(part, found)
    elif nest is not None:
        found.append(nest)
    return found


def paths(nest: Any, start: Path = ()) -> Iterator[Path]:
    """The keys and positions that lead to each of `leaves`."""
    if isinstance(nest, (list, tuple, dict)):
        for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from paths(part, (*start, key))
    elif nest is not None:
        yield start


def path_text(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def mapped(f: Callable[[Any], Any], nest: Any) -> Any:
    """A nest of the same classes, with `f` of each leaf."""
    if type(nest) is dict:
        return {key: mapped(f, part) for key, part in nest.items()}
    if isinstance(nest, (list, tuple)):
        parts = [mapped(f, part) for part in nest]
        return nest._make(parts) if hasattr(nest, "_make") else type(nest)(parts)
    if isinstance(nest, dict):
        result = copy.copy(nest)
        result.update({key: mapped(f, part) for key, part in nest.items()})
        return result
    return None if nest is None else f(nest)


def rebuilt(nest: Any, values: list[Any]) -> Any:
    """A nest like the given one, with these leaves."""
    return mapped(functools.partial(next, iter(values)), nest)


def aligned(nest: Any, other: Any, what: str, start: Path = ()) -> list[Any]:
    """What `other` has at the place of each of the nest's leaves. `what` names it in errors.

    Its dicts may have their keys in another order, and a None stands for all the leaves beneath it.
    """
    if not isinstance(nest, (list, tuple, dict)):
        return [] if nest is None else [other]
    if other is None:
        return [None] * len(leaves(nest))
    if isinstance(nest, dict):
        fits = isinstance(other, Mapping) and other.keys() == nest.keys()
    else:
        fits = isinstance(other, (list, tuple)) and len(other) == len(nest)
    if not fits:
        raise ValueError(f"{path_text(what, start)} {_mismatch(nest, other)}")
    found = []
    for key, part in nest.items() if isinstance(nest, dict) else enumerate(nest):
        if isinstance(part, (list, tuple, dict)):
            found += aligned(part, other[key], what, (*start, key))
        elif part is not None:
            found.append(other[key])
    return found


def _mismatch(nest: Any, other: Any) -> str:
    if isinstance(nest, dict) and isinstance(other, Mapping):
        for key in nest:
            if key not in other:
                return f"lacks the key {key!r}"
        return f"has the unknown key {next(key for key in other if key not in nest)!r}"
    length = f" of {len(other)}" if isinstance(other, (list, tuple)) else ""
    return f"must be a {type(nest).__name__} of {len(nest)}, got {type(other).__name__}{length}"
