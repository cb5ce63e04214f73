"""The wording of a result's facts, which the summaries, `inspect` and the report share."""

import math
from collections.abc import Mapping
from typing import Any

from birchdisk.data.csv_format import CsvFacts
from birchdisk.data.prepare.globe import KM_PER_DEGREE
from birchdisk.data.report import PreparationFacts, RunReport, Segment, Trait
from birchdisk.options.declaration import OPTIONS
from birchdisk.options.methods import method_of, methods_with
from birchdisk.text import cell_text, count, format_size, name_list, numeral, one_line

MAX_LINES = 3  # under one label
NEXT_LINE = "\n" + 12 * " "
_MAX_UNREAD = 20


def labeled_lines(lines: dict[str, Any]) -> list[str]:
    return [f"  {label:<10}{text}" for label, text in lines.items() if text]


def first_lines(lines: list[str], most: int = MAX_LINES) -> str:
    """The text under one label: these lines, or the first few and the number of the others."""
    if len(lines) > most:
        lines = [*lines[:most], f"and {len(lines) - most:,} more in report.json"]
    return NEXT_LINE.join(lines)


def unread_lines(unread: Mapping[str, str]) -> dict[str, str]:
    lines = [one_line(f"{path} ({why})") for path, why in unread.items()]
    return {"not read": first_lines(lines, _MAX_UNREAD)}


def choice_lines(features: list[str], left_out: dict[str, str], kept: list[str]) -> dict[str, str]:
    return {
        "features": f"{len(features):,}: {name_list(features)}",
        "left out": name_list([f"{name} ({why})" for name, why in left_out.items()]),
        "kept": name_list(kept),
    }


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
            f"skipped {n:,} at the end" if (n := facts.get("skip_footer")) else "",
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
    sentinels = name_list(
        [f"{one:.10g} in {name}" for name, own in facts.get("sentinels", {}).items() for one in own]
    )
    return {
        "scale": "standardized, so that columns in different units count alike"
        if facts["standardized"]
        else "none: the features are taken to share a unit",
        "log": name_list(facts["log"]),
        "missing": sentinels and f"{sentinels} (change with --sentinels)",
        "category": NEXT_LINE.join(categories),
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
    is_date = trait.get("is_date", False)
    return trait["column"], cell_text(mean, is_date, spread), cell_text(overall, is_date, spread)


def cost_lines(report: RunReport, output: str) -> dict[str, str]:
    peak, budget = (format_size(report["memory"][name]) for name in ("peak_bytes", "budget_bytes"))
    return {
        "memory": f"peak {peak} of {budget}",
        "time": f"{report['seconds']['total']:.1f} s; scans of the input: {report['scans']}",
        "wrote": f"{output}: {', '.join(report['files'])}",
    }
