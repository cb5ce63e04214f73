"""How a CSV file is written."""

from typing import Any, NamedTuple

QUOTES = ("double", "backslash", "none")  # "", or \", for a quote within quotes; or no quoting
CsvFacts = dict[str, Any]  # the `CsvOptions` that were found, and the first `title` line


class CsvOptions(NamedTuple):
    """None leaves one to be found. A last space in `delimiter` stands for padding."""

    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    quote: str | None = None
    header: bool | None = None
    skip_footer: int | None = None
