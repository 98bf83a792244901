"""GPUs: finding them, and their streams, events and graphs."""

from tensorn._core.cuda import Event, Graph, Stream, current_stream, set_tf32, synchronize
from tensorn.cuda._runtime import device_count, is_available
from tensorn.cuda._stream_pool import StreamPool

__all__ = [
    "Event",
    "Graph",
    "Stream",
    "StreamPool",
    "current_stream",
    "device_count",
    "is_available",
    "set_tf32",
    "synchronize",
]
