"""The summary that a run prints when it ends."""

import math
import re
from collections.abc import Mapping
from typing import Any

from birchdisk.data.csv_format import CsvFacts
from birchdisk.data.prepare.globe import KM_PER_DEGREE
from birchdisk.data.prepare.roles import CATEGORY, CONSTANT, DATE, QUANTITY
from birchdisk.data.report import ModelFacts, PreparationFacts, Report, Segment, Trait
from birchdisk.options.declaration import OPTIONS
from birchdisk.options.methods import finds_round_clusters, method_of, methods_with
from birchdisk.text import (
    count,
    date_text,
    format_size,
    name_list,
    numeral,
    one_line,
    printable,
    table_lines,
)

_MAX_LINES = 3  # under one label
_LINE_WIDTH = 100
_MAX_UNREAD = 20
_VECTOR_FEATURES = 64  # from so many on, a single one tells a reader nothing
_SHOWN_KEYWORDS, _NAMING_KEYWORDS = 6, 3
_ITEM = re.compile(r".*\[\d+\]")
_NEXT_LINE = "\n" + 12 * " "


def labeled_lines(lines: dict[str, Any]) -> list[str]:
    return [f"  {label:<10}{text}" for label, text in lines.items() if text]


def first_lines(lines: list[str], most: int = _MAX_LINES) -> str:
    """The text under one label: these lines, or the first few and the number of the others."""
    if len(lines) > most:
        lines = [*lines[:most], f"and {len(lines) - most:,} more in report.json"]
    return _NEXT_LINE.join(lines)


def unread_lines(unread: Mapping[str, str]) -> dict[str, str]:
    lines = [one_line(f"{path} ({why})") for path, why in unread.items()]
    return {"not read": first_lines(lines, _MAX_UNREAD)}


def choice_lines(features: list[str], left_out: dict[str, str], kept: list[str]) -> dict[str, str]:
    return {
        "features": f"{len(features):,}: {name_list(features)}",
        "left out": name_list([f"{name} ({why})" for name, why in left_out.items()]),
        "kept": name_list(kept),
    }


def _roles_text(roles: dict[str, str]) -> str:
    """The features that are not plain quantities, or a vector."""
    shown = {CONSTANT: "constant in a sample"}
    return "; ".join(
        f"{shown.get(role, role)}: {name_list([name for name in roles if roles[name] == role])}"
        for role in dict.fromkeys(roles.values())
        if role not in (QUANTITY, "vector")
    )


def csv_phrases(dialects: list[CsvFacts]) -> list[str]:
    """How the CSV files are written, with a phrase for each way."""
    quotes = {"double": "", "backslash": 'quotes escaped as \\"', "none": "quotes are plain text"}
    phrases = []
    for facts in dialects:
        n_above, title = facts["skip_rows"], f" ({facts['title']!r})" if facts["title"] else ""
        above = f"{n_above:,} title lines" if n_above > 1 else "1 title line"
        parts = [
            f"delimiter {facts['delimiter']!r}" if facts["delimiter"] else "one column",
            f"decimal mark {facts['decimal']!r}",
            facts["encoding"],
            quotes[facts["quote"]],
            "" if facts["header"] else "no header",
            f"skipped {above}{title}" if n_above else "",
        ]
        phrases.append(", ".join(filter(None, parts)))
    return phrases


def preparation_lines(facts: PreparationFacts) -> dict[str, str]:
    if names := facts.get("coordinates"):
        columns = f"latitude {names['latitude']!r} and longitude {names['longitude']!r}"
        return {"metric": f"haversine, in kilometers, by {columns}"}
    categories = [
        f"{column}: {name_list(values) + ', and any other' if values else 'no value is common'}"
        for column, values in facts["categories"].items()
    ]
    return {
        "scale": "standardized, so that columns in different units count alike"
        if facts["standardized"]
        else "none: the features are taken to share a unit",
        "log": name_list(facts["log"]),
        "missing": name_list(
            [
                f"{one:.10g} in {name}"
                for name, own in facts.get("sentinels", {}).items()
                for one in own
            ]
        ),
        "category": _NEXT_LINE.join(categories),
    }


def method_text(settings: Mapping[str, Any]) -> str:
    """The method of stored settings, with any least cluster size."""
    if (method := method_of(settings)) not in methods_with("min_cluster_size"):
        return method
    default = OPTIONS["min_cluster_size"].derive
    assert default
    size = settings.get("min_cluster_size") or default(settings)
    least = f"{count(size)} rows" if size >= 1 else f"{100 * size:g}% of the rows"
    return f"{method}, with a least cluster size of {least}"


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
    return _NEXT_LINE.join(lines)


def no_trait_text(segment: Segment, is_round: bool) -> str:
    """Describe a cluster without traits. A ring's rows can be far from its ordinary mean."""
    if not segment["size"]:
        return "no rows, apart from any outliers"
    return "near the mean in every column" if is_round else "its mean is near that of all rows"


def place_texts(segment: Segment) -> list[str]:
    """Where a cluster on the globe lies, with the digits that its radius calls for."""
    if not (segment["size"] and (place := segment.get("place"))):
        return []
    decimals = min(math.ceil(-math.log10(place["radius"] / KM_PER_DEGREE + 1e-9)), 4) + 1
    north, east = (f"{abs(place[name]):.{max(decimals, 1)}f}" for name in ("latitude", "longitude"))
    where = f"{north} {'NS'[place['latitude'] < 0]} {east} {'EW'[place['longitude'] < 0]}"
    return [f"at {where}, radius {numeral(place['radius'], place['radius'])} km"]


def trait_texts(trait: Trait) -> tuple[str, str, str]:
    """What the trait is about, the cluster's figure, and that of all rows."""
    mean, overall = trait["mean"], trait["overall"]
    if trait["value"] is not None:
        return f"{trait['column']} = {trait['value']}", f"{mean:.0%}", f"{overall:.0%}"
    if trait.get("is_flag"):
        return trait["column"], f"{mean:.0%}", f"{overall:.0%}"
    spread = min(trait["deviation"], 10 * abs(mean - overall))
    shown = date_text if trait.get("is_date") else numeral
    return trait["column"], shown(mean, spread, trimmed=True), shown(overall, spread, trimmed=True)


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
    rows, tree, spill, memory = report["rows"], report["tree"], report["spill"], report["memory"]
    settings, levels = report["settings"], report["levels"]
    is_estimate = report["command"] == "recluster" or settings.get("refine") == 0
    estimated = "estimated " if is_estimate else ""
    is_round = finds_round_clusters(settings)
    text = report["text"]
    left_out = {name: why for name, why in report["left_out"].items() if name != text}
    lines = choice_lines(report["features"], left_out, report["kept"]) | {
        "roles": _roles_text(report["roles"]),
        "keywords": text and f"from the column {text!r}",
        "csv": first_lines(csv_phrases(report.get("csv", []))),
        **(preparation_lines(report["preparation"]) if "preparation" in report else {}),
        **unread_lines(report.get("unread", {})),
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
        "memory": f"peak {format_size(memory['peak_bytes'])} "
        f"of {format_size(memory['budget_bytes'])}",
        "time": f"{report['seconds']['total']:.1f} s; scans of the input: {report['scans']}",
        "wrote": f"{output}: {', '.join(report['files'])}",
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
        f"{model['sse']:.6g}; {model['labels']:,} labels in labels/{_NEXT_LINE}{shares}"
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
        for shift in drift["shifts"][:_MAX_LINES]
    ]
    return {
        "drift": f"{len(drift['clusters']):,} clusters kept their ids, {counted('appeared')}, "
        + counted("vanished"),
        "emerging": first_lines(groups),
        "idle": drift["idle"] and f"{ids(drift['idle'])} drew no new rows",
        "shifts": _NEXT_LINE.join(shifts) if names_features else "",
    }
