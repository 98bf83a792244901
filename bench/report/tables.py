"""The tables of results, for a terminal or as Markdown."""

from collections.abc import Iterator

from bench.cases import CASES
from bench.harness import ceilings
from bench.harness.case import OURS
from bench.harness.table import Table, duration
from bench.report import results
from bench.report.results import Record, Results


def remarks(run: Results, group: str, record: Record, before: Record | None) -> Iterator[str]:
    comparable = before and before["shapes"] == record["shapes"]
    if before and comparable and OURS in before["seconds"].keys() & record["seconds"]:
        was = before["seconds"][OURS]
        yield f"was {duration(was)} ({record['seconds'][OURS] / was - 1:+.0%})"
    if results.is_under_floor(run, group, record):
        yield f"under the floor of {results.floor(run, group)}"
    if record["missing"]:
        yield f"missing ({record['missing']})"
    if record["error"]:
        yield f"ERROR {record['error']}"


def group_table(run: Results, group: str, earlier: Results | None = None) -> Table:
    records = results.by_group(run)[group]
    libraries = results.libraries_in(list(records.values()))
    table = [[group, "shape", *libraries, "ratio", "ceiling", "note"]]
    for name, record in records.items():
        share = results.share(run, record)
        before = earlier["rows"].get(f"{group}/{name}") if earlier else None
        table.append(
            [
                name,
                "x".join(map(str, record["shapes"][0])) if record["shapes"] else "",
                *(duration(record["seconds"].get(library)) for library in libraries),
                f"{record['ratio']:.2f}" if record["ratio"] else "-",
                f"{share:.0%}" if share else "",
                "; ".join(remarks(run, group, record, before)),
            ]
        )
    used = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*used, strict=True)]


def summary_table(run: Results) -> Table:
    table = [["group", "rows", "geometric mean", "target", "worst row", "under the floor"]]
    for group, records in results.by_group(run).items():
        mean, target = results.mean(records), results.target(run, group)
        if mean is None:
            continue
        ratios, total = results.ratios(records), sum(case.group == group for case in CASES)
        verdict = "" if len(ratios) < total else " (met)" if mean >= (target or 0) else " (missed)"
        table.append(
            [
                group,
                str(total) if len(ratios) == total else f"{len(ratios)} of {total}",
                f"{mean:.2f}",
                f"{target}{verdict}" if target else "-",
                f"{min(ratios):.2f}",
                str(sum(results.is_under_floor(run, group, r) for r in records.values())),
            ]
        )
    return table


def losses_table(run: Results) -> Table:
    return [["under the floor", "ratio"]] + [
        [f"{group}/{name}", f"{record['ratio']:.2f}"]
        for group, records in results.by_group(run).items()
        for name, record in records.items()
        if results.is_under_floor(run, group, record)
    ]


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    aligns = ["<" if i == 0 or name == "note" else ">" for i, name in enumerate(table[0])]
    rows = (zip(row, aligns, widths, strict=True) for row in table)
    return "\n".join("  ".join(f"{c:{a}{w}}" for c, a, w in row).rstrip() for row in rows)


def as_markdown(table: Table) -> str:
    rule = ["---" if i == 0 or name == "note" else "--:" for i, name in enumerate(table[0])]
    rows = [table[0], rule, *([cell.replace("*", r"\*") for cell in row] for row in table[1:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def text(run: Results, earlier: Results | None) -> str:
    heading = f"{run['machine']}, on {run['device']}. Ratio: the faster peer's time over tensorn's."
    if run["ceilings"]:
        heading += f"\nCeilings: {ceilings.describe(run['ceilings'])}."
    tables = [group_table(run, group, earlier) for group in results.by_group(run)]
    tables += [*run["studies"].values(), summary_table(run)]
    return "\n\n".join([heading, *(as_text(table) for table in tables if len(table) > 1)])
