"""Fails each allocation of each call in turn, and prints what went wrong.

test_allocation_failures.py runs this with failing_malloc.c preloaded.
"""

import ctypes
import gc
import itertools
import operator
import sys

import workload

import tensorn as tn

TABLES_NOT_KEPT = "tn.fft.fft(a[0], 3**12)"
SHIM = ctypes.CDLL(None)
watching, asked, first, end, live = (
    ctypes.c_int.in_dll(SHIM, name) for name in ["watching", "asked", "first", "end", "live"]
)


def failing_in_c(call, start, stop):
    asked.value, first.value, end.value = 0, start, stop
    return call()


def failing_in_python(call, start, stop):
    from _testcapi import remove_mem_hooks, set_nomemory

    try:
        set_nomemory(start, stop)
        return call()
    finally:
        remove_mem_hooks()


def attempt(failing, call, start, stop):
    """The result's bits or the error's class, and how many blocks stayed allocated."""
    tn.default_pool("cpu").purge()
    live.value, watching.value = 0, 1
    try:
        result = failing(call, start, stop)
        watching.value = 0
        result = workload.bits(result)
    except Exception as error:
        watching.value = 0
        result = type(error)
    gc.collect()
    tn.default_pool("cpu").purge()
    return result, live.value


def stays_in_compiled_code(call):
    """CPython's frames and NumPy do not themselves survive every failed allocation."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    call()
    sys.setprofile(None)
    return events.count("call") == 1 and "np" not in call.__code__.co_names


def main(where, side):
    failing = {"c": failing_in_c, "python": failing_in_python}[where]
    tn.exp(tn.zeros(10**6))  # Starts the threads, whose record stays allocated.
    names = workload.operands(side)
    calls = workload.calls([*workload.WORKING, TABLES_NOT_KEPT], names)
    expected = {line: workload.bits(call()) for line, call in calls.items()}
    if where == "python":
        calls = {line: call for line, call in calls.items() if stays_in_compiled_code(call)}
    tensors = [value for value in names.values() if isinstance(value, tn.Tensor)]
    gc.collect()
    gc.freeze()
    refusals = 0
    for line, call in calls.items():
        references = [*map(sys.getrefcount, tensors)]
        for start in itertools.count():
            # One failure, which a retry may survive; then failures for as long as the call asks.
            for stop in (start + 1, start + (2**20 if where == "c" else 3)):
                result, leaked = attempt(failing, call, start, stop)
                if leaked or result not in (MemoryError, expected[line]):
                    print(f"{line}: failing from {start} gave {result!s:.40}, leaking {leaked}")
            if result == expected[line]:
                break
            refusals += 1
        # They may rise: Python 3.11's list() keeps its argument when it fails.
        if any(map(operator.lt, [*map(sys.getrefcount, tensors)], references)):
            print(f"{line}: an operand was released too often")
    print(refusals)


main(sys.argv[1], int(sys.argv[2]))
