"""Settling whether an input is projected, and how: what `--project auto` means."""

from pathlib import Path

from birchdisk.data.components import MAX_COLUMNS, Recipe
from birchdisk.errors import InputError
from birchdisk.model.model import Model
from birchdisk.options.settings import Settings
from birchdisk.projection.projector import Projector
from birchdisk.projection.source import ProjectedSource
from birchdisk.read.sparse.part import MAX_NARROW
from birchdisk.read.sparse.wide_rows import WideRows
from birchdisk.read.table_source import TableSource

MAX_DENSE = 4096  # columns that are clustered as they are: the widest usual embedding
_COMPONENTS, _GENE_COMPONENTS = 100, 50  # what scikit-learn advises for text, and scanpy's default


def projected(
    source: TableSource, settings: Settings, folder: Path, model: Model | None, match: Model | None
) -> TableSource:
    """The source as `model` reads it, or else as the settings or the earlier `match` have it."""
    rows, known = WideRows(source), model.components if model else None
    recipe = known.recipe if known else None if model else _recipe(rows, settings, match)
    if not recipe:
        return source
    rows.require_same_columns(known or (match.components if match else None))
    projector = Projector(rows, recipe, known, settings.clustering.seed, folder)
    return ProjectedSource(source, projector)


def _recipe(rows: WideRows, settings: Settings, match: Model | None) -> Recipe | None:
    options, source, width = settings.input, rows.source, rows.source.n_features
    asked, counts = options.project, options.counts
    if match:
        return _recipe_of(match, settings)
    is_wide = width > MAX_DENSE or (width > MAX_NARROW and bool(counts or rows.is_matrix))
    obstacle = _needing_columns(source, settings)
    if asked == "auto":
        # A length is given in the input's units, and gaps would cost whole rows.
        in_units = settings.gives_a_length or source.survey.has_gaps
        projects = is_wide and (counts or width > MAX_COLUMNS or not (obstacle or in_units))
        asked = (_GENE_COMPONENTS if counts == "lognorm" else _COMPONENTS) if projects else "none"
    if asked == "none" and not counts:
        return None
    if obstacle:
        raise InputError(
            f"{obstacle} needs the input's columns as they are. Leave it out, or use --project "
            "none without --counts."
        )
    if asked == "none":
        return Recipe(width, 0, counts, has_markers=True)
    by_direction = options.metric == "cosine" or (
        "metric" not in settings.given
        and (counts == "tfidf" or (rows.is_matrix and not counts and options.scale != "standard"))
    )
    standardizes = options.scale == "standard" or (
        options.scale == "auto"
        and not (is_wide or counts or by_direction or settings.gives_a_length)
        and not source.survey.shares_unit
    )
    has_markers = bool(counts or rows.is_sparse or rows.column_names())
    return Recipe(width, min(int(asked), width), counts, by_direction, standardizes, has_markers)


def _recipe_of(match: Model, settings: Settings) -> Recipe | None:
    """Ids can be kept only among clusters of rows that are weighted and projected alike."""
    recipe = match.components.recipe if match.components else None
    own = {"project": recipe and recipe.n_components, "counts": recipe and recipe.counts}
    for name, value in own.items():
        if settings.given.get(name, "auto") not in ("auto", value or "none"):
            made = f"with --{name} {value}" if value else f"without --{name}"
            raise InputError(
                f"The model to match was made {made}, and its ids can be kept only so. "
                f"Leave out --{name}, or --match."
            )
    return recipe


def _needing_columns(source: TableSource, settings: Settings) -> str | None:
    """The first thing asked for that cannot be done to projected rows."""
    options = settings.input
    needs = {
        "--log": options.log,
        "--sentinels": options.sentinels and source.survey.sentinels,
        f"--missing {options.missing}": options.missing in ("partial", "mean"),
        f"--metric {options.metric}": settings.space.takes_coordinates,
        **{f"The feature {name!r}": True for name in (*source.categories, *source.dates)},
    }
    return next((what for what, is_asked in needs.items() if is_asked), None)
