from typing import final

from tensorn import Tensor

@final
class FileMap:
    def __new__(cls, descriptor: int, offset: int, nbytes: int) -> FileMap: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def dequantize(out: Tensor, type: int, blocks: memoryview) -> None: ...
