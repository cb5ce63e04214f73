"""The summary that `dedup` and `sample` print when they end."""

from birchdisk.commands.phrases import (
    choice_lines,
    cost_lines,
    csv_phrases,
    first_lines,
    labeled_lines,
    preparation_lines,
    unread_lines,
)
from birchdisk.data.curation_facts import DedupFacts, SampleFacts, ShownRow, Threshold
from birchdisk.data.report import CurationReport
from birchdisk.text import format_size, one_line, printable, shortened, table_lines

_SHOWN_CHARACTERS, _N_GROUPS = 64, 5


def curation_summary(report: CurationReport, output: str) -> str:
    rows = report["rows"]
    if "dedup" in report:
        heading, table, lines = _dedup_parts(report["dedup"], rows["total"])
    else:
        heading, table, lines = _sample_parts(report["sample"], rows["total"])
    fate = "are kept" if "dedup" in report else "are chosen only if the others are too few"
    lines |= {
        "skipped": rows["skipped"]
        and f"{rows['skipped']:,} with missing values or a zero vector; such rows {fate}",
        **choice_lines(report["features"], report["left_out"], report["kept"]),
        **preparation_lines(report["preparation"]),
        "csv": first_lines(csv_phrases(report["csv"])),
        **unread_lines(report["unread"]),
        "scratch": report["scratch_bytes"] and f"up to {format_size(report['scratch_bytes'])}",
        "resumed": ", ".join(
            f"{stage} at row {row:,}" if row else stage
            for stage, row in report["checkpoints"]["resumed"].items()
        ),
        **cost_lines(report, output),
    }
    notes = [f"Note: {note}" for note in report["notes"]]
    return printable("\n".join([heading, *table, *labeled_lines(lines), *notes]))


def dedup_heading(facts: DedupFacts, n_rows: int) -> str:
    n, value = facts["duplicates"], f"{facts['threshold']:g}"
    verb = "match" if n != 1 else "matches"
    what = "a row of the reference" if facts["against"] else "an earlier row"
    rule = f"at a similarity of {value}" if facts["measure"] == "similarity" else f"within {value}"
    return f"{n:,} of {n_rows:,} rows ({n / n_rows:.1%}) {verb} {what}, {rule}"


def recall_text(facts: DedupFacts) -> str:
    if facts["buckets"] == 1:
        return "100%: all pairs were compared"
    checked = f"an exact search for {facts['rows_checked']:,} rows"
    if not facts["duplicates_checked"]:
        return f"not measured: {checked} found no duplicate"
    found = f"{facts['duplicates_checked']:,} duplicates, of which {facts['missed']:,} stayed"
    return f"{facts['recall']:.1%}: {checked} found {found}"


def dropped_text(threshold: Threshold, facts: DedupFacts) -> str:
    n = threshold["duplicates"]
    if threshold["value"] == facts["threshold"]:
        return f"{n:,}"
    return f"up to about {round(n, 3 - len(str(n))):,}"


def row_name(row: ShownRow) -> str:
    return ", ".join(value for value in row["kept"].values() if value != row["text"]) or (
        f"row {row['row']:,}"
    )


def _dedup_parts(facts: DedupFacts, n_rows: int) -> tuple[str, list[str], dict[str, object]]:
    table = [
        ["--similarity" if facts["measure"] == "similarity" else "--within", "rows dropped", ""],
        *(
            [
                f"{one['value']:g}",
                dropped_text(one, facts),
                "this run" if one["value"] == facts["threshold"] else "",
            ]
            for one in facts["thresholds"]
        ),
    ]
    groups = [
        f"{group['duplicates']:,} like {_cut(row_name(group['match']))}"
        + (f": {_cut(text)}" if (text := group["match"]["text"]) else "")
        for group in facts["largest_groups"][:_N_GROUPS]
    ]
    lines: dict[str, object] = {
        "groups": groups and first_lines([f"{facts['groups']:,}; the largest:", *groups], 99),
        "recall": recall_text(facts),
        "buckets": facts["buckets"] > 1
        and f"{facts['buckets']:,}, of which a row visits {facts['visits']:,}",
        "pairs": facts["thresholds"][0]["pairs"]
        and "birchdisk report shows those near each threshold",
    }
    return dedup_heading(facts, n_rows), ["", *table_lines(table), ""], lines


def _sample_parts(facts: SampleFacts, n_rows: int) -> tuple[str, list[str], dict[str, object]]:
    heading = f"A {facts['strategy']} sample of {facts['rows']:,} of {n_rows:,} rows"
    each = " to ".join(f"{n:,}" for n in sorted({facts["fewest"], facts["most"]}))
    levels = ", ".join(f"{n:,}" for n in facts["levels"])
    clusters = f"{facts['clusters']:,}, with {each} chosen from each"
    return heading, [], {"clusters": clusters, "levels": levels}


def _cut(text: str) -> str:
    return one_line(shortened(text, _SHOWN_CHARACTERS))
