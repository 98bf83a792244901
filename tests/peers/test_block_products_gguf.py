"""Products with blocks against the gguf package's elements, on every instruction set."""

import gguf
import numpy as np
import pytest
from block_product_support import FACTORS, random_blocks
from support import ROOT, run_python

CHECK = """
    import sys
    import numpy as np
    sys.path.insert(0, {tests!r})
    from block_product_support import FACTORS, assert_within_bounds, weight_of
    cases, rng = np.load({cases!r}), np.random.default_rng(0)
    for qtype in FACTORS:
        for m in (1, 5, 23):
            w = weight_of(cases[qtype], qtype)
            assert_within_bounds(rng, w, cases[qtype + " elements"], m)
    print("checked")
"""


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    rng, arrays = np.random.default_rng(0), {}
    for qtype in FACTORS:
        arrays[qtype] = blocks = random_blocks(rng, qtype, 41, 1024)
        kind = gguf.GGMLQuantizationType[qtype.upper()]
        arrays[qtype + " elements"] = gguf.dequantize(blocks, kind)
    np.savez(path := tmp_path_factory.mktemp("blocks") / "cases.npz", **arrays)
    return str(path)


@pytest.mark.parametrize(
    ("isa", "dots"), [("avx512", "1"), ("avx512", "0"), ("avx2", "1"), ("baseline", "0")]
)
def test_products_are_within_the_bound_of_rounding(isa, dots, cases):
    code = CHECK.format(tests=str(ROOT / "tests"), cases=cases)
    assert run_python(code, TENSORN_ISA=isa, TENSORN_BYTE_DOTS=dots) == "checked"
