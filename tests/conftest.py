import zlib
from collections.abc import Iterator

import numpy as np
import pytest

import tensorn as tn

collect_ignore = ["peers"]  # Unless named on the command line: they need PyTorch and models.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=0, help="draw other random cases")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "once: slow, and the same under every TENSORN_ISA")


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """A generator that depends on the test's name, not on which tests ran before it."""
    name = zlib.crc32(request.node.name.encode())
    return np.random.default_rng([name, request.config.getoption("--seed")])


@pytest.fixture
def restore_threads() -> Iterator[None]:
    before = tn.get_num_threads()
    yield
    tn.set_num_threads(before)
