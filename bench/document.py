"""Rewrites the figures of docs/performance.md, and its chart, from a run's JSON.

python -m bench.document build/results.json
"""

import argparse
import re
from pathlib import Path

from bench import ceilings, chart, report, results
from bench.results import Results

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"(<!-- figures: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
NAMED = ("numpy", "torch", "cupy", "numexpr", "onnxruntime")


def figures(run: Results, name: str) -> str:
    if name == "machine":
        versions = ", ".join(f"{n} {run['versions'][n]}" for n in NAMED if n in run["versions"])
        limits = f"\nCeilings: {ceilings.describe(run['ceilings'])}." if run["ceilings"] else ""
        return f"{run['machine']}; {versions}.{limits}"
    if name == "summary":
        return report.as_markdown(report.summary_table(run))
    if name in results.by_group(run):
        return report.as_markdown(report.group_table(run, name))
    return report.as_markdown(run["studies"][name]) if name in run["studies"] else "Not measured."


def rewrite(page: str, run: Results) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}{figures(run, block[2])}\n{block[3]}", page)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.document", description=__doc__)
    parser.add_argument("json", type=Path, help="what python -m bench --json wrote")
    path = parser.parse_args().json
    try:
        run = results.load(path)
    except (OSError, ValueError) as error:
        parser.error(f"{path} is not an earlier --json: {error}")
    page = DOCS / "performance.md"
    page.write_text(rewrite(page.read_text(), run))
    (DOCS / "performance.svg").write_text(chart.svg(run))


if __name__ == "__main__":
    main()
