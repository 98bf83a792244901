"""Runs the Array API's own test suite, data-apis/array-api-tests, against tensorn.

  python tests/conformance/run.py SUITE [--examples N] [pytest's arguments, such as -k linalg]

SUITE is a checkout with its `array-api` submodule; it needs the packages of its requirements.txt.
The run fails if a test fails that failures.txt does not list, or if under 99% of the whole pass.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--examples", type=int, default=50, help="cases drawn for each test")
    options, extra = parser.parse_known_args()
    if not (options.suite / "array-api" / "src").is_dir():
        parser.error(f"{options.suite} is not a checkout of array-api-tests with its submodule")

    paths = [str(HERE.parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {
        **os.environ,
        "ARRAY_API_TESTS_MODULE": "tensorn",
        "ARRAY_API_TESTS_VERSION": "2025.12",
        "PYTHONPATH": os.pathsep.join(paths),
    }
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [
            sys.executable, "-m", "pytest", "array_api_tests", "-q", "--tb=short", "-W", "ignore",
            f"--max-examples={options.examples}", "--derandomize", "--disable-deadline",
            f"--xfails-file={HERE / 'failures.txt'}", "--json-report",
            f"--json-report-file={report}", *extra,
        ]  # fmt: skip
        status = subprocess.run(command, cwd=options.suite, env=environment, check=False).returncode
        if not report.exists():
            return status or 1
        outcomes = Counter(test["outcome"] for test in json.loads(report.read_text())["tests"])
    passed, total = outcomes["passed"] + outcomes["xpassed"], outcomes.total()
    print(f"{passed} of {total} pass ({passed / max(total, 1):.1%}): {dict(outcomes)}")
    return status or int(not extra and passed < 0.99 * total)


if __name__ == "__main__":
    sys.exit(main())
