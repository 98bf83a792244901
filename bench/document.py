"""Rewrites the figures of docs/performance.md, and its chart, from a run's JSON.

A block's name says which run fills it: "cuda summary" one on a GPU, "odd summary" one with --odd,
"avx2 summary" one that had AVX2 at most, and plain "summary" any other, which also draws the chart.

python -m bench.document build/results.json
"""

import argparse
import re
from pathlib import Path

from bench.harness import ceilings
from bench.report import chart, results, tables
from bench.report.results import Results

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"(<!-- figures: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
NAMED = ("numpy", "torch", "cupy", "numexpr", "onnxruntime")


def kind_of(run: Results) -> str:
    if run["device"] != "cpu":
        return str(run["device"])
    return "odd" if run["odd"] else "avx2" if " AVX2," in run["machine"] else ""


def figures(run: Results, name: str) -> str:
    if name == "machine":
        versions = ", ".join(f"{n} {run['versions'][n]}" for n in NAMED if n in run["versions"])
        limits = f"\nCeilings: {ceilings.describe(run['ceilings'])}." if run["ceilings"] else ""
        return f"{run['machine']}; {versions}.{limits}"
    if name == "summary":
        return tables.as_markdown(tables.summary_table(run))
    if name == "losses":
        table = tables.losses_table(run)
        return tables.as_markdown(table) if table[1:] else "No row is under its floor."
    if name in results.by_group(run):
        return tables.as_markdown(tables.group_table(run, name))
    return tables.as_markdown(run["studies"][name]) if name in run["studies"] else "Not measured."


def rewrite(page: str, run: Results) -> str:
    def filled(block: re.Match[str]) -> str:
        kind, _, name = block[2].rpartition(" ")
        if kind != kind_of(run):
            return block[0]
        return f"{block[1]}{figures(run, name)}\n{block[3]}"

    return BLOCK.sub(filled, page)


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
    if not kind_of(run):
        (DOCS / "performance.svg").write_text(chart.svg(run))


if __name__ == "__main__":
    main()
