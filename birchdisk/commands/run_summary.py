"""The summary that a run prints when it ends."""

import re
from collections.abc import Mapping
from typing import Any

from birchdisk.commands.phrases import (
    MAX_LINES,
    NEXT_LINE,
    choice_lines,
    cost_lines,
    csv_phrases,
    first_lines,
    labeled_lines,
    method_text,
    no_trait_text,
    place_texts,
    preparation_lines,
    trait_texts,
    unread_lines,
)
from birchdisk.data.prepare.roles import CATEGORY, CONSTANT, DATE, QUANTITY
from birchdisk.data.report import ModelFacts, Report, Segment, Trait
from birchdisk.options.methods import finds_round_clusters, method_of
from birchdisk.text import count, name_list, numeral, one_line, printable, table_lines

_LINE_WIDTH = 100
_VECTOR_FEATURES = 64  # from so many on, a single one tells a reader nothing
_SHOWN_KEYWORDS, _NAMING_KEYWORDS = 6, 3
_ITEM = re.compile(r".*\[\d+\]")


def _roles_text(roles: dict[str, str]) -> str:
    """The features that are not plain quantities, or a vector."""
    shown = {CONSTANT: "constant in a sample"}
    return "; ".join(
        f"{shown.get(role, role)}: {name_list([name for name in roles if roles[name] == role])}"
        for role in dict.fromkeys(roles.values())
        if role not in (QUANTITY, "vector")
    )


def _scores_text(k_choice: Mapping[str, Any], method: str) -> str:
    """What each method scored, if `auto` has chosen among several."""
    if len(methods := k_choice.get("methods", {})) < 2 or not k_choice["structure"]:
        return ""
    scores = (f"{name} {best['score']:.2f} (k = {best['k']:,})" for name, best in methods.items())
    is_top = methods[method]["score"] == max(best["score"] for best in methods.values())
    lines = [f", by the {k_choice['criterion']}: {', '.join(scores)}"]
    lines.append("chance scores 0, and k separate groups up to 1 - 1/k")
    if not is_top:
        lines[-1] += f"; {method} is within the standard error of the best"
    return NEXT_LINE.join(lines)


def _trait_phrase(trait: Trait) -> str:
    name, own, overall = trait_texts(trait)
    if trait["value"] is None:
        words = ("early", "late") if trait.get("is_date") else ("low", "high")
        words = ("seldom", "often") if trait.get("is_flag") else words
        name = f"{words[trait['mean'] > trait['overall']]} {name}"
    return one_line(f"{name} ({own} vs {overall})")


def _segment_lines(segments: list[Segment], k: int, size_heading: str, is_round: bool) -> list[str]:
    """A table of the largest clusters, each with what sets it apart."""
    rows = [[f"#{one['cluster']}", count(one["size"]), f"{one['share']:.1%}"] for one in segments]
    heading, *figures = table_lines([["cluster", size_heading, "share"], *rows])
    lines = [heading, *figures]
    if any(one["traits"] or one.get("keywords") or "place" in one for one in segments):
        lines = [f"{heading}  what sets it apart"]
        if any(one["traits"] and not one.get("keywords") for one in segments):
            lines[0] += ": its mean vs that of all rows"
        for one, start in zip(segments, figures, strict=True):
            keywords = one.get("keywords", [])[:_SHOWN_KEYWORDS]
            # An item of a vector says nothing beside words.
            traits = [t for t in one["traits"] if not (keywords and _ITEM.fullmatch(t["column"]))]
            phrases = [*keywords, *place_texts(one), *map(_trait_phrase, traits)]
            lines.append(f"{start}  {phrases[0] if phrases else no_trait_text(one, is_round)}")
            for phrase in phrases[1:]:
                if len(lines[-1]) + len(phrase) + 3 > _LINE_WIDTH:
                    lines[-1:] = [lines[-1] + ",", " " * len(start) + "  " + phrase]
                else:
                    lines[-1] += ", " + phrase
    if k > len(segments):
        lines.append(f"  and {k - len(segments):,} more")
    return lines


def closing_summary(report: Report, output: str) -> str:
    rows, tree, spill = report["rows"], report["tree"], report["spill"]
    settings, levels = report["settings"], report["levels"]
    is_estimate = report["command"] == "recluster" or settings.get("refine") == 0
    estimated = "estimated " if is_estimate else ""
    is_round = finds_round_clusters(settings)
    text = report["text"]
    left_out = {name: why for name, why in report["left_out"].items() if name != text}
    lines = choice_lines(report["features"], left_out, report["kept"]) | {
        "roles": _roles_text(report["roles"]),
        "keywords": text and f"from the column {text!r}",
        "csv": first_lines(csv_phrases(report["csv"])),
        **(preparation_lines(report["preparation"]) if "preparation" in report else {}),
        **unread_lines(report["unread"]),
        "method": method_text(settings)
        + _scores_text(report["k_choice"] or {}, method_of(settings)),
        "levels": ", ".join(f"{n:,} in parent_{at + 1}" for at, n in enumerate(levels)),
        "rows": f"{rows['clustered']:,} clustered, of which {rows['outliers']:,} "
        f"{'is an outlier' if rows['outliers'] == 1 else 'are outliers'}; "
        f"{rows['skipped']:,} skipped for missing values",
        "labels": (checked := report["approximate"])
        and checked["rows_checked"]
        and f"approximate: {checked['accuracy']:.1%} of {checked['rows_checked']:,} checked rows "
        f"got their nearest {'center' if is_round else 'entry'}",
        "tree": f"{tree['entries']:,} entries after {tree['rebuilds']:,} rebuilds; "
        f"threshold {tree['threshold']:.4g} ({tree['criterion']})",
        "spill": f"{spill['written']:,} entries written, {spill['reabsorbed']:,} re-absorbed",
        "quality": f"{estimated}SSE {report['sse']:.6g}"
        + ("" if is_round else " around the means")
        + "".join(
            f", {label} {report['quality'][name]:.3g}"
            for name, label in (
                ("simplified_silhouette", "simplified silhouette"),
                ("davies_bouldin", "Davies-Bouldin"),
                ("log_likelihood", "mean log-likelihood"),
            )
            if report["quality"].get(name) is not None
        ),
        "model": "model" in report and _model_text(report["model"]),
        **(_drift_lines(report["drift"], len(report["features"])) if report["drift"] else {}),
        **cost_lines(report, output),
    }
    chosen = ", chosen automatically," if report["k_choice"] else ""
    clusters = "1 cluster" if report["n_clusters"] == 1 else f"{report['n_clusters']:,} clusters"
    heading = f"{clusters}{chosen} from {rows['total']:,} rows"
    notes = [f"Note: {note}" for note in report["notes"]]
    if (
        {"text", CATEGORY, DATE} & {*left_out.values()}
        and report["command"] == "cluster"
        and not (text or settings.get("describe"))
    ):
        notes.append(
            "To cluster by a date or a category too, name it in --include. To see how it differs "
            "between the clusters, name it in --describe, or in --text if it has sentences."
        )
    size_heading = estimated + ("weight" if settings.get("weight") else "rows")
    table = []
    if segments := report["segments"]:
        table = ["", *_segment_lines(segments, report["n_clusters"], size_heading, is_round)]
        table.append("")
    return printable("\n".join([heading, *table, *labeled_lines(lines), *notes]))


def _model_text(model: ModelFacts) -> str:
    largest = sorted(model["clusters"], key=lambda cluster: -cluster["size"])
    shares = name_list([f"#{one['cluster']} {one['share']:.1%}" for one in largest])
    return (
        f"{model['rows']:,} rows in all, of {model['partitions']:,} partitions; estimated SSE "
        f"{model['sse']:.6g}; {model['labels']:,} labels in labels/{NEXT_LINE}{shares}"
    )


def _drift_lines(drift: dict[str, Any], n_features: int) -> dict[str, str]:
    names_features = n_features < _VECTOR_FEATURES

    def named(cluster: int) -> str:
        keywords = drift.get("keywords", {}).get(str(cluster), [])[:_NAMING_KEYWORDS]
        return f"#{cluster} [{', '.join(keywords)}]" if keywords else f"#{cluster}"

    def ids(found: list[int]) -> str:
        return name_list(list(map(named, found)))

    def counted(what: str) -> str:
        return f"{len(drift[what]):,} {what}" + (f" ({ids(drift[what])})" if drift[what] else "")

    def where(group: dict[str, Any]) -> str:
        places = [
            f"{change['feature']} {numeral(change['after'], abs(change['change']))}"
            for change in group["features"]
        ]
        return f" at {name_list(places)}" if names_features else ""

    groups = [
        f"{count(group['size'])} rows ({group['share']:.1%}){where(group)}; "
        f"labeled {named(group['cluster'])}"
        for group in drift["emerging"]
    ]
    shifts = [
        f"{named(shift['cluster'])}: {shift['feature']} from "
        + " to ".join(numeral(shift[end], 10 * abs(shift["change"])) for end in ("before", "after"))
        for shift in drift["shifts"][:MAX_LINES]
    ]
    return {
        "drift": f"{len(drift['clusters']):,} clusters kept their ids, {counted('appeared')}, "
        + counted("vanished"),
        "emerging": first_lines(groups),
        "idle": drift["idle"] and f"{ids(drift['idle'])} drew no new rows",
        "shifts": NEXT_LINE.join(shifts) if names_features else "",
    }
