# cython: binding=False
"""Whether a call can get at an array, through which it could write a tensor's memory unseen.

The search follows arguments, closures, defaults, the globals that code names, and the attributes
and classes of Python objects. Whatever it cannot see through counts as an array.
"""

import builtins
import collections
import dis
import functools
import gc
import sys
import types

import numpy as np

from tensorn._core.arguments import TF32, NumberType
from tensorn._core.memory import Device
from tensorn._core.tensor import Tensor


cdef extern from "Python.h":
    void* current_frame "PyEval_GetFrame"()


cdef enum:
    MOST_OBJECTS = 20_000
    IMMUTABLE_TYPE = 1 << 8  # In a class's __flags__: no class statement made it.


# These hold on to no array of their users'.
cdef frozenset PACKAGES = frozenset({
    "tensorn", "numpy", "ml_dtypes", "builtins", "math", "cmath", "operator", "_operator",
    "functools", "_functools", "itertools", "collections", "abc", "enum", "typing",
})
cdef frozenset LEAVES = frozenset({
    type(None), bool, int, float, complex, str, bytes, range, type(...), Tensor, Device, TF32,
    NumberType, np.ufunc, type(np.sum), types.MemberDescriptorType, types.GetSetDescriptorType,
    *[kind for kind in np.sctypeDict.values() if issubclass(kind, (np.number, np.bool_))],
})
# All that these hold is known to the garbage collector.
cdef frozenset HOLDERS = frozenset({
    object, tuple, list, dict, set, frozenset, slice, property, staticmethod, classmethod,
    types.CellType, types.MethodType, types.SimpleNamespace, collections.OrderedDict,
    collections.defaultdict, functools.partial,
    type(collections.namedtuple("Pair", "first").first),
})
cdef frozenset ESCAPES = frozenset({"__import__", "breakpoint", "eval", "exec", "globals"})
cdef object FunctionType = types.FunctionType, BuiltinType = types.BuiltinFunctionType
cdef object ModuleType = types.ModuleType, dtype = np.dtype


cdef bint is_trusted(object module_name) except -1:
    return type(module_name) is str and (<str>module_name).partition(".")[0] in PACKAGES


@functools.lru_cache(maxsize=1024)
def _global_names(code):
    """The globals that some code reads, or None if it can get at more than it names."""
    names = set()
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and not is_trusted(step.argval):
            return None
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(step.argval)
    for constant in code.co_consts:
        inner = _global_names(constant) if isinstance(constant, types.CodeType) else ()
        if inner is None:
            return None
        names.update(inner)
    return None if names & ESCAPES else tuple(names)


cdef bint follow_function(list found, object f) except -1:
    cdef dict scope = f.__globals__
    found += (f.__closure__, f.__defaults__, f.__kwdefaults__, f.__dict__ or None)
    if is_trusted(scope.get("__name__")):
        return True
    names = _global_names(f.__code__)
    if names is None:
        return False
    for name in <tuple>names:
        found.append(scope[name] if name in scope else getattr(builtins, name, None))
    return True


cdef bint follow_class(list found, object kind) except -1:
    home = kind.__module__  # A class that `exec` or `type` made may only claim to be from there.
    if is_trusted(home) and (
        kind.__flags__ & IMMUTABLE_TYPE
        or getattr(sys.modules.get(home), kind.__name__, None) is kind
    ):
        return True
    found += kind.__bases__
    for name, value in vars(kind).items():
        # Annotations, the fields of dataclasses and the like are Python's own notes.
        if type(value) is FunctionType or not (name[:2] == "__" or name == "_abc_impl"):
            found.append(value)
    return not kind.__flags__ & IMMUTABLE_TYPE


cdef bint follow_instance(list found, object value, object holder) except -1:
    for kind in type(value).__mro__:
        if kind not in HOLDERS and kind is not holder and kind.__flags__ & IMMUTABLE_TYPE:
            return False
    found += gc.get_referents(value)
    return True


# Adds what a value gives access to. False if that cannot be known.
cdef bint follow(list found, object value, object holder) except -1:
    kind = type(value)
    if kind is tuple or kind is list:
        if len(value) > MOST_OBJECTS:
            return False
        found += value
        return True
    if kind is FunctionType:
        return follow_function(found, value)
    if kind is ModuleType:
        return is_trusted(value.__name__)
    if kind is BuiltinType:
        found.append(value.__self__)
        return value.__self__ is not None and value.__name__ not in ESCAPES
    if isinstance(value, type):
        return follow_class(found, value)
    if kind.__name__ == "cython_function_or_method":
        return is_trusted(value.__module__)
    return isinstance(value, dtype) or follow_instance(found, value, holder)


# What the function has taken out of a container is now in its variables.
cdef int follow_frames(list found, object caller) except -1:
    frame = sys._getframe() if current_frame() != NULL else None
    while frame is not None and frame is not caller:
        if not is_trusted(frame.f_globals.get("__name__")):
            found += frame.f_locals.values()
        frame = frame.f_back
    return 0


def may_reach_arrays(tuple call not None, holder, caller):
    """Whether a function and its arguments may lead to memory that is not held by a tensor.

    `holder` is one more compiled class whose contents the garbage collector knows. The call
    may be under way, in the frames above `caller`.
    """
    cdef list found = list(call)
    follow_frames(found, caller)
    cdef set seen = set()
    cdef Py_ssize_t k = 0
    while k < len(found):
        value = found[k]
        k += 1
        if type(value) in LEAVES or id(value) in seen:
            continue
        seen.add(id(value))
        if not follow(found, value, holder) or len(found) > MOST_OBJECTS:
            return True
    return False
