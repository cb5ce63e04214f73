"""A job under way. Each method is one phase; the commands put them in order."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from birchdisk import kernels
from birchdisk.algorithms.tree import TreeFullError
from birchdisk.collectors.explain import Evidence, ExplainPass
from birchdisk.collectors.keep_sample import KeepingSample, Sampler
from birchdisk.collectors.label import LabelPass, refined, tally_of_summary
from birchdisk.collectors.measure import MeasurePass
from birchdisk.collectors.passes import Pass, SavedArrays, ScanContext, Total
from birchdisk.collectors.summarize import Summarized, SummarizePass
from birchdisk.data.arrays import Floats
from birchdisk.data.cf_table import CFTable
from birchdisk.data.preparation import Preparation, SkippedRows
from birchdisk.data.profiles import Places
from birchdisk.data.report import Report
from birchdisk.data.summary import Summary
from birchdisk.data.tally import Tally
from birchdisk.engine.explanation import write_explanation
from birchdisk.engine.inheritance import with_inherited, with_record
from birchdisk.engine.job import Job, hashed_by, slow_labeling_notice
from birchdisk.engine.plan import limit_of, outgrown
from birchdisk.engine.results import (
    RunLog,
    build_report,
    cluster_columns,
    model_facts,
    score,
    shown_threshold,
)
from birchdisk.engine.scaling import logged_features, unmeasured
from birchdisk.engine.scanner import Scanner
from birchdisk.errors import InputError, require
from birchdisk.filesystem.locations import crc32_of
from birchdisk.methods import method_for
from birchdisk.model.model import Model
from birchdisk.model.seen import SeenFile
from birchdisk.read.table_source import InputFile
from birchdisk.scratch.checkpoints import Checkpoints, Facts, Snapshot
from birchdisk.system.progress import Progress
from birchdisk.system.threads import ThreadPool
from birchdisk.write.clusters_file import write_clusters
from birchdisk.write.history import Ledger, after_update
from birchdisk.write.labels.sinks import LabelParts, LabelsFile, LabelSink, WrittenFile
from birchdisk.write.labels.writer import Hashing
from birchdisk.write.names import (
    CLUSTERS,
    EXAMPLES,
    FOLDERS,
    LABELS,
    MODEL,
    PROFILES,
    REPORT,
    part_paths,
    with_folders,
    write_report,
)
from birchdisk.write.workspace import Workspace

_WRITTEN = (CLUSTERS, PROFILES, EXAMPLES, MODEL)  # besides the labels and the report


class Labeling(NamedTuple):
    """What a scan has labeled, and where it has written."""

    inputs: Sequence[InputFile]
    files: list[WrittenFile]
    is_parquet: bool
    hashing: Hashing
    hashed: tuple[str, ...]  # what the rows' hashes cover
    file_features: Floats | None = None  # each after the position of its file among the `inputs`


class Run:
    def __init__(
        self, job: Job, workspace: Workspace, progress: Progress, resources: ExitStack
    ) -> None:
        self.log = RunLog()
        self.restored_model: Model | None = None  # from a checkpoint after the global step
        self.new_entries: CFTable | None = None  # of an update's new rows, for its drift
        self.labeling: Labeling | None = None  # once `label` has written
        self._evidence: Evidence | None = None  # which `label` has gathered
        self._sample_files: list[str] = []  # of the rows summarized so far
        self._job, self._workspace, self._progress = job, workspace, progress
        self._settings, options = job.settings, job.settings.run
        threads = resources.enter_context(ThreadPool(job.plan.threads(options.threads)))
        self.threads = threads
        name = job.fingerprint + job.attempt
        self._checkpoints = checkpoints = Checkpoints(
            workspace.checkpoints, name, options.resume, options.checkpoint_seconds
        )
        self.checkpoint_folder = checkpoints.folder
        if checkpoints.discarded:
            progress.say("the checkpoint is of other inputs or settings; starting over")
        temp_folder = Path(options.spill_dir or workspace.folder)
        self._local = Scanner(job.source, job.plan, threads, temp_folder, progress, checkpoints)
        checkpoints.resume("fit", self._restore_model)
        self._dask = self._parts_folder = None
        if options.scheduler is not None and job.source.n_rows:
            require("distributed", "dask")
            from birchdisk.engine.dask.scanner import dask_scanner

            self._parts_folder = workspace.make_parts_folder()
            self._dask = resources.enter_context(dask_scanner(job, self._parts_folder, progress))

    def measure(self) -> Preparation:
        """How rows are prepared. Scaling them, or filling in means, takes a scan."""
        options, source = self._settings.input, self._job.source
        preparation, standardize = unmeasured(self._settings, source), options.scale == "standard"
        if not (standardize or options.log or options.missing == "mean"):
            return preparation
        measures = self._scan(MeasurePass(preparation, source.n_rows))
        return measures.fitted(preparation, logged_features(preparation, options.log), standardize)

    def over(self, paths: Container[str]) -> Self:
        """The same run, reading and reporting only these of its files."""
        part = copy(self)
        part._job = job = self._job.over(paths)
        part._local = replace(self._local, source=job.source, plan=job.plan)
        if not job.source.n_rows:
            part._dask = part._parts_folder = None
        return part

    def summarize(self, preparation: Preparation) -> Summary:
        summary, skipped = self.scan_summary(preparation, sampler=self.sampler(preparation))
        preparation.refuse_if_mostly_missing(self._job.source.n_rows, skipped, fitting=True)
        if not len(summary.entries):
            raise InputError("No row has a weight above 0. Give --weight another column.")
        self.note_threshold(summary)
        return summary.paged(self._local.temp_folder)

    def sampler(self, preparation: Preparation) -> Sampler | None:
        """What takes the rows to polish the centers on, if that could pay."""
        job = self._job
        return Sampler.of(job.source, preparation, job.settings.clustering, job.plan.shape.capacity)

    def scan_summary(
        self,
        preparation: Preparation,
        stage: str = "",
        sampler: Sampler | None = None,
        most_entries: int | None = None,
    ) -> Summarized:
        """The summary of the rows, however few are complete."""
        folder, shared = (
            self._parts_folder or str(self._checkpoints.folder),
            bool(self._parts_folder),
        )
        summarizing = self._summarize_pass(preparation, most_entries)
        scan = KeepingSample(summarizing, sampler, folder, stage, shared)
        with self._within_budget(self._job.source.n_rows):
            (summary, skipped), sample_files = self._scan(scan)
        self._sample_files.extend(sample_files)  # in place, as `over` shares the list
        self.log.built_tree = True
        self.log.n_skipped += skipped.n_rows
        return summary, skipped

    def merge(self, summaries: Iterable[Summary], most_entries: int | None = None) -> Summary:
        """One summary of all their rows. They are taken one at a time."""
        merging = self._summarize_pass(Preparation(self._job.source.features), most_entries)
        no_rows = SkippedRows.none(len(self._job.source.features))
        given = self._job.input_model
        n_rows = self._job.source.n_rows + (given.summary.n_rows if given else 0)
        with self._within_budget(n_rows), ExitStack() as resources:
            context = ScanContext(range(0), self.threads, self._local.temp_folder, resources)
            return merging.merge(((one, no_rows) for one in summaries), context)[0]

    def note_threshold(self, summary: Summary) -> None:
        settings = self._settings
        rose = summary.threshold_sq > settings.tree.threshold**2 * (1 + 1e-9)
        if rose and limit_of(settings) and settings.clustering.max_diameter is None:
            threshold = shown_threshold(math.sqrt(summary.threshold_sq), settings)
            self.log.notes.append(
                f"The tree was full, so --threshold rose to {threshold:.4g}. "
                "Without --tree-memory, birchdisk cluster grows the tree instead."
            )

    def cluster(
        self,
        summary: Summary,
        preparation: Preparation,
        start: Floats | None = None,
        new: Summary | None = None,
        **carried: Any,
    ) -> Model:
        """The global step, and polishing. In an update, `new` is the part that was sampled.

        `carried` has further fields of the model, which its checkpoint must hold too.
        """
        method = method_for(self._settings.clustering, preparation.width)
        given = self._job.input_model
        with self._progress.phase("cluster"):
            kept = method.keep_polish(given, summary, new, self.threads) if given else None
            found = method.fit(kept.summary if kept else summary, preparation, self.threads, start)
        self.log.k_choice = found.k_choice
        self.log.notes += found.notes
        model = replace(
            found.model,
            summary=summary,
            clusters=replace(found.model.clusters, polished=bool(kept)),
        )
        found = found._replace(model=model)
        if given and given.clusters.polished and not kept and method.polishes:
            self.log.notes.append(
                "The model's centers were polished on its rows, and these come from its summary "
                "alone. birchdisk cluster on the input may give an SSE a few percent lower."
            )
        # An update samples only its new rows, so it needs the polished clusters for the others.
        if self._sample_files and (kept or not given) and (sampler := self.sampler(preparation)):
            sample, folder = sampler.sample_in(self._sample_files), self._local.temp_folder
            earlier = kept.earlier if kept else None
            with self._progress.phase("polish"):
                model = method.polish(found, sample, self.threads, folder, earlier)
        model = replace(model, **carried)
        self._save_model(model)
        return model

    def refine(self, model: Model) -> Model:
        """Move the centers to the means of their rows, once for each scan but the last."""
        options = self._settings.clustering
        while self.log.refinements < options.refine - 1:
            stage = f"refine-{self.log.refinements}"
            tally, _ = self._scan(LabelPass(model, None, stage, options.approximate))
            model = refined(model, tally, with_outliers=options.outliers != "exclude")
            self.log.refinements += 1
            self._save_model(model)
        return model

    def complete(self, model: Model, seen: Sequence[SeenFile] | None = None) -> Model:
        """The model with its final ids, and with what later runs inherit."""
        model = with_inherited(model, self._job, self.new_entries, self.log, self.threads)
        return with_record(model, self._job, seen, self.log)

    def label(
        self,
        model: Model,
        name_files: bool = False,
        hashing: Hashing = Hashing.NONE,
        tallies_files: bool = False,
    ) -> Tally:
        """Write the labels. Under `--refine 0` there are none, and the summary stands in."""
        if not self._settings.clustering.refine:
            if self._job.source.described.order:
                self.log.notes.append("--describe needs labels, and --refine 0 writes none.")
            return self.tally_summary(model)
        source, labels_format = self._job.source, self._settings.run.labels_format
        name = LABELS[labels_format]
        options = self._settings.clustering
        top, is_parquet = self._top(model), labels_format == "parquet"
        if hashing is Hashing.STORED and not is_parquet:  # only those of labels/ are read again
            hashing = Hashing.SUMMED
        sink: LabelSink
        if self._parts_folder:
            sink = LabelParts(source, name_files, self._parts_folder, top, hashing)
        else:
            path, draft = self._workspace.staging / name, self._checkpoints.folder / "labels"
            sink = LabelsFile(source, name_files, labels_format, path, draft, top, hashing)
        labeling = LabelPass(model, sink, approximate=options.approximate)
        explaining = ExplainPass(labeling, source, model.n_clusters, tallies_files)
        (tally, files), self._evidence = self._scan(explaining)
        paths = part_paths(len(files)) if self._parts_folder else [name]
        self.log.crc32 = {path: file.crc32 for path, file in zip(paths, files, strict=True)}
        features = self._evidence.files.features() if self._evidence.files else None
        hashed = hashed_by(source, self._settings)
        self.labeling = Labeling(source.files, files, is_parquet, hashing, hashed, features)
        if self._parts_folder:
            self._workspace.take_parts([file.location for file in files])
        return tally

    def label_aside(self, model: Model) -> Labeling:
        """Write labels as Parquet, with the rows' hashes, but not as the result's."""
        source, name, top = self._job.source, "more-labels", self._top(model)
        path, draft = self._workspace.folder / name, self._checkpoints.folder / name
        sink: LabelSink = LabelsFile(source, True, "parquet", path, draft, top, Hashing.STORED)
        if self._parts_folder:
            sink = LabelParts(source, True, self._parts_folder, top, Hashing.STORED)
        scan = LabelPass(model, sink, name, self._settings.clustering.approximate)
        hashed = hashed_by(source, self._settings)
        return Labeling(source.files, self._scan(scan)[1], True, Hashing.STORED, hashed)

    def tally_summary(self, model: Model) -> Tally:
        n_rows = self._job.source.n_rows or model.summary.n_rows
        with_outliers = self._settings.clustering.outliers != "exclude"
        return tally_of_summary(model, n_rows, self.log.n_skipped, with_outliers, self.threads)

    def publish(self, model: Model, tally: Tally, ledger: Ledger | None = None) -> Report:
        """Write the clusters, the model and the report, and put all the files in OUT.

        With a `ledger`, what the new result replaces goes to the history.
        """
        job, staging = self._job, self._workspace.staging
        job.source.check_unchanged()
        with self._progress.phase("write"), self._workspace.syncing_staged():
            scores = score(model, tally, job.settings.clustering, self.threads)
            columns = cluster_columns(model, tally, job.settings)
            write_clusters(staging / CLUSTERS, columns)
            places = Places.of(model.preparation, columns["center"], columns["radius"])
            del columns  # at large k, the profiles need their room
            explained = write_explanation(staging, job, model, tally, self._evidence, places)
            model.save(staging / MODEL)
            self.log.crc32 |= {name: crc32_of(str(staging / name)) for name in _WRITTEN}
        saved, self.log.dask = self._checkpoints, self._dask.facts if self._dask else None
        self.log.checkpoints = {
            "saved": saved.n_saved,
            "seconds": saved.seconds,
            "resumed": saved.resumed,
        }
        report = build_report(job, model, tally, scores, explained, self.log, self._progress)
        carried: dict[str, str] = {}
        if ledger is not None:
            held, earlier = self._workspace.held_files(), self._workspace.finished()
            history, report["undo"] = after_update(held, ledger.files, earlier)
            carried = ledger.files | history
            report["label_checksums"], report["model"] = ledger.checksums, model_facts(model)
            if job.input_model:
                report["earlier_model"] = job.input_model.fingerprint
        report = write_report(staging, with_folders(report, carried))
        self._workspace.publish(carried)
        return report

    def _top(self, model: Model) -> int:
        return min(self._settings.clustering.top or 0, model.n_clusters)

    def _summarize_pass(
        self, preparation: Preparation, capacity: int | None = None
    ) -> SummarizePass:
        shape, settings = self._job.plan.shape, self._settings
        if capacity and capacity < shape.capacity:
            shape = replace(shape, capacity=capacity)
        return SummarizePass(
            preparation, shape, settings.tree, settings.clustering.outliers != "off"
        )

    @contextmanager
    def _within_budget(self, n_rows: int) -> Iterator[None]:
        """Turn a tree that cannot grow into advice on the memory that `n_rows` need."""
        try:
            yield
        except TreeFullError as full:
            growth = n_rows / full.n_rows
            raise outgrown(self._job.plan, self._settings, full.n_entries, growth) from None

    def _scan(self, scan: Pass[Total]) -> Total:
        self.log.scans += bool(self._job.source.n_rows)
        return self._dask.run(scan, self._job) if self._dask else self._local.run(scan)

    def _save_model(self, model: Model) -> None:
        log = asdict(self.log)

        def snapshot() -> Snapshot:
            facts, arrays = model.parts()
            saved: Facts = {"model": facts, "log": log}
            if (new := self.new_entries) is not None:
                saved["new_row_weight"], arrays["new_entries"] = new.row_weight, new.table
            return saved, {name: [one] for name, one in arrays.items()}

        self._checkpoints.save_when_due("fit", snapshot)
        model.summary.page_out()

    def _restore_model(self, facts: Facts, arrays: SavedArrays) -> bool:
        whole = {name: next(pieces) for name, pieces in arrays.items()}
        if "new_entries" in whole:
            self.new_entries = CFTable(whole.pop("new_entries"), facts["new_row_weight"])
        self.restored_model = Model.from_parts(facts["model"], whole).paged(self._local.temp_folder)
        self.log = RunLog(**facts["log"])
        return True


@contextmanager
def start_run(
    job: Job, workspace: Workspace, progress: Progress, keeps_ledger: bool = False
) -> Iterator[Run]:
    """Check that the result can be published, and load the kernels."""
    names = [LABELS[job.settings.run.labels_format], *_WRITTEN, REPORT]
    workspace.check_publishable([*names, *(FOLDERS if keeps_ledger else ())])
    if notice := slow_labeling_notice(job):
        progress.say(notice)
    peak_bytes = kernels.load(job.plan.compilers, lambda: progress.say("compiling, first run only"))
    progress.end_start(max(peak_bytes, job.source.conversion_bytes))
    with ExitStack() as resources:
        yield Run(job, workspace, progress, resources)
