"""The benchmark runs, and would notice a wrong result."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT

sys.path.append(str(ROOT))

from bench import document, results, runner
from bench.case import operands, row
from bench.cases import GROUPS
from bench.studies import STUDIES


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

    page = document.rewrite((ROOT / "docs" / "performance.md").read_text(), run)
    assert f"| {run['rows']['tiny/exp']['ratio']:.2f} |" in page
    assert all(f"figures: {name} " in page for name in (*GROUPS, *STUDIES))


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
