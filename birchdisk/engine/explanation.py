"""Writing what explains the clusters: their profiles, and example rows."""

from pathlib import Path

from birchdisk.collectors.explain import Evidence
from birchdisk.collectors.profile import Profiler
from birchdisk.data.profiles import Places
from birchdisk.data.tally import Tally
from birchdisk.engine.job import Job
from birchdisk.engine.results import Explained, reported_examples
from birchdisk.model.feature_statistics import correlations, feature_spreads
from birchdisk.model.model import Model
from birchdisk.write.examples_file import write_examples
from birchdisk.write.kept_cache import KeptCache
from birchdisk.write.names import EXAMPLES, PROFILES
from birchdisk.write.profiles_file import write_profiles

_MOST_SEGMENTS = 10  # in the report, and so in the closing summary


def write_explanation(
    folder: Path,
    job: Job,
    model: Model,
    tally: Tally,
    evidence: Evidence | None,
    places: Places | None,
) -> Explained:
    """A run that labels no rows has no `evidence`. Its profiles are those of the summary."""
    preparation = model.with_missing_rule(job.settings.input.missing).preparation
    gathered = (evidence.sums, evidence.sample) if evidence else None
    profiles = Profiler(job.source, preparation).profiles(model, tally, gathered)
    write_profiles(folder / PROFILES, profiles)
    examples = list(evidence.examples.listed(profiles.sizes)) if evidence else []
    examples = [e._replace(distance=float(preparation.space.lengths(e.distance))) for e in examples]
    cache = evidence.kept if evidence else KeptCache()
    write_examples(folder / EXAMPLES, examples, model.ids, job.source, cache)
    spreads = feature_spreads(model) if profiles.columns and preparation.space.is_flat else {}
    names = [column.name for column in profiles.columns]
    segments = profiles.segments(_MOST_SEGMENTS, spreads, correlations(model, names), places)
    return segments, reported_examples(model, examples)
