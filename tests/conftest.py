import os
import zlib
from collections.abc import Iterator
from pathlib import Path

import double
import numpy as np
import pytest

import tensorn as tn

collect_ignore = ["peers"]  # Unless named on the command line: they need PyTorch and models.

CUDA_TESTS = Path(__file__).parent / "cuda"

MARKERS = [
    "once: slow, and the same under every TENSORN_ISA",
    "any_device: also runs under --device cuda and --device double, on support.DEVICE",
    "cpu_only: an exception within a module marked any_device",
    "needs_double: uses the double's settings or counters",
    "needs_gpu: too large for the double",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=0, help="draw other random cases")
    parser.addoption(
        "--device",
        choices=["cpu", "cuda", "double"],
        default="cpu",
        help="where the operations run; double is the stand-in for a GPU in tests/double",
    )


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    os.environ["TENSORN_TEST_TARGET"] = config.getoption("--device")
    if config.getoption("--device") == "double":
        double.install()


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    return (collection_path == CUDA_TESTS and config.getoption("--device") == "cpu") or None


def runs_on(target: str, item: pytest.Item) -> bool:
    marks = {mark.name for mark in item.iter_markers()}
    if item.path.is_relative_to(CUDA_TESTS):
        marks |= {"any_device", "not_cpu"}
    if target == "cpu":
        return not marks & {"not_cpu", "needs_double"}
    excluded = {"cpu_only", "needs_gpu" if target == "double" else "needs_double"}
    return "any_device" in marks and not marks & excluded


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    target = config.getoption("--device")
    config.hook.pytest_deselected(items=[item for item in items if not runs_on(target, item)])
    items[:] = [item for item in items if runs_on(target, item)]


@pytest.fixture(autouse=True)
def no_device_fault(request: pytest.FixtureRequest) -> Iterator[None]:
    """Work that the test queued and never waited for must not fault either."""
    yield
    if request.config.getoption("--device") == "double" and (fault := double.take_fault()):
        pytest.fail(fault, pytrace=False)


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
