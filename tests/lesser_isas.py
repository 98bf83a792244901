"""Prints the instruction sets below the one that tensorn chooses on this CPU."""

from tensorn._core.memory import cpu_config

ISAS = ["baseline", "avx2", "avx512"]

print(*ISAS[: ISAS.index(cpu_config()["instruction set"])])
