"""The benchmark runs, and would notice a wrong result."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT

sys.path.append(str(ROOT))

from bench import document
from bench.cases import CPU_GROUPS, GPU_GROUPS, GROUPS
from bench.cases.studies import STUDIES
from bench.harness import runner
from bench.harness.case import operands, row
from bench.report import results

PAGE = ROOT / "docs" / "performance.md"


def bench(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "bench", "--quick", "--no-torch", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_runs_add_up_to_tables_and_a_chart(tmp_path: Path) -> None:
    output, chart = tmp_path / "result.json", tmp_path / "chart.svg"
    assert bench("tiny/add", "--json", output).returncode == 0
    done = bench("tiny/add", "tiny/exp", "--json", output, "--chart", chart, "--compare", output)
    assert done.returncode == 0 and done.stdout.count("was ") == 1
    assert bench("tiny/slice", "--json", output).returncode == 0
    run = results.load(output)
    assert list(results.by_group(run)["tiny"]) == ["add", "exp", "slice"]
    assert "tiny" in "".join(ElementTree.parse(chart).getroot().itertext())

    name = f"{document.kind_of(run)} tiny".strip()  # The kind depends on this CPU.
    page = document.rewrite(f"<!-- figures: {name} -->\n<!-- end -->", run)
    (line,) = (line for line in page.splitlines() if line.startswith("| exp |"))
    assert f"| {run['rows']['tiny/exp']['ratio']:.2f} |" in line


def blocks_of(page: str) -> dict[str, str]:
    return {block[2]: block[0] for block in document.BLOCK.finditer(page)}


def run_of(device: str, **ratios: float) -> results.Results:
    """A run with these rows of the group tiny."""
    record = {
        "shapes": [],
        "seconds": {},
        "work": {},
        "has_floor": True,
        "missing": "",
        "error": "",
    }
    rows = {f"tiny/{name}": record | {"ratio": ratio} for name, ratio in ratios.items()}
    machine = "A CPU with AVX-512, 2 CPUs"
    return results.start("cpu", False) | {"machine": machine, "device": device, "rows": rows}


@pytest.mark.parametrize("vectors", [" with AVX2", results.HELD])
def test_a_run_without_avx512_rewrites_only_the_figures_for_avx2(vectors: str) -> None:
    run = run_of("cpu", add=12.34) | {"machine": f"A CPU{vectors}, 2 CPUs"}
    before, after = blocks_of(PAGE.read_text()), blocks_of(document.rewrite(PAGE.read_text(), run))
    assert all(name.startswith("avx2 ") for name in before if after[name] != before[name])
    assert "12.34" in after["avx2 summary"]


def test_the_page_has_a_block_for_every_group_on_each_of_its_devices() -> None:
    every = {"summary", "machine", *GROUPS}
    on_cpu, on_gpu = every - set(GPU_GROUPS) | set(STUDIES), every - set(CPU_GROUPS)
    assert blocks_of(PAGE.read_text()).keys() >= on_cpu | {f"cuda {name}" for name in on_gpu}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_run_rewrites_only_the_figures_of_its_device(
    device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    page, output = tmp_path / PAGE.name, tmp_path / "run.json"
    page.write_text(PAGE.read_text())
    results.save(run_of(device, add=12.34), output)
    monkeypatch.setattr(document, "DOCS", tmp_path)
    monkeypatch.setattr(sys, "argv", ["document", str(output)])
    document.main()
    before, after = blocks_of(PAGE.read_text()), blocks_of(page.read_text())
    changed = {name for name in before if after[name] != before[name]}
    assert {name.startswith("cuda ") for name in changed} == {device == "cuda"}
    assert "12.34" in after["cuda tiny" if device == "cuda" else "tiny"]
    assert page.with_suffix(".svg").exists() == (device == "cpu")


def test_a_row_counts_as_ten_at_most() -> None:
    records = results.by_group(run_of("cpu", add=1000, exp=0.4))["tiny"]
    assert results.mean(records) == pytest.approx(2)


def test_another_file_is_not_overwritten(tmp_path: Path) -> None:
    other = tmp_path / "other.json"
    other.write_text('{"mine": 1}')
    done = bench("tiny/add", "--json", other)
    assert done.returncode == 2 and "other.json" in done.stderr
    assert other.read_text() == '{"mine": 1}'


def test_only_a_right_result_gets_a_ratio(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(runner, "STORE", tmp_path)
    with closing(runner.Runner(["tensorn", "numpy"], 1, 0, reuse=False)) as timer:
        right, wrong, missing, broken = (
            timer.run(row("", operands(a=9), code, numpy="a + 1"))
            for code in ("a + 1", "a + 1.01", "xp.absent(a)", "a[99]")
        )
    assert right.ratio and (wrong.ratio, missing.ratio, broken.ratio) == (None, None, None)
    assert "differs" in wrong.error and "absent" in missing.missing and "IndexError" in broken.error


def test_a_library_that_dies_between_rows_costs_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "STORE", tmp_path)
    case = row("", operands(a=9), "a + 1")
    with closing(runner.Runner(["tensorn", "numpy"], 1, 0, reuse=False)) as timer:
        assert timer.run(case).ratio
        process = timer.workers["numpy"].process
        process.kill()
        process.join()
        assert timer.run(case).error == "numpy: its process died"
        assert timer.run(case).ratio
