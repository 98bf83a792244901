"""`convert --quantize`: which type each tensor gets."""

import re

from tensorn._cli.terminal import counted, say, table, warn
from tensorn._layers.quantized import TYPES
from tensorn.io import _casts
from tensorn.io._blocks import Encoded, Kept
from tensorn.io._entries import FLOATS, Contents, Entry, Unreadable
from tensorn.io._errors import quote

# GGUF's `general.file_type` for a file that is mostly of each type.
FILE_TYPES = {
    "q8_0": 7,
    "q4_0": 2,
    "q4_1": 3,
    "q5_0": 8,
    "q5_1": 9,
    "q4_k": 14,
    "q5_k": 16,
    "q6_k": 18,
    "iq4_nl": 25,
}
# The smallest type with blocks of 32 that is about as exact.
_NARROWER = {"q4_k": "q5_0", "q5_k": "q5_1", "q6_k": "q8_0"}
# Among GGUF's names for the matrices of a model: those that llama.cpp adds, scales or convolves by,
# which it can do only with floats, and the small ones that choose experts or gate a state.
_NEEDS_FLOATS = re.compile(
    r"(?<!\.weight)$|norm\.|conv|ffn_gate_inp|token_types|(pos|position|patch)_embd|rel_(b|pos)"
    r"|altup|laurel|time_mix_(first|lerp|decay_w|[agvw]\d)"
)
_ADVICE = "its rows are not whole blocks, so choose its type with a transform of tensorn.save"


def _type_for(entry: Entry, qtype: str) -> str | None:
    options = (qtype, _NARROWER.get(qtype, qtype))
    return next((each for each in options if not entry.shape[-1] % TYPES[each].elements), None)


def apply(contents: Contents, qtype: str) -> list[tuple[str, str]]:
    """Have the float matrices written as blocks. Return those that take another type, with it."""
    before, entries = dict(contents.entries), contents.entries
    _casts.apply(contents, "float32")  # This applies the scales of fp8 weights.
    others, again = [], 0
    is_model = contents.metadata.get("general.architecture", "unknown") != "unknown"
    for name, entry in entries.items():
        if entry.kind not in FLOATS or isinstance(entry, Unreadable) or len(entry.shape) < 2:
            continue
        subject, (was, _) = f"{contents.path}: {quote(name)}", before[name].stored()
        chosen = _type_for(entry, qtype)
        if is_model and _NEEDS_FLOATS.search(name):
            entries[name], chosen = before[name], was.lower()
        elif chosen is None:
            chosen = "bfloat16" if was == "bfloat16" else "float16"
            entries[name] = _casts.Cast(entry, chosen, subject, False, _ADVICE)
        elif chosen == was.lower():
            entries[name] = before[name]
        else:
            again += before[name].blocks() is not None
            entries[name] = Kept(Encoded(entry, chosen, subject), chosen, entry.shape)
        if chosen != qtype:
            others.append((name, chosen))
    if again:
        warn(f"quantising {counted(again, 'tensor')} a second time, which adds to the error")
    contents.metadata["general.file_type"] = FILE_TYPES[qtype]
    contents.metadata["general.quantization_version"] = 2
    if contents.origin is not None:
        loss = contents.origin.loss or f"were quantised to {qtype}"
        contents.origin = contents.origin._replace(loss=loss, quantised=frozenset())
    return others


def report(contents: Contents, qtype: str, others: list[tuple[str, str]]) -> None:
    if others:
        elements = TYPES[qtype].elements
        say(f"Not {qtype}, as rows are not a multiple of {elements} or llama.cpp needs floats:")
        table([[f"  {name}", str(contents.entries[name].shape), kind] for name, kind in others])
