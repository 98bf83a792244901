"""The benchmark runs, and would notice a wrong result."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import ROOT

sys.path.append(str(ROOT))

from bench import runner
from bench.cases import operands, row


def test_the_command_reports_a_group(tmp_path: Path) -> None:
    output = tmp_path / "result.json"
    command = [sys.executable, "-m", "bench", "--quick", "--no-torch", "tiny", "--json", output]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    group = json.loads(output.read_text())["groups"]["tiny"]
    assert group["measured"] == group["rows"] and f"mean {group['mean']:.2f}" in done.stdout


def test_only_a_right_result_gets_a_ratio(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(runner, "STORE", tmp_path)
    with closing(runner.Runner(["tensorn", "numpy"], 1, 0, reuse=False)) as bench:
        right, wrong, missing, broken = (
            bench.run(row("", operands(a=9), code, numpy="a + 1"))
            for code in ("a + 1", "a + 1.01", "xp.absent(a)", "a[99]")
        )
    assert right.ratio and (wrong.ratio, missing.ratio, broken.ratio) == (None, None, None)
    assert "differs" in wrong.error and "absent" in missing.missing and "IndexError" in broken.error
