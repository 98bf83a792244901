import os
import random
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import double
import numpy as np
import pytest

import tensorn as tn
from tensorn._transforms.lazy import set_eager_count

collect_ignore = ["peers"]  # Unless named on the command line: they need PyTorch and models.

CUDA_TESTS = Path(__file__).parent / "cuda"

MARKERS = [
    "once: slow, and the same under every TENSORN_ISA",
    "any_device: also runs under --device cuda and --device double, on support.DEVICE",
    "cpu_only: an exception within a module marked any_device",
    "not_cpu: runs only under --device cuda and --device double",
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
    parser.addoption(
        "--cases",
        type=int,
        help="how many cases each of a test's long loops takes: 0 is all, the default on the "
        "double is 3",
    )
    parser.addoption(
        "--variants", type=int, help="how many of each parametrised test to run; by default all"
    )


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    target, cases = config.getoption("--device"), config.getoption("--cases")
    os.environ["TENSORN_TEST_TARGET"] = target
    os.environ["TENSORN_TEST_CASES"] = str(3 * (target == "double") if cases is None else cases)
    set_eager_count(1024)  # So that `fuse` records operands that are small enough to be quick.
    if target == "double":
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


def seed_of(item: pytest.Item) -> list[int]:
    """It depends on the test's name, not on which tests ran before it."""
    return [zlib.crc32(item.name.encode()), item.config.getoption("--seed")]


def sampled(items: list[pytest.Item], count: int | None) -> set[pytest.Item]:
    """That many variants of each operation test, and all that are about CUDA itself."""
    groups = defaultdict(list)
    for item in sorted(items, key=lambda item: random.Random(str(seed_of(item))).random()):
        whole = item.path.is_relative_to(CUDA_TESTS)
        groups[item.nodeid if whole else item.nodeid.partition("[")[0]].append(item)
    return {item for group in groups.values() for item in group[:count]}


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    fitting = [item for item in items if runs_on(config.getoption("--device"), item)]
    chosen = sampled(fitting, config.getoption("--variants"))
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


@pytest.fixture(autouse=True)
def seeded(request: pytest.FixtureRequest) -> None:
    random.seed(str(seed_of(request.node)))


@pytest.fixture(autouse=True)
def no_device_fault(request: pytest.FixtureRequest) -> Iterator[None]:
    """Work that the test queued and never waited for must not fault either."""
    yield
    if request.config.getoption("--device") == "double" and (fault := double.take_fault()):
        pytest.fail(fault, pytrace=False)


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    return np.random.default_rng(seed_of(request.node))


@pytest.fixture
def restore_threads() -> Iterator[None]:
    before = tn.get_num_threads()
    yield
    tn.set_num_threads(before)
